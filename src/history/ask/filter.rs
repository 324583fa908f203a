//! Which part of the load is asked for.

use std::collections::BTreeMap;

use super::dimension::Dimension;
use crate::history::model::Origin;
use crate::model::{EventName, Text};
use crate::units::SessionId;
use crate::{Error, Result};

/// Each of a batch's names is tried against each value.
const MAX_VALUES: usize = 1000;

/// Values for some dimensions. Work passes if, in each of those, it has one of the values.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter(BTreeMap<Dimension, Vec<Pattern>>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Pattern {
    Text(String),
    Query(Option<i64>),
    Session(u64),
    Pid(u32),
}

impl Filter {
    /// Adds a value, as a user typed it. `key` is a [`Dimension`]'s name or `pid`.
    ///
    /// | Key | Values |
    /// |---|---|
    /// | `type` | `Lock`, `CPU*` or `cpu`, in any case |
    /// | `event` | Those, `Lock:*`, `Lock:relation` or `relation` |
    /// | `query` | An id, signed or not |
    /// | `database`, `user` | A name or an OID |
    /// | `application`, `client` | The exact text |
    /// | `backend_type` | Its name, in any case |
    /// | `session`, `pid` | A number |
    ///
    /// The empty value stands for work that has no query id, database and so on.
    pub fn add(&mut self, key: &str, value: &str) -> Result<()> {
        let dimension: Dimension = key.parse()?;
        let number = value.trim();
        let (pattern, wanted) = match dimension {
            Dimension::Query if number.is_empty() => (Some(Pattern::Query(None)), ""),
            Dimension::Query => {
                let id = number.parse().or_else(|_| number.parse().map(u64::cast_signed));
                (id.ok().map(|id| Pattern::Query(Some(id))), "a query id")
            }
            Dimension::Session if key.trim().eq_ignore_ascii_case("pid") => {
                (number.parse().ok().map(Pattern::Pid), "a process id")
            }
            Dimension::Session => (number.parse().ok().map(Pattern::Session), "a session id"),
            Dimension::Type | Dimension::Event => (
                (!number.is_empty()).then(|| Pattern::Text(number.to_owned())),
                "a wait such as Lock or Lock:relation",
            ),
            _ => (Some(Pattern::Text(value.to_owned())), ""),
        };
        let refusal = |why| Error::BadQuestion(format!("the filter by {} {why}", key.trim()));
        let pattern = pattern.ok_or_else(|| refusal(format!("takes {wanted}, not \"{value:.64}\"")))?;
        let patterns = self.0.entry(dimension).or_default();
        if patterns.len() == MAX_VALUES {
            return Err(refusal(format!("takes at most {MAX_VALUES} values")));
        }
        patterns.push(pattern);
        Ok(())
    }

    /// Whether everything passes.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The dimensions that have values.
    pub fn dimensions(&self) -> impl Iterator<Item = Dimension> {
        self.0.keys().copied()
    }

    /// The same, but with no values for these dimensions.
    pub fn without(&self, dimensions: &[Dimension]) -> Self {
        let mut rest = self.clone();
        rest.0.retain(|dimension, _| !dimensions.contains(dimension));
        rest
    }

    /// Fails if it has values for any dimension but those that `rows` are `known_by`.
    pub fn only_by(&self, known_by: &[Dimension], rows: &str) -> Result<()> {
        let Some(refused) = self.dimensions().find(|it| !known_by.contains(it)) else { return Ok(()) };
        let known: Vec<_> = known_by.iter().map(|it| it.name()).collect();
        let but = if known.is_empty() { String::new() } else { format!(", only by {}", known.join(", ")) };
        Err(Error::BadQuestion(format!("{rows} cannot be filtered by {}{but}", refused.name())))
    }

    /// Whether an event passes the values for `type` and `event`.
    pub fn admits_event(&self, event: &EventName) -> bool {
        let is_class = |text: &str| {
            text.eq_ignore_ascii_case(&event.class) || text.eq_ignore_ascii_case("cpu") && event.is_cpu()
        };
        let is_all_of_class = |text: &str| is_class(text.strip_suffix(":*").unwrap_or(text));
        let is_name = |text: &str| text.eq_ignore_ascii_case(&event.name);
        let is_both = |(class, name)| (class == "*" || is_class(class)) && is_name(name);
        self.admits_text(Dimension::Type, is_all_of_class)
            && self.admits_text(Dimension::Event, |text| {
                is_all_of_class(text) || is_name(text) || text.split_once(':').is_some_and(is_both)
            })
    }

    /// Whether a query passes the values for `query`.
    pub fn admits_query(&self, queryid: Option<i64>) -> bool {
        self.admits(Dimension::Query, |pattern| *pattern == Pattern::Query(queryid))
    }

    /// Whether an origin passes the values for `database`, `user`, `application`, `client` and `backend_type`.
    pub fn admits_origin(&self, origin: &Origin) -> bool {
        self.may_admit(origin) && !self.asks_what_is_lost(origin)
    }

    /// Whether it passes in all that it has kept.
    pub(super) fn may_admit(&self, origin: &Origin) -> bool {
        fn shown(text: &Option<Text>) -> &str {
            text.as_deref().unwrap_or_default()
        }
        let is_object = |text: &str, oid: Option<u32>, name: &Option<Text>| match text {
            "" => oid.is_none() && name.is_none(),
            _ => text == shown(name) || oid.is_some() && text.parse().ok() == oid,
        };
        self.admits_text(Dimension::Database, |it| is_object(it, origin.dbid, &origin.datname))
            && self.admits_text(Dimension::User, |it| is_object(it, origin.userid, &origin.usename))
            && self.admits_text(Dimension::Application, |it| {
                origin.lost_application || it == shown(&origin.application_name)
            })
            && self
                .admits_text(Dimension::Client, |it| origin.lost_client || it == shown(&origin.client_addr))
            && self.admits_text(Dimension::BackendType, |it| {
                it.eq_ignore_ascii_case(shown(&origin.backend_type))
            })
    }

    pub(super) fn asks_what_is_lost(&self, origin: &Origin) -> bool {
        self.dimensions().any(|it| it.is_lost_by(origin))
    }

    /// Whether a session passes the values for `session` and `pid`.
    pub fn admits_session(&self, id: SessionId, pid: u32) -> bool {
        self.admits(Dimension::Session, |it| *it == Pattern::Session(id.0) || *it == Pattern::Pid(pid))
    }

    fn admits<'a>(&'a self, dimension: Dimension, matches: impl Fn(&'a Pattern) -> bool) -> bool {
        self.0.get(&dimension).is_none_or(|patterns| patterns.iter().any(matches))
    }

    fn admits_text<'a>(&'a self, dimension: Dimension, matches: impl Fn(&'a str) -> bool) -> bool {
        self.admits(dimension, |pattern| matches!(pattern, Pattern::Text(text) if matches(text)))
    }
}
