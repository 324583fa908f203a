//! The memory plan, under seeded sequences of everything that takes memory or gives it back.

use fastrand::Rng;

use super::*;
use crate::Error;
use crate::format::blockers::{BlockerRow, BlockingDetails};
use crate::format::published::Published;
use crate::format::stamped::Stamped;
use crate::format::tables::{Anchor, Point, Row, Table};
use crate::model::{SessionState, TraceKind};
use crate::segment::names::NameKind;
use crate::segment::plan::Plan;
use crate::units::{Ticks, Timestamp};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const BODY: u64 = Table::Bodies.stride();

#[test]
fn the_budgets_fit_the_limit_together_and_leave_little_of_it_unused() {
    let mut random = Rng::with_seed(1);
    for _ in 0..2000 {
        let mut up_to = |bits: u32| {
            let bits = random.u32(..=bits);
            random.u64(..1 << bits)
        };
        let (limit, processes) = (MIB + up_to(35), 1 + up_to(14));
        let config = Config {
            max_bytes: Some(limit),
            ring_bytes: 8 * KIB + up_to(24),
            max_processes: Some(processes),
            max_sessions: 2 * processes + 1024,
            max_queries: 1 + up_to(20),
            history_seconds: up_to(19),
            ..Config::default()
        };
        let Plan { tables, pool, reserved_bytes, .. } = Plan::new(&config).unwrap();
        let directories: u64 = tables.iter().map(|table| table.directory_bytes()).sum();
        let all: u64 = tables.iter().map(|table| table.bytes()).sum();
        let lent = tables[Table::Bodies as usize].bytes() - pool.own_bodies as u64 * BODY;
        let full = (4096 + directories).next_multiple_of(4096) + all - lent;
        assert!(full <= limit && reserved_bytes <= limit / 2 + 128 * KIB, "{config:?}");
        if pool.own_bodies < pool.max_sessions {
            assert!(limit - full < 2 * BODY + limit / 100, "{config:?}");
        }
        // Rings take no more than the statistics leave, or than their eighth.
        let block = tables[Table::Rings as usize].chunk_bytes();
        let is_within_eighth = pool.blocks as u64 * block <= block.max(limit / 8);
        assert!(pool.own_bodies as u64 >= processes || is_within_eighth, "{config:?}");
    }
}

/// A live session, and what it must show. No two sessions wait for the same event.
struct Live {
    writer: Box<Writer>,
    event: WaitEvent,
    calls: u64,
    traced: u64,
}

struct Run {
    live: Vec<Live>,
    host: Host,
    random: Rng,
    /// The sessions that have been reset, and so hold a second slot.
    baselines: Vec<SessionId>,
    refusals: u64,
}

impl Run {
    fn tracers(&self) -> usize {
        self.live.iter().filter(|it| it.writer.level() == Level::Trace).count()
    }

    fn unwritten_rings(&self) -> usize {
        let stopped = self.live.iter().filter(|it| it.writer.level() != Level::Trace);
        stopped.filter(|it| it.writer.claim().slot.ring().is_some()).count()
    }

    /// A slot was refused, so all memory that no tracer's ring is in must hold live statistics.
    fn check_refusal(&mut self) {
        let (segment, pool) = (&self.host.segment, self.host.segment.pool);
        assert!(segment.sessions().all(|claim| claim.slot.state() == SessionState::Live));
        assert!(pool.rings_per_block > 1 || self.unwritten_rings() == 0);
        let baselines = self.live.iter().filter(|it| self.baselines.contains(&it.writer.claim().id)).count();
        let room = pool.own_bodies + pool.blocks.saturating_sub(self.tracers()) * pool.bodies_per_block;
        assert!(self.live.len() + baselines >= room);
        self.refusals += 1;
    }

