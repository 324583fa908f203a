//! What the commands read: a segment or a saved file, behind one interface.

mod place;

use anyhow::{Result, anyhow};
use clap::Args;
use waitscope::load::Reading;
use waitscope::model::{Blocker, HistoryPoint, Info, Query, Session, Snapshot, TraceEntry};
use waitscope::{Error, Overview, Reader, SessionId};

use crate::output::console::note;
use crate::saved::Saved;
pub use place::{Place, Watcher};

/// The advice for a segment that has seen no session.
const CAPTURE_IS_OFF: &str = "no session has collected anything, so waitscope.capture is probably off. \
    Turn it on with: ALTER SYSTEM SET waitscope.capture = 'stats'; SELECT pg_reload_conf();";

/// Why a snapshot is empty, if it is.
pub fn why_empty(snapshot: &Snapshot) -> Option<String> {
    let is_empty =
        snapshot.sessions.is_empty() && snapshot.totals.iter().all(|totals| totals.waits.is_empty());
    match &snapshot.info.reason {
        _ if !is_empty => None,
        Some(reason) => Some(format!("nothing is being collected: {reason}")),
        None => Some(CAPTURE_IS_OFF.into()),
    }
}

/// Tells the user why a snapshot is empty, if it is.
pub fn note_if_empty(snapshot: &Snapshot) {
    if let Some(reason) = why_empty(snapshot) {
        note(reason);
    }
}

pub type Entries<'a> = Box<dyn Iterator<Item = Result<TraceEntry>> + 'a>;

pub enum Source {
    Segment(Reader),
    Saved(Box<Saved>),
}

impl Source {
    pub fn info(&self) -> Result<Info> {
        Ok(match self {
            Self::Segment(reader) => reader.info()?,
            Self::Saved(saved) => saved.snapshot.info.clone(),
        })
    }

    pub fn overview(&self) -> Result<Overview> {
        Ok(match self {
            Self::Segment(reader) => reader.overview()?,
            Self::Saved(saved) => saved.snapshot.clone().into(),
        })
    }

    pub fn snapshot(&self) -> Result<Snapshot> {
        Ok(self.overview()?.into_snapshot()?)
    }

    pub fn queries(&self) -> Result<Vec<Query>> {
        Ok(match self {
            Self::Segment(reader) => reader.queries()?,
            Self::Saved(saved) => saved.queries.clone(),
        })
    }

    /// Completes an overview that it has just given.
    pub fn reading(&self, overview: Overview) -> Result<Reading> {
        Ok(match self {
            Self::Segment(reader) => Reading::take(reader, overview)?,
            Self::Saved(saved) => Reading::new(overview, saved.queries.clone()),
        })
    }

    pub fn history(&self) -> Result<Vec<HistoryPoint>> {
        Ok(match self {
            Self::Segment(reader) => reader.history()?,
            Self::Saved(saved) => saved.history.clone(),
        })
    }

    pub fn blockers(&self) -> Result<Vec<Blocker>> {
        Ok(match self {
            Self::Segment(reader) => reader.blockers()?,
            Self::Saved(saved) => saved.blockers.clone(),
        })
    }

    /// A session's ring, oldest first. `None` if it has none, or has gone since the snapshot.
    pub fn trace(&self, session: &Session) -> Result<Option<Entries<'_>>> {
        if !session.has_ring {
            return Ok(None);
        }
        Ok(match self {
            Self::Segment(reader) => match reader.trace(session.id) {
                Err(Error::NoRing(_) | Error::NoSuchSession(_)) => None,
                trace => Some(Box::new(trace?.map_while(|entry| match entry {
                    Err(Error::NoSuchSession(id)) => {
                        note(format_args!(
                            "session {id}'s ring was reused while it was read, so its end is missing"
                        ));
                        None
                    }
                    entry => Some(entry.map_err(Into::into)),
                }))),
            },
            Self::Saved(saved) => Some(Box::new(saved.trace(session.id))),
        })
    }

    /// Whether reading it again can give something new.
    pub fn is_live(&self, info: &Info) -> bool {
        matches!(self, Self::Segment(_)) && info.running
    }
}

/// The error for a command that needs the ring of a session that has none.
pub fn no_ring(session: &Session) -> anyhow::Error {
    anyhow!(
        "session {} (pid {}) has no ring. Only sessions with waitscope.capture = 'trace' get one, and \
         only while waitscope.max_memory allows; `waitscope waits --session {0}` has its statistics",
        session.id,
        session.pid
    )
}

#[derive(Args)]
#[group(multiple = false)]
pub struct Selector {
    /// The newest session with this process id
    #[arg(long, value_name = "N")]
    pid: Option<u32>,
    /// The session with this id
    #[arg(long, value_name = "N")]
    session: Option<u64>,
}

impl Selector {
    /// The session that the options name, if they name one.
    pub fn find<'a>(&self, snapshot: &'a Snapshot) -> Result<Option<&'a Session>> {
        let mut newest_first = snapshot.sessions.iter().rev();
        let (found, named) = match (self.pid, self.session) {
            (Some(pid), _) => (newest_first.find(|session| session.pid == pid), format!("pid {pid}")),
            (_, Some(id)) => (newest_first.find(|session| session.id == SessionId(id)), format!("id {id}")),
            (None, None) => return Ok(None),
        };
        let advice = || {
            why_empty(snapshot).unwrap_or_else(|| {
                "it does not collect, or it ended and left no ring. See `waitscope sessions`".into()
            })
        };
        found.map(Some).ok_or_else(|| anyhow!("there is no session with {named}: {}", advice()))
    }

    /// The session, for a command that requires one of the options.
    pub fn one<'a>(&self, snapshot: &'a Snapshot) -> Result<&'a Session> {
        self.find(snapshot)?.ok_or_else(|| anyhow!("name a session with --pid or --session"))
    }

    /// The session that the options name, or else all.
    pub fn among<'a>(&self, snapshot: &'a Snapshot) -> Result<&'a [Session]> {
        Ok(self.find(snapshot)?.map_or(&snapshot.sessions, std::slice::from_ref))
    }
}
