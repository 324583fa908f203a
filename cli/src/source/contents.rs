//! The same questions to a segment or a saved file.

use std::path::Path;

use anyhow::{Result, ensure};
use waitscope::history::{BlockerLog, QueryTotals, Store, Window};
use waitscope::load::Reading;
use waitscope::model::{
    BlockerEntry, FullInfo, HistoryPoint, Info, Query, QueuedSession, RelationName, Session, Snapshot,
    TraceEntry, Warning,
};
use waitscope::{Error, Generation, Nanos, Overview, Reader, Timestamp};

use crate::output::console::note;
use crate::saved::{Excerpt, Saved};
use crate::when::Span;

pub type Entries<'a> = Box<dyn Iterator<Item = Result<TraceEntry>> + 'a>;

pub enum Source {
    Segment(Reader),
    Saved(Box<Saved>),
}

impl Source {
    pub fn info(&self) -> Result<Info> {
        Ok(self.full_info()?.info)
    }

    pub fn full_info(&self) -> Result<FullInfo> {
        Ok(match self {
            Self::Segment(reader) => reader.full_info()?,
            Self::Saved(saved) => saved.info.clone(),
        })
    }

    pub fn warnings(&self) -> Result<Vec<Warning>> {
        Ok(match self {
            Self::Segment(reader) => reader.warnings()?,
            Self::Saved(saved) => saved.info.warnings.clone(),
        })
    }

    pub fn overview(&self) -> Result<Overview> {
        Ok(match self {
            Self::Segment(reader) => reader.overview()?,
            Self::Saved(saved) => {
                let mut overview = Overview::from(saved.snapshot.clone());
                overview.idle_in_transaction.clone_from(&saved.idle_in_transaction);
                overview
            }
        })
    }

    pub fn snapshot(&self) -> Result<Snapshot> {
        Ok(self.overview()?.into_snapshot()?)
    }

    pub fn queries(&self) -> Result<Vec<Query>> {
        Ok(match self {
            Self::Segment(reader) => reader.queries()?,
            Self::Saved(saved) => saved.queries.iter().map(|totals| totals.query.clone()).collect(),
        })
    }

    pub fn query_totals(&self) -> Result<Vec<QueryTotals>> {
        Ok(match self {
            Self::Saved(saved) => saved.queries.clone(),
            Self::Segment(reader) => reader.query_totals()?,
        })
    }

    /// Completes an overview that it has just given.
    pub fn reading(&self, overview: Overview) -> Result<Reading> {
        Ok(match self {
            Self::Segment(reader) => Reading::take(reader, overview)?,
            Self::Saved(_) => Reading::new(overview, self.queries()?),
        })
    }

    pub fn history(&self) -> Result<Vec<HistoryPoint>> {
        Ok(match self {
            Self::Segment(reader) => reader.history()?,
            Self::Saved(saved) => saved.history.clone(),
        })
    }

    pub fn blockers(&self) -> Result<Vec<BlockerEntry>> {
        Ok(match self {
            Self::Segment(reader) => reader.blocker_entries()?,
            Self::Saved(saved) => saved.blockers.clone(),
        })
    }

    /// Those of history too. It may give some that lie outside the span.
    pub fn blockers_around(&self, span: Span) -> Result<BlockerLog> {
        let mut log = self.store()?.blockers(span.from..span.to + Nanos(1))?;
        if let Self::Saved(saved) = self {
            log.entries.extend_from_slice(&saved.blockers);
        }
        Ok(log)
    }

    pub fn queued_sessions(&self) -> Result<Vec<QueuedSession>> {
        Ok(match self {
            Self::Segment(reader) => reader.queued_sessions()?,
            Self::Saved(saved) => saved.queued.clone(),
        })
    }

    pub fn relation_names(&self) -> Result<Vec<RelationName>> {
        Ok(match self {
            Self::Segment(reader) => reader.relation_names()?,
            Self::Saved(saved) => saved.relations.clone(),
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
                    Err(Error::NoRing(id) | Error::NoSuchSession(id)) => {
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

    pub fn store(&self) -> Result<Store> {
        match self {
            Self::Segment(reader) => Ok(Store::of(reader)?),
            Self::Saved(saved) => saved.store(),
        }
    }

    /// Which part of its own source a saved file holds.
    pub fn excerpt(&self) -> Option<&Excerpt> {
        if let Self::Saved(saved) = self { saved.excerpt.as_ref() } else { None }
    }

    /// What typed times count back from: the moment that it describes, or the end of a file's own window.
    pub fn now(&self, info: &Info) -> Timestamp {
        self.chosen_window().map_or(info.at, |window| window.until.min(info.at))
    }

    /// The window that a file was asked to hold.
    pub fn chosen_window(&self) -> Option<Window> {
        self.excerpt().filter(|excerpt| excerpt.is_chosen).map(|excerpt| excerpt.window)
    }

    /// Whether a question with no window is about its totals. If not, it is about its history.
    pub fn answers_with_totals(&self) -> bool {
        self.has_segment() && self.chosen_window().is_none()
    }

    /// Whether it has sessions and totals, and not only history.
    pub fn has_segment(&self) -> bool {
        match self {
            Self::Segment(_) => true,
            Self::Saved(saved) => {
                saved.is_file() && !saved.excerpt.as_ref().is_some_and(|it| it.is_only_history)
            }
        }
    }

    pub fn require_segment(&self) -> Result<()> {
        ensure!(
            self.has_segment(),
            "there is only history here, with no sessions, totals or traces. `load`, `history`, `queries`, `waits`, \
             `objects`, `slow`, `blockers` and `diff` read it, for a window"
        );
        Ok(())
    }

    /// When its server last stopped without shutting down, since only that leaves a segment behind.
    pub fn unclean_stop(&self, info: &Info) -> Option<Timestamp> {
        if !self.is_live(info) {
            return (!info.running).then_some(info.at);
        }
        let previous =
            Reader::open_data_directory(Path::new(info.data_directory.as_deref()?), Generation::Previous);
        Some(previous.ok()?.info().ok()?.at)
    }

    /// Whether reading it again can give something new.
    pub fn is_live(&self, info: &Info) -> bool {
        matches!(self, Self::Segment(_)) && info.running
    }
}