    fn connect(&mut self) {
        match open(&self.host.segment, Level::Stats) {
            Ok(writer) => {
                let event = WaitEvent(WRITE.0 + writer.claim().id.0 as u32);
                self.live.push(Live { writer, event, calls: 0, traced: 0 });
                if self.random.bool() {
                    self.set_level(self.live.len() - 1, Level::Trace);
                }
            }
            Err(Error::Full) => self.check_refusal(),
            Err(error) => panic!("{error}"),
        }
    }

    fn set_level(&mut self, at: usize, level: Level) {
        if let Err(error) = self.live[at].writer.set_level(level) {
            let rings = self.host.segment.sessions().filter(|claim| claim.slot.ring().is_some()).count();
            assert!(matches!(error, Error::Full) && rings == self.tracers());
        }
    }

    fn check_session(&self, live: &Live) {
        let calls = calls(&self.host.waits(&live.writer));
        assert_eq!(calls.get(&live.event).copied().unwrap_or(0), live.calls);
        assert!(calls.keys().all(|&event| event == live.event || event == WRITE));
        if live.writer.claim().slot.ring().is_none() {
            return assert_ne!(live.writer.level(), Level::Trace);
        }
        let trace = self.host.trace(live.writer.claim().id);
        let waits = trace.iter().filter(|entry| entry.kind == TraceKind::Wait);
        assert!(waits.clone().all(|entry| event_of(entry.event.as_ref().unwrap()) == live.event));
        let lost: u64 = trace.iter().map(|entry| entry.lost_records).sum();
        assert_eq!(waits.count() as u64 + lost, live.traced);
    }

    /// A log that was short of memory would skip positions.
    fn append<T: Row>(&self, entries: u64) {
        let first = self.host.segment.length(T::TABLE).get();
        for position in first..first + entries {
            assert_eq!(self.host.segment.append(|_: &T, _| ()).unwrap(), position);
        }
    }

    fn step(&mut self) {
        let (choice, many) = (self.random.u32(..100), self.random.u64(1..40));
        let Some(at) = self.random.choice(0..self.live.len()) else { return self.connect() };
        let live = &mut self.live[at];
        match choice {
            0..10 => (0..many).for_each(|_| self.connect()),
            10..18 => (0..many.min(self.live.len() as u64)).for_each(|_| {
                let gone = self.live.swap_remove(self.random.usize(..self.live.len()));
                self.check_session(&gone);
            }),
            18..40 => {
                (0..many * 4).for_each(|_| wait(&mut live.writer, live.event));
                live.calls += many * 4;
                live.traced += if live.writer.level() == Level::Trace { many * 4 } else { 0 };
            }
            40..55 => self.set_level(at, Level::Trace),
            55..70 => self.set_level(at, Level::Stats),
            70..76 if live.writer.level() == Level::Stats => {
                (0..many * 2).for_each(|_| execute(&mut live.writer, self.random.u64(1..), &[WRITE]))
            }
            76..80 => {
                let id = live.writer.claim().id;
                let reset = self.host.lock().reset(id);
                match reset {
                    Ok(()) => (live.calls, _) = (0, self.baselines.push(id)),
                    Err(_) => self.check_refusal(),
                }
            }
            80..84 => {
                let segment = self.host.segment.clone();
                std::thread::spawn(move || std::mem::forget(open(&segment, Level::Stats))).join().unwrap();
            }
            84..86 => _ = self.host.lock().sweep(),
            86 => {
                self.host.lock().reset_all();
                self.live.iter_mut().for_each(|live| live.calls = 0);
            }
            87..90 => (0..many)
                .for_each(|_| _ = self.host.segment.set_name(NameKind::Mode, self.random.u64(..), b"x")),
            _ => {
                self.append::<Stamped<Point>>(many * 4);
                self.append::<BlockerRow>(many);
                self.append::<Stamped<Anchor>>(many);
            }
        }
    }
}

