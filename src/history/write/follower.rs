//! Following a segment's logs, and making a minute's blocks for the disk from them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::pack::Pack;
use crate::Result;
use crate::format::tables::Table;
use crate::history::codec::block::{Block, Kind, Span};
use crate::history::codec::{Incident, Lists, Stretch, decode_intervals, decode_late_names, decode_texts};
use crate::history::codec::{encode_incidents, encode_intervals, encode_late_names, encode_texts};
use crate::history::dictionary::{LateNames, name_objects};
use crate::history::log;
use crate::history::model::{HOUR, MINUTE, SECOND, Work};
use crate::load::QueryKey;
use crate::model::Text;
use crate::reader::blockers::read_from;
use crate::segment::Segment;
use crate::segment::relations::Relations;
use crate::units::{Nanos, Timestamp};

const ROWS_IN_A_BLOCK: usize = 1024;
/// Once a file of texts has so many, it takes only those of each minute's heaviest queries.
const TEXTS_IN_A_FILE: usize = 20_000;
const HEAVIEST_QUERIES: usize = 10;
/// How long a minute waits for the names of its last second's objects.
const NAMING: Duration = Duration::from_millis(1500);

pub struct Follower {
    pub segment: Arc<Segment>,
    /// The first position in the history's log that has not been read.
    pub position: u64,
    /// The first position in the blocker log that may yet change.
    pub first_blocker: u64,
    /// Where that log ended when it was last read, and how long each entry from `first_blocker` on had lasted,
    /// whether it still did, and whether it had names.
    blockers_end: u64,
    stages: HashMap<u64, (Nanos, bool, bool)>,
    relations: Relations,
    /// A minute that waits for names, and since when.
    unnamed: Option<(Block, Instant)>,
    /// What has been read since the last minute.
    blocks: Vec<Block>,
    seconds: Pack,
    texts: BTreeMap<QueryKey, Text>,
    late_names: LateNames,
}

impl Follower {
    /// Begins where the segment says that it has been saved to.
    pub fn new(segment: Arc<Segment>) -> Self {
        let saving = &segment.header().saving.0;
        Self {
            position: saving.blocks.get(),
            first_blocker: saving.blockers.get(),
            blockers_end: saving.blockers.get(),
            stages: HashMap::new(),
            relations: Relations::default(),
            unnamed: None,
            blocks: Vec::new(),
            seconds: Pack::new(Kind::Seconds, segment.creation.segment_id),
            texts: BTreeMap::new(),
            late_names: LateNames::default(),
            segment,
        }
    }

    /// Reads on until a minute ends, and returns its sum. If it `may_wait`, not while some names may be on their way.
    pub fn next_minute(&mut self, may_wait: bool) -> Option<Block> {
        let (minute, since) = self.unnamed.take().or_else(|| Some((self.read_on()?, Instant::now())))?;
        let (minute, is_named) = self.with_names(minute);
        let is_recent = Timestamp::now().since(minute.head.span.last) < Nanos(MINUTE as u64);
        if !is_named && may_wait && is_recent && since.elapsed() < NAMING {
            self.unnamed = Some((minute, since));
            return None;
        }
        Some(minute)
    }

    /// Also says whether all its objects have one.
    pub fn with_names(&mut self, minute: Block) -> (Block, bool) {
        let Ok(mut stretch) = decode_intervals(&minute, Lists::All) else { return (minute, true) };
        self.relations.catch_up(&self.segment);
        let is_named = name_objects(&mut stretch.names, &self.segment, &self.relations);
        (encode_intervals(Kind::RecentMinute, minute.head.run, &stretch), is_named)
    }

    fn read_on(&mut self) -> Option<Block> {
        let segment = self.segment.clone();
        for (position, head) in log::heads(&segment, self.position) {
            self.position = log::after(position, &head);
            let Some(block) = log::read(&segment, position, &head) else { continue };
            match head.kind {
                Some(Kind::RecentMinute) => return Some(block),
                Some(Kind::RecentSecond) => {
                    let Stretch { names, intervals } =
                        decode_intervals(&block, Lists::Cells).unwrap_or_default();
                    for (span, second) in intervals {
                        self.blocks.extend(self.seconds.add(&names, span, second));
                    }
                }
                Some(Kind::Texts) => {
                    self.texts.extend(decode_texts(block.payload(), |_| true).unwrap_or_default())
                }
                Some(Kind::LateNames) => {
                    self.late_names.extend(decode_late_names(block.payload()).unwrap_or_default())
                }
                _ => {}
            }
        }
        None
    }

