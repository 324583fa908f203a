//! The views: each kind of row that the C API and SQL serve, and how it is read.

use super::causes::SlowRow;
use super::declaration::{Audience, Declared, Field};
use super::history::HistoryRow;
use super::queries::QueryWaits;
use super::stream::{Answered, Listed, Stream};
use super::waits::{ClusterWaits, SessionWaits, WindowWaits};
use super::windows::WindowQuery;
use crate::history::{Question, Store};
use crate::model::{Executions, Session};
use crate::reader::{Overview, Reader};
use crate::units::SessionId;
use crate::{Error, Result};

/// `waitscope_info`.
pub const WAITSCOPE_VIEW_INFO: u32 = 1;
/// `waitscope_sessions`, of one session or all.
pub const WAITSCOPE_VIEW_SESSIONS: u32 = 2;
/// `waitscope_session_waits`, of one session or all.
pub const WAITSCOPE_VIEW_SESSION_WAITS: u32 = 3;
/// `waitscope_waits`.
pub const WAITSCOPE_VIEW_WAITS: u32 = 4;
/// `waitscope_trace`, of one session. It is read a batch at a time, up to where the ring stood at first.
pub const WAITSCOPE_VIEW_TRACE: u32 = 5;
/// `waitscope_executions`, of one session, read likewise.
pub const WAITSCOPE_VIEW_EXECUTIONS: u32 = 6;
/// `waitscope_query_waits`.
pub const WAITSCOPE_VIEW_QUERY_WAITS: u32 = 7;
/// `waitscope_history`.
pub const WAITSCOPE_VIEW_HISTORY: u32 = 8;
/// `waitscope_blockers`.
pub const WAITSCOPE_VIEW_BLOCKERS: u32 = 9;
/// `waitscope_warnings`.
pub const WAITSCOPE_VIEW_WARNINGS: u32 = 10;
/// `waitscope_load`, for `waitscope_history_ask`.
pub const WAITSCOPE_VIEW_LOAD: u32 = 11;
/// `waitscope_queries_between`, for `waitscope_history_ask`. It takes no grouping and no step.
pub const WAITSCOPE_VIEW_QUERIES_BETWEEN: u32 = 12;
/// `waitscope_waits_between`, likewise. It can be filtered by `type`, `event` and `backend_type` only.
pub const WAITSCOPE_VIEW_WAITS_BETWEEN: u32 = 13;
/// `waitscope_queries`.
pub const WAITSCOPE_VIEW_QUERIES: u32 = 14;
/// `waitscope_objects`, for `waitscope_history_ask`. It takes no grouping, no step and no filter by session.
pub const WAITSCOPE_VIEW_OBJECTS: u32 = 15;
/// `waitscope_slow`, for `waitscope_history_ask`. It takes no grouping and no step.
pub const WAITSCOPE_VIEW_SLOW: u32 = 16;

/// The view with this number.
pub(crate) fn view(number: u32) -> Result<View> {
    Ok(match number {
        WAITSCOPE_VIEW_INFO => View::new("info", |reader, _| Ok(all([reader.full_info()?]))),
        WAITSCOPE_VIEW_SESSIONS => {
            View::new("sessions", |reader, request| Ok(all(sessions(reader, request)?)))
        }
        WAITSCOPE_VIEW_SESSION_WAITS => View::new("session_waits", |reader, request| {
            let Overview { snapshot, idle_in_transaction: idle, .. } = overview(reader, request)?;
            Ok(each(snapshot.sessions, move |it| {
                SessionWaits::of(it).map(|row| row.with_idle_split(&idle)).collect()
            }))
        }),
        WAITSCOPE_VIEW_WAITS => View::new("waits", |reader, _| {
            let Overview { snapshot, idle_in_transaction: idle, .. } = reader.overview()?;
            Ok(each(snapshot.totals, move |it| {
                ClusterWaits::of(it).map(|row| row.with_idle_split(&idle)).collect()
            }))
        }),
        WAITSCOPE_VIEW_TRACE => View::new("trace", |reader, request| reader.trace(request.session)),
        WAITSCOPE_VIEW_EXECUTIONS => View::new("executions", |reader, request| {
            let (trace, mut executions) = (reader.trace(request.session)?, Executions::default());
            Ok(trace.filter_map(move |entry| entry.map(|entry| executions.feed(&entry)).transpose()))
        }),
        WAITSCOPE_VIEW_QUERY_WAITS => View::new("query_waits", |reader, _| {
            Ok(each(reader.queries()?, |query| QueryWaits::of(query).collect()))
        }),
        WAITSCOPE_VIEW_HISTORY => View::new("history", |reader, _| {
            Ok(each(reader.history()?, |point| HistoryRow::of(point).collect()))
        }),
        WAITSCOPE_VIEW_BLOCKERS => View::new("blockers", |reader, _| Ok(all(reader.blocker_entries()?))),
        WAITSCOPE_VIEW_WARNINGS => View::new("warnings", |reader, _| Ok(all(reader.warnings()?))),
        WAITSCOPE_VIEW_LOAD => View::of_window("load", |store, question| {
            Ok(Answered::new(question.load(store)?, |row| vec![row]))
        }),
        WAITSCOPE_VIEW_QUERIES_BETWEEN => View::of_window("queries_between", |store, question| {
            Ok(Answered::new(undivided(question)?.queries(store)?, |totals| vec![WindowQuery::of(totals)]))
        }),
        WAITSCOPE_VIEW_WAITS_BETWEEN => View::of_window("waits_between", |store, question| {
            Ok(Answered::new(undivided(question)?.waits(store)?, |totals| WindowWaits::of(&totals).collect()))
        }),
        WAITSCOPE_VIEW_QUERIES => View::new("queries", |reader, _| Ok(all(reader.query_totals()?))),
        WAITSCOPE_VIEW_OBJECTS => View::of_window("objects", |store, question| {
            Ok(Answered::new(undivided(question)?.objects(store)?, |row| vec![row]))
        }),
        WAITSCOPE_VIEW_SLOW => View::of_window("slow", |store, question| {
            Ok(Answered::new(undivided(question)?.slow(store)?, SlowRow::of))
        }),
        _ => return Err(Error::InvalidArgument("the view is no WAITSCOPE_VIEW_ constant")),
    })
}

