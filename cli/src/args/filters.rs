//! The options that choose a part of the load, and the dimensions that it can be grouped by.

use clap::Args;
use waitscope::history::{Dimension, Filter};

use super::usage::WrongUsage;
use crate::source::Selector;

#[derive(Args, Clone, Default, PartialEq)]
#[command(next_help_heading = "Filters (repeat one to allow several values)")]
pub struct Filters {
    /// This event or class, in any letter case: WALSync, IO:WALSync, Lock or cpu
    #[arg(long, aliases = ["events", "wait-event", "wait"], value_name = "NAME", value_delimiter = ',')]
    event: Vec<String>,
    #[arg(long = "type", aliases = ["class", "wait-event-type"], value_delimiter = ',', hide = true)]
    class: Vec<String>,
    /// The query with this id
    #[arg(long, aliases = ["queryid", "query-id"], value_name = "ID", allow_negative_numbers = true)]
    query: Vec<String>,
    /// This database, by name or OID
    #[arg(short, long, aliases = ["db", "dbname", "datname"], value_name = "NAME")]
    database: Vec<String>,
    /// This role, by name or OID
    #[arg(short = 'U', long, aliases = ["role", "usename", "username"], value_name = "NAME")]
    user: Vec<String>,
    /// This application_name
    #[arg(long, visible_alias = "app", aliases = ["application-name", "application_name"], value_name = "NAME")]
    application: Vec<String>,
    /// This client address, or local
    #[arg(long, aliases = ["host", "client-addr", "client_addr"], value_name = "ADDRESS")]
    client: Vec<String>,
    /// This type of process, such as checkpointer or "client backend"
    #[arg(long, alias = "backend_type", value_name = "TYPE")]
    backend_type: Vec<String>,
    /// This process id
    #[arg(long, value_name = "N", value_delimiter = ',')]
    pid: Vec<u32>,
    /// The session with this id
    #[arg(long, alias = "session-id", value_name = "N", value_delimiter = ',')]
    session: Vec<u64>,
}

impl Filters {
    pub fn is_given(&self) -> bool {
        *self != Self::default()
    }

    pub fn filter(&self) -> Result<Filter, WrongUsage> {
        let mut filter = Filter::default();
        for (key, value) in self.values() {
            let mut add = |value: &str| filter.add(key, value).map_err(|error| WrongUsage(error.to_string()));
            add(&value)?;
            if key == "backend_type" {
                add(&value.replace(['_', '-'], " "))?;
            }
        }
        Ok(filter)
    }

    /// Each value with its option.
    pub fn typed(&self) -> Vec<String> {
        self.values().into_iter().map(|(key, value)| format!("--{} {value}", key.replace('_', "-"))).collect()
    }

    /// Each value, with its key in a [`Filter`].
    pub fn values(&self) -> Vec<(&'static str, String)> {
        let texts = [
            ("event", &self.event),
            ("type", &self.class),
            ("query", &self.query),
            ("database", &self.database),
            ("user", &self.user),
            ("application", &self.application),
            ("client", &self.client),
            ("backend_type", &self.backend_type),
        ];
        let texts =
            texts.into_iter().flat_map(|(key, values)| values.iter().map(move |it| (key, it.clone())));
        let pids = self.pid.iter().map(|pid| ("pid", pid.to_string()));
        texts.chain(pids).chain(self.session.iter().map(|id| ("session", id.to_string()))).collect()
    }

    /// For a command that reads one session's own figures: that session, if one is named, and the other filters.
    pub fn split_session(&self) -> Result<(Selector, Filter), WrongUsage> {
        if self.pid.len() + self.session.len() > 1 {
            return Err(WrongUsage("name only one session, with --pid or --session".into()));
        }
        let selector = Selector { pid: self.pid.first().copied(), session: self.session.first().copied() };
        Ok((selector, Self { pid: vec![], session: vec![], ..self.clone() }.filter()?))
    }
}

/// Parses a dimension's name or a column's, in the singular or the plural.
pub fn dimension(text: &str) -> Result<Dimension, String> {
    let name = text.trim().to_lowercase().replace(['-', ' '], "_");
    let name = match name.strip_suffix('s').unwrap_or(&name) {
        "querie" | "statement" | "sql" => "query",
        "clas" | "classe" | "wait_type" | "wait_clas" | "event_type" => "type",
        "dbname" | "dbid" => "database",
        "username" | "userid" | "rolname" => "user",
        "appname" | "app_name" => "application",
        "addres" | "addresse" | "ip" => "client",
        "backend" => "backend_type",
        singular => singular,
    };
    name.parse().map_err(|_| {
        let names = Vec::from_iter(Dimension::ALL.iter().map(|dimension| dimension.name()));
        format!("use one or more of {}", names.join(", "))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dimension_has_many_names() {
        for (meant, names) in [
            (Dimension::Query, "query queries QueryID statements"),
            (Dimension::Application, "app apps applications application_name application-name"),
            (Dimension::Type, "type class classes wait-class wait_event_type"),
            (Dimension::Event, "events wait_event waits"),
            (Dimension::User, "users roles usename"),
            (Dimension::Database, "db databases datname"),
            (Dimension::Client, "hosts client_addr address addresses"),
            (Dimension::BackendType, "backend-type backend_types"),
            (Dimension::Session, "sessions pid session_id"),
        ] {
            names.split(' ').for_each(|name| assert_eq!(dimension(name), Ok(meant), "{name}"));
        }
        assert!(dimension("table").unwrap_err().contains("query, database"));
    }
}
