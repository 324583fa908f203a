//! Where batches come from.

use std::sync::Arc;

use super::window::Window;
use crate::Result;
use crate::history::model::Batch;
use crate::units::Nanos;

/// Something that holds history. A clone holds the same.
pub trait Source: Clone + Send + 'static {
    /// The batches that reach into a window, oldest first and with no time twice. They may hold more than is
    /// wanted.
    fn batches(&self, wanted: &Wanted) -> Result<Scanned>;
}

/// What a scan finds, in order.
pub type Scanned = Box<dyn Iterator<Item = Result<Found>> + Send>;

/// One thing that a scan finds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Found {
    /// Some intervals.
    Batch(Batch),
    /// A block that could not be read.
    Damage,
}

/// What an answer needs of a source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Wanted {
    /// When.
    pub window: Window,
    /// The longest intervals that will do, where there is a choice.
    pub grain: Nanos,
    /// What it looks at in them.
    pub part: Part,
}

/// What an answer looks at in a batch, besides its names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Part {
    /// Nothing.
    Names,
    /// The cells and the small queries.
    Cells,
    /// The latencies of events, from whole minutes where seconds have none.
    EventLatencies,
    /// Those of queries, likewise.
    QueryLatencies,
}

/// Batches in memory, oldest first.
impl Source for Arc<[Batch]> {
    fn batches(&self, wanted: &Wanted) -> Result<Scanned> {
        let (all, window) = (self.clone(), wanted.window);
        Ok(Box::new((0..all.len()).filter_map(move |at| {
            let is_wanted =
                all[at].intervals.iter().any(|it| it.start < window.until && it.end > window.since);
            is_wanted.then(|| Ok(Found::Batch(all[at].clone())))
        })))
    }
}
