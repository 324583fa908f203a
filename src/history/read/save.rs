//! Copying a window out, as blocks that answer for it alone.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::catalog::Catalog;
use super::notes::Incidents;
use super::scan::{Part, Scan, Wanted};
use crate::Result;
use crate::history::codec::block::{Block, Kind, Span};
use crate::history::codec::{Incident, Lists, Stretch, encode_incidents, encode_intervals, encode_texts};
use crate::history::dictionary::Dictionary;
use crate::history::model::{Interval, MINUTE, Names, SECOND, Work};
use crate::units::{Nanos, Timestamp};

const ROWS_IN_A_BLOCK: usize = 1024;

/// Gives `write` every tier's blocks for a window, after `edit` has seen each interval. Names that no interval then
/// points to are left out, and so are their texts. Returns how many blocks were too damaged to copy.
pub fn intervals(
    mut catalog: Catalog,
    window: &Range<Timestamp>,
    edit: &mut dyn FnMut(&Names, &mut Interval),
    write: &mut dyn FnMut(Block) -> Result<()>,
) -> Result<u64> {
    let (mut copied, mut queries) = (BTreeSet::new(), BTreeSet::new());
    for step in [None, Some(MINUTE), Some(SECOND)] {
        let step = step.map(|step| Nanos(step as u64));
        let mut scan = Scan::new(
            catalog,
            Wanted { window: window.clone(), step, origin: Timestamp(0), lists: Lists::All },
        );
        while let Some(Part { kind, run, stretch }) = scan.next_part()? {
            let Stretch { names, mut intervals } = stretch;
            let numbers = |at: usize| intervals[at].0.numbers.clone();
            if !copied.insert((kind, run, numbers(0).start, numbers(intervals.len() - 1).end)) {
                continue;
            }
            let mut kept = Dictionary::default();
            for (_, interval) in &mut intervals {
                edit(&names, interval);
                kept.adopt(&names, interval);
            }
            let names = kept.into_names();
            queries.extend(names.queries.iter().filter_map(|(work, _)| match work {
                Work::Query(key) => Some(*key),
                _ => None,
            }));
            write(encode_intervals(kind, run, &Stretch { names, intervals }))?;
        }
        catalog = scan.catalog;
    }
    let mut texts: Vec<_> = catalog.texts(window, &Vec::from_iter(queries))?.into_iter().collect();
    texts.sort_unstable();
    let span = Span { numbers: 0..0, first: window.start, last: window.end.max(window.start) };
    for texts in texts.chunks(ROWS_IN_A_BLOCK) {
        write(Block::new(Kind::Texts, 0, span.clone(), &encode_texts(texts)))?;
    }
    Ok(catalog.damaged_blocks(window))
}

pub fn incidents(incidents: Incidents, write: &mut dyn FnMut(Block) -> Result<()>) -> Result<()> {
    let mut runs = BTreeMap::<u64, Vec<Incident>>::new();
    for ((run, position), entry) in incidents {
        runs.entry(run).or_default().push((position, entry));
    }
    runs.iter().try_for_each(|(&run, all)| {
        all.chunks(ROWS_IN_A_BLOCK).try_for_each(|it| write(encode_incidents(run, it)))
    })
}