/// Which of a view's rows are wanted.
pub(crate) struct Request {
    /// For the views that take one, where 0 means all if that is allowed.
    pub session: SessionId,
}

type Reading = Result<Box<dyn Stream>>;
type Read<From, Asked> = Box<dyn Fn(&From, &Asked) -> Reading>;

enum Source {
    Segment(Read<Reader, Request>),
    History(Read<Store, Question>),
}

/// A kind of row, and how to read it.
pub(crate) struct View {
    /// Its name in SQL, after `waitscope_`.
    pub name: &'static str,
    pub fields: &'static [Field],
    pub audience: Audience,
    source: Source,
}

impl View {
    /// The columns and the audience are those of whatever `read` gives.
    fn new<R: Declared, I>(name: &'static str, read: fn(&Reader, &Request) -> Result<I>) -> Self
    where
        I: Iterator<Item = Result<R>> + Send + 'static,
    {
        let source =
            Source::Segment(Box::new(move |reader, request| Ok(Box::new(Listed(read(reader, request)?)))));
        Self { name, fields: R::FIELDS, audience: R::AUDIENCE, source }
    }

    fn of_window<T: Send + 'static, R: Declared + Send>(
        name: &'static str,
        ask: fn(&Store, &Question) -> Result<Answered<T, R>>,
    ) -> Self {
        let source = Source::History(Box::new(move |store, question| Ok(Box::new(ask(store, question)?))));
        Self { name, fields: R::FIELDS, audience: R::AUDIENCE, source }
    }

    pub fn read(&self, reader: &Reader, request: &Request) -> Reading {
        match &self.source {
            Source::Segment(read) => read(reader, request),
            Source::History(_) => {
                Err(Error::InvalidArgument("this view needs a window; use waitscope_history_ask"))
            }
        }
    }

    pub fn ask(&self, store: &Store, question: &Question) -> Reading {
        match &self.source {
            Source::History(ask) => ask(store, question),
            Source::Segment(_) => {
                Err(Error::InvalidArgument("this view has no window; use waitscope_rows_open"))
            }
        }
    }

    /// The number of the column with this name.
    pub fn column(&self, name: &[u8]) -> Option<usize> {
        self.fields.iter().position(|field| field.name.as_bytes() == name)
    }
}

fn undivided(question: &Question) -> Result<&Question> {
    let is_whole = question.group_by.is_empty() && question.step.is_none();
    is_whole.then_some(question).ok_or(Error::InvalidArgument("only the load takes a grouping or a step"))
}

fn all<R>(rows: impl IntoIterator<Item = R>) -> impl Iterator<Item = Result<R>> {
    rows.into_iter().map(Ok)
}

/// The rows of each item, made only as they are wanted.
fn each<T, R>(items: Vec<T>, rows_of: impl Fn(&T) -> Vec<R>) -> impl Iterator<Item = Result<R>> {
    all(items.into_iter().flat_map(move |item| rows_of(&item)))
}

fn sessions(reader: &Reader, request: &Request) -> Result<Vec<Session>> {
    match request.session {
        SessionId(0) => Ok(reader.snapshot()?.sessions),
        id => Ok(vec![reader.session(id)?]),
    }
}

/// With the waits of the sessions that are wanted, and no other session.
fn overview(reader: &Reader, request: &Request) -> Result<Overview> {
    match request.session {
        SessionId(0) => reader.overview()?.completed(),
        id => reader.overview_of(id),
    }
}
