//! Bringing the files up to date with a segment, one step at a time.
//!
//! The segment says how far it has been saved only once that is on the disk. After a failure or a death the rest is
//! saved again, and a reader takes each second once however often it finds it.

use std::collections::HashSet;
use std::fs;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use super::files::{Files, reading_group};
use super::follower::Follower;
use super::limits::Limits;
use super::pack;
use crate::history::codec::block::{Block, Head, Kind};
use crate::history::codec::{Damage, Lists, Stretch, decode_intervals};
use crate::history::folder::{self, FileName};
use crate::history::log;
use crate::history::model::{DAY, SECOND};
use crate::history::read::shelf::{Shelf, Source};
use crate::history::recorder::OpenMinute;
use crate::load::QueryKey;
use crate::segment::Segment;
use crate::segment::files::{Generation, open_generation};
use crate::units::Timestamp;
use crate::{Error, headroom};

/// More than is allocated to save a minute, and to pack an hour.
const MINUTE_BYTES: usize = 8 << 20;
const HOUR_BYTES: usize = 48 << 20;

pub struct Saver {
    files: Files,
    follower: Follower,
    /// The segment of the run before, if that did not end cleanly and has more than the files do.
    inherited: Option<Follower>,
    /// The queries whose texts are in the current file of texts.
    filed: HashSet<QueryKey>,
    /// Whether a minute may wait a moment for its objects' names.
    pub may_wait: bool,
}

impl Saver {
    /// A relative `directory` is in the segment's data directory.
    pub fn open(segment: Arc<Segment>, directory: &Path) -> io::Result<Self> {
        let data_directory = segment.data_directory().ok_or(io::ErrorKind::NotFound)?;
        folder::announce(&data_directory, directory)?;
        let folder = folder::own(&data_directory, directory).map_err(Error::into_io)?;
        let group = fs::metadata(&segment.path).ok().as_ref().and_then(reading_group);
        let files = Files::new(folder, fs::metadata(&data_directory)?.uid(), group);
        let previous = open_generation(&data_directory, Generation::Previous).ok();
        let names = files.list()?;
        let inherited = previous.filter(|it| log::next_second(it) > seconds_saved(&files, &names, it));
        let inherited = inherited.map(|segment| Follower::new(Arc::new(segment)));
        Ok(Self {
            files,
            follower: Follower::new(segment),
            inherited,
            filed: HashSet::new(),
            may_wait: false,
        })
    }

    fn is_off(&self, limits: &Limits) -> bool {
        limits.retention.0 == 0 || log::capacity_bytes(&self.follower.segment) == 0
    }

    /// Saves the next minute, if one has ended, and says so.
    pub fn save_minute(&mut self, limits: &Limits, now: Timestamp) -> io::Result<bool> {
        if self.is_off(limits) {
            return Ok(false);
        }
        headroom::ensure_for(MINUTE_BYTES).map_err(Error::into_io)?;
        let is_own = self.inherited.is_none();
        let follower = self.inherited.as_mut().unwrap_or(&mut self.follower);
        let whole = follower.next_minute(self.may_wait && is_own);
        let is_whole = whole.is_some();
        if is_own && !is_whole && !follower.has_many_incidents() {
            return Ok(false);
        }
        let mut blocks = follower.take_incidents(now).map_err(Error::into_io)?;
        let cut_short = || {
            let minute = OpenMinute::recover(&follower.segment).close(&follower.segment)?;
            Some(follower.with_names(minute).0)
        };
        if let Some(minute) = if is_own { whole } else { whole.or_else(cut_short) } {
            if self.files.file_for(Kind::Texts, minute.head.run, minute.head.span.last).is_none() {
                self.filed.clear();
            }
            blocks.append(&mut follower.take_blocks(minute, &mut self.filed));
        }
        let has_expired = |block: &Block| {
            block.head.kind.is_none_or(|it| limits.has_expired(it, block.head.span.last, now))
        };
        blocks.retain(|block| !has_expired(block));
        self.files.append(&blocks, limits)?;
        if is_own {
            let saving = &follower.segment.header().saving.0;
            saving.blockers.set(follower.first_blocker);
            if is_whole {
                saving.blocks.set(follower.position);
            }
        } else if !is_whole {
            self.inherited = None;
        }
        Ok(true)
    }

