//! Which relations the host should look up next. A lookup costs it a process, so they come in batches, and seldom.

use std::time::{Duration, Instant};

use foldhash::HashMap;

use crate::model::RelationKey;
use crate::segment::Segment;
use crate::segment::relations::Relations;

/// Any more are passed over until there is room.
const MOST: usize = 1 << 14;
/// A relation that is still in use is looked up again after this long, since it may have been renamed.
const REFRESH: Duration = Duration::from_secs(60);
/// One that got no name is asked for so many times, each after twice as long.
const TRIES: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_secs(1);

struct Wanted {
    /// A database to look in. A shared catalog can be found from any.
    from: u32,
    asked_at: Option<Instant>,
    tries: u32,
    /// Since it was last asked for.
    was_used: bool,
}

#[derive(Default)]
pub struct Naming {
    wanted: HashMap<RelationKey, Wanted>,
    known: Relations,
}

impl Naming {
    /// `from` is the database of the process that used it, or 0.
    pub fn want(&mut self, key: RelationKey, from: u32) {
        if key != RelationKey::default() && (self.wanted.len() < MOST || self.wanted.contains_key(&key)) {
            let wanted =
                self.wanted.entry(key).or_insert(Wanted { from, asked_at: None, tries: 0, was_used: true });
            wanted.from = [key.dbid, from, wanted.from].into_iter().find(|&dbid| dbid != 0).unwrap_or(0);
            wanted.was_used = true;
        }
    }

    /// A database, and up to so many keys to look up there. The one that was asked about longest ago comes first.
    pub fn next_batch(
        &mut self,
        segment: &Segment,
        most: usize,
        now: Instant,
    ) -> Option<(u32, Vec<RelationKey>)> {
        self.known.catch_up(segment);
        let age = |wanted: &Wanted| wanted.asked_at.map_or(Duration::MAX, |at| now - at);
        self.wanted.retain(|_, wanted| wanted.was_used || age(wanted) < REFRESH);
        let is_due = |key: &RelationKey, wanted: &Wanted| {
            let may_retry = wanted.tries < TRIES && age(wanted) >= FIRST_PAUSE * (1 << wanted.tries) / 2;
            wanted.was_used && age(wanted) >= REFRESH || may_retry && !self.known.has(segment, key)
        };
        let due = self.wanted.iter().filter(|(key, wanted)| wanted.from != 0 && is_due(key, wanted));
        let dbid = due.min_by_key(|(_, wanted)| wanted.asked_at)?.1.from;
        // Those that would soon be due come along, so that one database needs one lookup a minute.
        let is_wanted = |key: &RelationKey, wanted: &Wanted| {
            (wanted.from == dbid || key.dbid == 0)
                && (is_due(key, wanted) || wanted.was_used && age(wanted) >= REFRESH / 2)
        };
        let mut batch = Vec::from_iter(self.wanted.iter_mut().filter(|(key, wanted)| is_wanted(key, wanted)));
        batch.sort_unstable_by_key(|(_, wanted)| wanted.asked_at);
        let ask = |(key, wanted): (&RelationKey, &mut Wanted)| {
            (wanted.asked_at, wanted.was_used) = (Some(now), false);
            wanted.tries = (wanted.tries + 1).min(TRIES);
            *key
        };
        Some((dbid, batch.into_iter().take(most).map(ask).collect()))
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::tests::{Host, small};

    #[test]
    fn a_relation_is_asked_for_until_it_has_a_name_and_then_once_a_minute_while_it_is_used() {
        let (fixture, mut naming, start) = (Host::new(small()), Naming::default(), Instant::now());
        let [named, nameless] = [7, 8].map(|number| RelationKey { dbid: 5, tablespace: 0, number });
        let mut asked = [Vec::new(), Vec::new()];
        naming.want(nameless, 5);
        for second in 0..200 {
            if second < 70 {
                naming.want(named, 5);
            }
            while let Some((dbid, keys)) =
                naming.next_batch(&fixture.segment, 1, start + Duration::from_secs(second))
            {
                assert_eq!((dbid, keys.len()), (5, 1));
                asked[usize::from(keys[0] == nameless)].push(second);
                Relations::default().set(&fixture.segment, named, 7, [b"shop", b"public.orders"]).unwrap();
            }
        }
        assert_eq!(asked, [vec![0, 60, 120], vec![0, 1, 3, 7]]);
    }
}
