//! Adding seconds up to a minute, and those to hours and days.

use super::codec::Stretch;
use super::codec::block::Span;
use super::dictionary::{Dictionary, LateNames, merge_alike, name_late};
use super::model::{Interval, Names};
use super::thin::{Room, thin};

/// A sum that has grown to twice this is thinned to it on the way.
const WORKING_ROOM: Room =
    Room { cells: 1 << 15, queries: 4096, query_latencies: 2048, objects: 8192, slow: 1024 };

#[derive(Default)]
pub struct Sum {
    dictionary: Dictionary,
    so_far: Option<(Span, Interval)>,
}

impl Sum {
    pub fn span(&self) -> Option<&Span> {
        self.so_far.as_ref().map(|(span, _)| span)
    }

    /// Adds the interval that follows those so far.
    pub fn add(&mut self, names: &Names, span: &Span, mut next: Interval) {
        self.dictionary.adopt(names, &mut next);
        let Some((all, sum)) = &mut self.so_far else {
            self.so_far = Some((span.clone(), next));
            return;
        };
        *all = all.join(span);
        (sum.start, sum.end) = (sum.start.min(next.start), sum.end.max(next.end));
        (sum.watched, sum.cores) = (sum.watched + next.watched, next.cores);
        sum.cells.append(&mut next.cells);
        sum.small_queries.append(&mut next.small_queries);
        sum.event_latencies.append(&mut next.event_latencies);
        sum.query_latencies.append(&mut next.query_latencies);
        sum.objects.append(&mut next.objects);
        sum.slow.append(&mut next.slow);
        merge_alike(sum);
        if sum.cells.len() + sum.small_queries.len() > 2 * WORKING_ROOM.cells
            || sum.query_latencies.len() > 2 * WORKING_ROOM.query_latencies
            || sum.objects.len() > 2 * WORKING_ROOM.objects
            || sum.slow.len() > 2 * WORKING_ROOM.slow
        {
            let names = std::mem::take(&mut self.dictionary).into_names();
            thin(&names, sum, WORKING_ROOM, &mut self.dictionary);
        }
    }

    /// Gives the sum, unless nothing was added, and starts anew.
    pub fn take(&mut self, late_names: &LateNames, room: Room) -> Option<Stretch> {
        let Self { dictionary, so_far } = std::mem::take(self);
        let ((span, mut sum), mut names, mut kept) =
            (so_far?, dictionary.into_names(), Dictionary::default());
        name_late(&mut names, late_names);
        thin(&names, &mut sum, room, &mut kept);
        Some(Stretch { names: kept.into_names(), intervals: vec![(span, sum)] })
    }
}