#[test]
fn the_limit_holds_every_log_goes_on_and_no_session_is_refused_while_a_ring_could_make_room() {
    let sizes = [(MIB, 8 * KIB, 50), (2 * MIB, 128 * KIB, 3), (4 * MIB, 40 * KIB, 5), (8 * MIB, MIB, 10)];
    for (seed, (limit, ring_bytes, processes)) in (1..).zip(sizes) {
        let config = Config { max_bytes: Some(limit), ring_bytes, max_processes: Some(processes), ..small() };
        let (host, random) = (Host::new(config), Rng::with_seed(seed));
        let mut run = Run { live: Vec::new(), host, random, baselines: Vec::new(), refusals: 0 };
        for _ in 0..400 {
            run.step();
            assert!(run.host.segment.path.metadata().unwrap().len() <= limit);
        }
        run.live.iter().for_each(|live| run.check_session(live));
        assert!(run.refusals > 0, "seed {seed} never reached the limit");

        // Whatever the sessions borrowed, the rings get back.
        run.live.clear();
        let pool = run.host.segment.pool;
        run.host.lock().sweep();
        let rings = pool.own_bodies.min(pool.blocks * pool.rings_per_block);
        let tracers: Vec<_> = (0..rings).map(|_| run.host.open(Level::Trace)).collect();
        assert!(!tracers.is_empty());
    }
}

#[test]
fn a_log_that_cannot_grow_wraps_in_what_it_has() {
    let host = Host::new(small());
    let segment = &*host.segment;
    let (rows, capacity) = (Table::Blockers.rows_per_chunk(), segment.store.capacity(Table::Blockers) as u64);
    let append = || {
        let write = |row: &BlockerRow, position| {
            assert!(segment.log_row::<Published<BlockingDetails>>(position).is_some());
            row.entry.write(position, &Default::default());
        };
        segment.append(write).unwrap()
    };
    let held = || {
        let is_held =
            |&at: &u64| segment.log_row::<BlockerRow>(at).is_some_and(|it| it.entry.read(at).is_some());
        segment.log_positions(Table::Blockers).filter(is_held).collect::<Vec<_>>()
    };
    let top = &segment.header().guarded.0.top;
    let in_use = top.get();
    top.set(segment.creation.max_bytes);
    let positions: Vec<_> = (0..rows + 3).map(|_| append()).collect();
    top.set(in_use);
    assert_eq!(positions, (0..rows).chain(capacity..capacity + 3).collect::<Vec<_>>());
    assert_eq!(held(), positions[3..]);

    // With room again, it grows.
    (0..2 * rows).for_each(|_| _ = append());
    assert_eq!(held(), (capacity..capacity + 2 * rows + 3).collect::<Vec<_>>());
}

#[test]
fn a_table_that_is_switched_off_takes_no_memory_and_no_entry() {
    let host = Host::new(Config { history_seconds: 0, ..small() });
    assert!(matches!(host.segment.append(|_: &Stamped<Point>, _| ()), Err(Error::Full)));
    assert_eq!(host.reader.history().unwrap().len(), 0);
    let plan = Plan::new(&Config { history_seconds: 0, ..small() }).unwrap();
    let history = plan.tables[Table::History as usize];
    assert_eq!((history.bytes(), history.directory_bytes()), (0, 0));
}

#[test]
fn one_reading_is_dated_as_the_whole_timeline_dates_it_also_after_the_anchors_wrap() {
    let host = Host::new(Config { max_bytes: Some(MIB), ..small() });
    let (segment, mut random) = (&*host.segment, Rng::with_seed(1));
    let ticks = |number: u64| Ticks(segment.creation.created_ticks.0 + number);
    for number in 1..2 * segment.store.capacity(Table::Anchors) as u64 {
        let anchor = Anchor {
            ticks: ticks(10 * number),
            at: Timestamp(random.i64(0..1 << 60)),
            scale: segment.clock.scale,
        };
        host.lock().append(|row: &Stamped<Anchor>, position| row.write(position, &anchor)).unwrap();
        let timeline = segment.timeline();
        for asked in [Ticks(0), anchor.ticks, ticks(random.u64(..10 * number + 20))] {
            assert_eq!(segment.time_of(asked), timeline.time_of(asked));
        }
    }
}