    /// The blocks for what has been read up to a minute's end. `filed` is the queries whose texts are in their file.
    pub fn take_blocks(&mut self, minute: Block, filed: &mut HashSet<QueryKey>) -> Vec<Block> {
        let (run, span) = (minute.head.run, minute.head.span.clone());
        let mut texts: Vec<_> = std::mem::take(&mut self.texts).into_iter().collect();
        if filed.len() >= TEXTS_IN_A_FILE {
            let heaviest = heaviest_queries(&minute);
            texts.retain(|(key, _)| heaviest.contains(key));
        }
        texts.retain(|(key, _)| filed.insert(*key));
        let note = |kind, first, payload: Vec<u8>| {
            let numbers = span.numbers.start..span.numbers.start;
            Block::new(kind, run, Span { numbers, first: span.last.min(first), last: span.last }, &payload)
        };
        let mut blocks: Vec<_> =
            texts.chunks(ROWS_IN_A_BLOCK).map(|it| note(Kind::Texts, span.first, encode_texts(it))).collect();

        // An execution that began within these seconds has its name in them, and in no other block is it unnamed.
        let is_alone = self.blocks.is_empty();
        let within = span.first + Nanos(SECOND as u64)..=span.last;
        blocks.append(&mut self.blocks);
        blocks.extend(self.seconds.take(&self.late_names));
        let late_names = std::mem::take(&mut self.late_names).into_iter();
        let mut late_names: Vec<_> =
            late_names.filter(|it| !is_alone || !within.contains(&it.0.started_at)).collect();
        late_names.sort_unstable();
        let names = late_names.chunks(ROWS_IN_A_BLOCK);
        blocks.extend(names.map(|it| note(Kind::LateNames, it[0].0.started_at, encode_late_names(it))));
        blocks.push(minute);
        blocks
    }

    /// Whether the blocker log may come round before the minute ends.
    pub fn has_many_incidents(&self) -> bool {
        let new = self.segment.length(Table::Blockers).acquire().saturating_sub(self.blockers_end);
        new > self.segment.store.capacity(Table::Blockers) as u64 / 4
    }

    /// The blocks for the entries of the blocker log that are new, or have grown or ended since the last call.
    pub fn take_incidents(&mut self, now: Timestamp) -> Result<Vec<Block>> {
        self.blockers_end = self.segment.length(Table::Blockers).acquire();
        if self.first_blocker >= self.blockers_end {
            return Ok(Vec::new());
        }
        let mut incidents = read_from(&self.segment, self.first_blocker)?;
        let end = |(_, entry): &Incident| entry.edge.started_at + entry.edge.duration;
        let may_change = |it: &&Incident| it.1.edge.ongoing || now.since(end(it)) < Nanos(MINUTE as u64);
        self.first_blocker = incidents.iter().find(may_change).map_or(self.blockers_end, |it| it.0);
        let stage =
            |(_, entry): &Incident| (entry.edge.duration, entry.edge.ongoing, entry.datname.is_some());
        let saved =
            std::mem::replace(&mut self.stages, incidents.iter().map(|it| (it.0, stage(it))).collect());
        incidents.retain(|it| saved.get(&it.0) != Some(&stage(it)));

        let hour = |incident: &Incident| end(incident).0.div_euclid(HOUR);
        incidents.sort_by_key(hour);
        let parts = incidents.chunk_by(|a, b| hour(a) == hour(b)).flat_map(|it| it.chunks(ROWS_IN_A_BLOCK));
        Ok(parts.map(|part| encode_incidents(self.segment.creation.segment_id, part)).collect())
    }
}

fn heaviest_queries(minute: &Block) -> Vec<QueryKey> {
    let Stretch { names, intervals } = decode_intervals(minute, Lists::Cells).unwrap_or_default();
    let mut times = HashMap::<QueryKey, Nanos>::new();
    for cell in intervals.iter().flat_map(|(_, it)| it.cells.iter().chain(&it.small_queries)) {
        if let Some((Work::Query(key), _)) = names.queries.get(cell.query as usize) {
            *times.entry(*key).or_default() += cell.time;
        }
    }
    let mut ranked: Vec<_> = times.into_iter().map(|(key, time)| (Reverse(time), key)).collect();
    ranked.sort_unstable();
    ranked.into_iter().take(HEAVIEST_QUERIES).map(|(_, key)| key).collect()
}
