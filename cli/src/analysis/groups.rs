//! What to call a group of the load, and how to tell it from others.

use waitscope::history::{Dimension, Group};
use waitscope::model::{EventName, Text};

use super::queries;
use crate::output::human;

/// A group's value in one dimension.
pub fn name(group: &Group, dimension: Dimension) -> String {
    let known = |text: &Option<Text>| text.as_deref().unwrap_or("<none>").to_owned();
    match dimension {
        _ if group.lost.contains(&dimension) => "<other>".into(),
        Dimension::Type => known(&group.wait_event_type),
        Dimension::Event => event(group).map_or("<other>".into(), |event| human::event(&event)),
        Dimension::Query if group.in_statement == Some(false) => "<outside statements>".into(),
        Dimension::Query => queries::title(group.query.as_ref(), group.queryid),
        Dimension::Database => known(&group.datname),
        Dimension::User => known(&group.usename),
        Dimension::Application => known(&group.application_name),
        Dimension::Client => known(&group.client_addr),
        Dimension::BackendType => known(&group.backend_type),
        Dimension::Session => match group.session_id.zip(group.pid) {
            Some((id, pid)) => format!("{id} (pid {pid})"),
            None => known(&None),
        },
        _ => String::new(),
    }
}

pub fn event(group: &Group) -> Option<EventName> {
    Some(EventName { class: group.wait_event_type.clone()?, name: group.wait_event.clone()? })
}

/// The dimensions in the order of their columns: each once, and the query last, since its text is long.
pub fn in_order(dimensions: &[Dimension]) -> Vec<Dimension> {
    let mut ordered = Vec::new();
    for &dimension in dimensions {
        if !ordered.contains(&dimension) {
            ordered.push(dimension);
        }
    }
    ordered.sort_by_key(|&dimension| dimension == Dimension::Query);
    ordered
}

/// What tells a group from others in every step. A query's text may be known in only some.
pub fn identity(group: &Group) -> Group {
    let mut group = group.clone();
    group.query = group.query.filter(|_| group.queryid.is_none());
    group
}

/// The value with which a filter by `dimension` finds a group, if any does.
pub fn filter_value(group: &Group, dimension: Dimension) -> Option<String> {
    let known = |text: &Option<Text>| Some(text.as_deref().unwrap_or_default().to_owned());
    match dimension {
        _ if group.lost.contains(&dimension) => None,
        Dimension::Type => group.wait_event_type.as_deref().map(str::to_owned),
        Dimension::Event => event(group).map(|event| human::event(&event)),
        Dimension::Query => Some(group.queryid.map(|id| id.to_string()).unwrap_or_default()),
        Dimension::Database => known(&group.datname),
        Dimension::User => known(&group.usename),
        Dimension::Application => known(&group.application_name),
        Dimension::Client => known(&group.client_addr),
        Dimension::BackendType => known(&group.backend_type),
        Dimension::Session => group.session_id.map(|id| id.to_string()),
        _ => None,
    }
}

/// A group with only its values in these dimensions.
pub fn narrowed(group: &Group, by: &[Dimension]) -> Group {
    let mut kept = Group::default();
    for &dimension in by {
        kept.lost.extend(group.lost.iter().filter(|&&lost| lost == dimension));
        match dimension {
            Dimension::Type => kept.wait_event_type.clone_from(&group.wait_event_type),
            Dimension::Event => {
                (kept.wait_event_type, kept.wait_event) =
                    (group.wait_event_type.clone(), group.wait_event.clone())
            }
            Dimension::Query => {
                (kept.in_statement, kept.queryid) = (group.in_statement, group.queryid);
                kept.query.clone_from(&group.query);
            }
            Dimension::Database => kept.datname.clone_from(&group.datname),
            Dimension::User => kept.usename.clone_from(&group.usename),
            Dimension::Application => kept.application_name.clone_from(&group.application_name),
            Dimension::Client => kept.client_addr.clone_from(&group.client_addr),
            Dimension::BackendType => kept.backend_type.clone_from(&group.backend_type),
            Dimension::Session => (kept.session_id, kept.pid) = (group.session_id, group.pid),
            _ => {}
        }
    }
    kept
}
