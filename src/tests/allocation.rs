//! The hooks allocate nothing, on any of their paths.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use super::*;
use crate::format::stats::{CELLS, OPEN_CELLS};

thread_local! {
    static CALLS: Cell<usize> = const { Cell::new(0) };
    /// The bytes that this thread holds, and the most that it has.
    static HELD: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

fn count(bytes: isize) {
    CALLS.set(CALLS.get() + 1);
    let (held, most) = HELD.get();
    HELD.set((held + bytes, most.max(held + bytes)));
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call is passed on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(memory, layout) }
    }
}

/// How often `work` allocates or frees on this thread.
fn allocated_by(work: impl FnOnce()) -> usize {
    let before = CALLS.get();
    work();
    CALLS.get() - before
}

/// The most bytes that `work` holds at once.
pub fn peak_of(work: impl FnOnce()) -> usize {
    HELD.set((0, 0));
    work();
    HELD.get().1 as usize
}

fn in_hooks(writer: &mut Writer, events: impl IntoIterator<Item = WaitEvent>) {
    assert_eq!(allocated_by(|| events.into_iter().for_each(|event| wait(writer, event))), 0);
}

fn more_events_than_cells() -> impl Iterator<Item = WaitEvent> {
    (0..2 * CELLS as u32).map(|number| WaitEvent(0x0100_0000 + number))
}

fn with_each_writer(test: impl Fn(&Host, &mut Writer)) {
    for (level, monotonic_clock) in [(Level::Stats, false), (Level::Trace, false), (Level::Trace, true)] {
        let host = Host::new(Config { monotonic_clock, ..small() });
        test(&host, &mut host.open(level));
    }
}

#[test]
fn an_allocation_is_noticed() {
    let work = || drop(std::hint::black_box(Box::new(0u64)));
    assert_eq!((allocated_by(work), peak_of(work)), (2, 8));
}

#[test]
fn first_events_overflow_and_wraps_allocate_nothing() {
    with_each_writer(|host, writer| {
        start(writer, 1);
        in_hooks(writer, std::iter::repeat_n(READ, 2 * PLACES as usize).chain(more_events_than_cells()));
        let overflow = host.waits(writer).into_iter().find(|waits| waits.event == EventName::overflow());
        assert_eq!(host.counter(Counter::OverflowWaits), overflow.unwrap().stats.calls());
        assert!(host.counter(Counter::OverflowWaits) >= CELLS as u64 + 3);
        assert_eq!(host.counter(Counter::RingWraps) != 0, writer.level() == Level::Trace);
    });
}

#[test]
fn applying_resets_allocates_nothing() {
    with_each_writer(|host, writer| {
        in_hooks(writer, [READ, WRITE]);
        host.lock().reset(writer.claim().id).unwrap();
        in_hooks(writer, [READ, READ]);
        host.lock().reset_all();
        in_hooks(writer, [WRITE, WRITE]);
        assert_eq!(calls(&host.totals()), [(WRITE, 2)].into());
    });
}

#[test]
fn subjects_pauses_and_unpaired_hooks_allocate_nothing() {
    with_each_writer(|host, writer| {
        let allocated = allocated_by(|| {
            writer.end();
            writer.begin(READ);
            writer.begin(LOCK);
            writer.announce_pause();
            writer.end();
            writer.announce_resume();
            wait(writer, LOCK);
            writer.begin(LOCK);
        });
        assert_eq!((allocated, host.counter(Counter::UnendedWaits)), (0, 1));
        let session = host.reader.session(writer.claim().id).unwrap();
        assert_eq!(calls(&session.waits), [(LOCK, 1), (READ, 1)].into());
        assert_eq!(session.wait.unwrap().detail.as_deref(), Some("subject 1 (5, 6, 7, 8)"));
    });
}

#[test]
fn closing_a_slow_execution_from_a_hook_allocates_nothing() {
    with_each_writer(|host, writer| {
        writer.set_slow_threshold(Some(Nanos(1))).unwrap();
        start(writer, 7);
        in_hooks(writer, more_events_than_cells());
        writer.complete(Outcome::Ok);
        in_hooks(writer, [WRITE, CLIENT]);
        let cells = host.waits(writer).iter().filter(|waits| !waits.idle).count();
        assert!(cells > OPEN_CELLS);
        let (ended, slow) = writer.take_slow().unwrap();
        assert_eq!((ended.waits, slow.waits.len()), (2 * CELLS as u64 + 1, cells));
        assert_eq!(slow.text.bytes(), b"query 7");
        assert_eq!(host.reader.queries().unwrap()[0].executions, 1);
    });
}