    /// Removes what is beyond the limits, and fails unless more could be written. Then packs an hour or sums a day, if
    /// one is over, and says so.
    pub fn tidy(&mut self, limits: &Limits, now: Timestamp) -> io::Result<bool> {
        self.files.remove_expired(limits, now)?;
        self.files.make_room(limits, 0)?;
        if self.is_off(limits) {
            return Ok(false);
        }
        self.files.open_folder(1)?;
        let names = self.files.list()?;
        let finished: Vec<_> = names.iter().filter(|name| !self.files.is_current(name)).collect();
        let mut outcome = Ok(false);
        for name in finished {
            let is_its_day = |it: &FileName| {
                (it.kind, it.run, it.from) == (Kind::Days, name.run, name.from)
                    && it.first_second >= name.first_second
            };
            let worked = match name.kind {
                Kind::RecentMinute => self.pack_hour(name, limits),
                Kind::Hours if name.until - name.from == DAY / SECOND && !names.iter().any(is_its_day) => {
                    self.sum_day(name, limits)
                }
                _ => Ok(false),
            };
            // One that cannot be read must not hold up the others.
            match worked {
                Ok(false) => {}
                Ok(true) => return Ok(true),
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    fn pack_hour(&mut self, recent: &FileName, limits: &Limits) -> io::Result<bool> {
        let mut blocks = self.repack(recent, |it| pack::minutes(recent.run, it))?;
        blocks.extend(self.repack(recent, |it| pack::sums(Kind::Hours, recent.run, it))?);
        self.files.append(&blocks, limits)?;
        self.files.remove(recent).map(|()| true)
    }

    /// A file of hours gets one of days, whose name shows that it has.
    fn sum_day(&mut self, hours: &FileName, limits: &Limits) -> io::Result<bool> {
        let blocks = self.repack(hours, |it| pack::sums(Kind::Days, hours.run, it))?;
        self.files.finish(Kind::Days);
        self.files.append(&blocks, limits)?;
        Ok(!blocks.is_empty())
    }

    /// Gives a file's intervals to `pack`. Only what is really damaged is passed over: any other failure may pass.
    fn repack(
        &self,
        name: &FileName,
        pack: impl FnOnce(&mut dyn Iterator<Item = Stretch>) -> Vec<Block>,
    ) -> io::Result<Vec<Block>> {
        let mut bytes = Vec::new();
        folder::open(&self.files.folder.join(name.spelled()))?.read_to_end(&mut bytes)?;
        headroom::ensure_for(HOUR_BYTES).map_err(Error::into_io)?;
        let source = Source::Bytes(Arc::new(bytes));
        let mut lacked_memory = false;
        let decode = |(place, head): (u64, Head)| {
            let decoded = source
                .read(place, &head)
                .and_then(|block| decode_intervals(&block.ok_or(Damage)?, Lists::All));
            decoded.inspect_err(|failure| lacked_memory |= *failure != Damage).ok()
        };
        let blocks = pack(&mut source.index(&name.period())?.heads.into_iter().filter_map(decode));
        if lacked_memory { Err(Error::OutOfMemory.into_io()) } else { Ok(blocks) }
    }

    /// The latest end of a file's period that is no later than `now`.
    pub fn last_period_end(&self, now: Timestamp) -> io::Result<Option<Timestamp>> {
        Ok(self.files.list()?.iter().map(|name| name.period().end).filter(|&end| end <= now).max())
    }
}

/// The number after the last of a segment's seconds that is in the files.
fn seconds_saved(files: &Files, names: &[FileName], segment: &Segment) -> u64 {
    let newest =
        |&kind: &Kind| names.iter().rfind(|it| (it.kind, it.run) == (kind, segment.creation.segment_id));
    let end = |name| Some(Shelf::of_file(&files.folder, name).index().heads.last()?.1.span.numbers.end);
    [Kind::Hours, Kind::RecentMinute].iter().filter_map(newest).filter_map(end).max().unwrap_or(0)
}
