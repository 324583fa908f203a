//! Tries a filter on a process of which only some things are known.

use waitscope::SessionId;
use waitscope::history::Origin;
use waitscope::history::{CellRow, Dimension, Filter};
use waitscope::model::Session;

/// A process at some moment, and the query that it ran.
pub struct Party {
    pub session: (SessionId, u32),
    pub origin: Origin,
    pub queryid: Option<i64>,
    pub unknown: Vec<Dimension>,
}

impl Party {
    pub fn of_process(id: SessionId, pid: u32) -> Self {
        use Dimension::*;
        let unknown = vec![Query, Database, User, Application, Client, BackendType];
        Self { session: (id, pid), origin: Origin::default(), queryid: None, unknown }
    }

    pub fn of_session(session: &Session) -> Self {
        let mut origin = Origin::default();
        (origin.dbid, origin.datname) = (session.dbid, session.datname.clone());
        (origin.userid, origin.usename) = (session.userid, session.usename.clone());
        origin.application_name.clone_from(&session.application_name);
        origin.backend_type = Some(session.backend_type.clone());
        let unknown = vec![Dimension::Query, Dimension::Client];
        Self { session: (session.id, session.pid), origin, queryid: None, unknown }
    }

    pub fn of_cell(cell: &CellRow) -> Option<Self> {
        let origin = cell.origin.clone()?;
        let lost = [
            cell.in_statement.is_none().then_some(Dimension::Query),
            origin.lost_application.then_some(Dimension::Application),
            origin.lost_client.then_some(Dimension::Client),
        ];
        let queryid = cell.key.and_then(|key| key.queryid);
        Some(Self { session: cell.session?, origin, queryid, unknown: lost.into_iter().flatten().collect() })
    }

    pub fn running(mut self, queryid: Option<i64>) -> Self {
        self.unknown.retain(|&dimension| dimension != Dimension::Query);
        Self { queryid, ..self }
    }

    /// Whether it passes all but the filter's events. `None` if that turns on what is unknown.
    pub fn passes(&self, filter: &Filter) -> Option<bool> {
        let known = filter.without(&self.unknown);
        let passes = known.admits_origin(&self.origin)
            && known.admits_query(self.queryid)
            && known.admits_session(self.session.0, self.session.1);
        (!passes || known == *filter).then_some(passes)
    }
}
