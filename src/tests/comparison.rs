//! Random operations, against the plainest model of what they should do.

use fastrand::Rng;

use super::*;
use crate::model::{SessionState, TraceKind};

type Calls = BTreeMap<WaitEvent, u64>;

#[derive(Default)]
struct Expected {
    calls: Calls,
    resets: u64,
    has_ring: bool,
    /// Each traced wait, and its query.
    traced: Vec<(WaitEvent, Option<i64>)>,
}

struct Live {
    writer: Box<Writer>,
    waiting: Option<WaitEvent>,
    /// The query that is running, and its waits so far.
    query: Option<(i64, u64)>,
}

#[derive(Default)]
struct Model {
    sessions: BTreeMap<SessionId, Expected>,
    totals: Calls,
    /// Executions and waits.
    queries: BTreeMap<i64, (u64, u64)>,
}

impl Model {
    fn end_wait(&mut self, live: &mut Live) {
        live.writer.end();
        let Some(event) = live.waiting.take() else { return };
        let session = self.sessions.get_mut(&live.writer.claim().id).unwrap();
        *session.calls.entry(event).or_default() += 1;
        *self.totals.entry(event).or_default() += 1;
        live.query.iter_mut().for_each(|(_, waits)| *waits += 1);
        if live.writer.level() == Level::Trace {
            session.traced.push((event, live.query.map(|(queryid, _)| queryid)));
        }
    }

    fn begin_wait(&mut self, live: &mut Live, random: &mut Rng) {
        self.end_wait(live);
        let event = match random.u32(..12) {
            0 => CLIENT,
            1 if live.query.is_some() => LOCK,
            number => WaitEvent(READ.0 + number),
        };
        live.writer.begin(event);
        live.waiting = Some(event).filter(|_| live.writer.level() != Level::Off);
    }

    fn end_query(&mut self, live: &mut Live) {
        self.end_wait(live);
        live.writer.end_execution(Outcome::Ok);
        if let Some((queryid, waits)) = live.query.take() {
            let sums = self.queries.entry(queryid).or_default();
            *sums = (sums.0 + 1, sums.1 + waits);
        }
    }

    fn step(&mut self, host: &Host, all: &mut Vec<Live>, random: &mut Rng) {
        if all.is_empty() || all.len() < 4 && random.u8(..30) == 0 {
            all.push(Live { writer: host.open(Level::Stats), waiting: None, query: None });
            self.sessions.insert(all[all.len() - 1].writer.claim().id, Expected::default());
        }
        let at = random.usize(..all.len());
        let (id, live) = (all[at].writer.claim().id, &mut all[at]);
        match random.u8(..100) {
            0..30 => self.begin_wait(live, random),
            30..50 => self.end_wait(live),
            50..55 => (0..random.u64(..PLACES)).for_each(|_| self.begin_wait(live, random)),
            55..70 => {
                self.end_query(live);
                let queryid = random.i64(1..6);
                start(&mut live.writer, queryid as u64);
                live.query = Some((queryid, 0)).filter(|_| live.writer.level() != Level::Off);
            }
            70..77 => self.end_query(live),
            77..87 => {
                let level = random.choice([Level::Off, Level::Stats, Level::Trace, Level::Trace]).unwrap();
                if level == Level::Off {
                    self.end_query(live)
                } else {
                    self.end_wait(live)
                }
                live.writer.set_level(level).unwrap();
                self.sessions.get_mut(&id).unwrap().has_ring |= level == Level::Trace;
            }
            87..93 => {
                host.lock().reset(id).unwrap();
                self.sessions.get_mut(&id).unwrap().reset();
            }
            93..96 => {
                host.lock().reset_all();
                self.sessions.values_mut().for_each(Expected::reset);
                (self.totals, self.queries) = Default::default();
            }
            96..99 => {
                self.end_query(&mut all.swap_remove(at));
                self.sessions.retain(|&other, session| other != id || session.has_ring);
            }
            _ => {
                host.lock().sweep();
                self.sessions.retain(|&id, _| all.iter().any(|live| live.writer.claim().id == id));
            }
        }
    }

    fn compare(&self, host: &Host, all: &[Live]) {
        let snapshot = host.reader.snapshot().unwrap();
        assert!(snapshot.sessions.iter().map(|session| &session.id).eq(self.sessions.keys()));
        for (shown, expected) in snapshot.sessions.iter().zip(self.sessions.values()) {
            let live = all.iter().find(|live| live.writer.claim().id == shown.id);
            assert_eq!(shown.state, live.map_or(SessionState::Exited, |_| SessionState::Live));
            assert_eq!(shown.wait.as_ref().map(|wait| event_of(&wait.event)), live.and_then(|it| it.waiting));
            assert_eq!((&merged(&shown.waits), shown.resets), (&expected.calls, expected.resets));
            let running =
                live.and_then(|live| live.query.map(|it| (it.0, it.1 + u64::from(live.waiting.is_some()))));
            assert_eq!(shown.execution.as_ref().map(|it| (it.queryid.unwrap(), it.waits)), running);
            assert_eq!(shown.has_ring, expected.has_ring);
            if shown.has_ring {
                expected.compare_trace(&host.trace(shown.id));
            }
        }
        assert_eq!(merged(&host.totals()), self.totals);
        let queries = host.reader.queries().unwrap().into_iter().filter(|query| query.executions != 0);
        let sums = queries
            .map(|it| (it.queryid.unwrap(), (it.executions, it.waits.iter().map(|it| it.calls).sum())));
        assert_eq!(BTreeMap::from_iter(sums), self.queries);
    }
}

impl Expected {
    fn reset(&mut self) {
        self.calls.clear();
        self.resets += 1;
    }

    fn compare_trace(&self, trace: &[TraceEntry]) {
        let waits = trace.iter().filter(|entry| entry.kind == TraceKind::Wait);
        let waits: Vec<_> =
            waits.map(|wait| (event_of(wait.event.as_ref().unwrap()), wait.queryid)).collect();
        let lost: u64 = trace.iter().map(|entry| entry.lost_records).sum();
        let kept = &self.traced[self.traced.len() - waits.len()..];
        assert!(self.traced.len() - waits.len() <= lost as usize);
        assert_eq!(waits.iter().zip(kept).find(|(shown, written)| shown != written), None);
    }
}

/// Calls by event, idle or not, after checking each distribution against itself.
fn merged(waits: &[EventStats]) -> Calls {
    let mut merged = Calls::new();
    for EventStats { event, stats, .. } in waits {
        assert!(stats.max <= stats.total && stats.total.0 <= stats.max.0 * stats.calls(), "{stats:?}");
        *merged.entry(event_of(event)).or_default() += stats.calls();
    }
    merged
}

#[test]
fn random_operations_show_what_a_plain_model_says() {
    for seed in 0..12 {
        println!("seed {seed}");
        let host = Host::new(Config { monotonic_clock: seed % 4 == 0, ..small() });
        let (mut model, mut all, mut random) = (Model::default(), Vec::new(), Rng::with_seed(seed));
        for _ in 0..400 {
            model.step(&host, &mut all, &mut random);
            if random.u8(..3) == 0 {
                model.compare(&host, &all);
            }
        }
    }
}
