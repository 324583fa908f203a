//! What to call a group of the load.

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
