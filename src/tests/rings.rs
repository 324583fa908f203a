//! Laps of a ring, and positions that need more than 32 bits.

use super::*;
use crate::format::plain::Plain;
use crate::format::record::{Record, SharedRecord};
use crate::format::ring::{Place, RingWriter};
use crate::format::stamped::Stamped;
use crate::model::TraceKind;
use crate::reader::cursor::Cursor;

fn numbered(position: u64) -> Record {
    Record { first: position, second: position, third: position }
}

/// A record whose writer stops before and after each of its words, to let `meanwhile` run.
struct Held<'a> {
    record: Record,
    meanwhile: &'a dyn Fn(),
}

impl Plain for Held<'_> {
    type Shared = SharedRecord;

    fn load(from: &SharedRecord) -> Self {
        Self { record: Record::load(from), meanwhile: &|| () }
    }

    fn store(&self, to: &SharedRecord) {
        let Record { first, second, third } = self.record;
        for (word, value) in [(&to.first, first), (&to.second, second), (&to.third, third)] {
            (self.meanwhile)();
            word.set(value);
        }
        (self.meanwhile)();
    }
}

/// A session's ring, to be written directly, and a cursor at its start in the reader's mapping.
fn ring_of<'a>(host: &'a Host, writer: &'a Writer) -> (&'a [Place], RingWriter<'a>, Cursor) {
    let claim = writer.claim();
    let places = host.segment.store.ring(claim.slot.ring().unwrap()).unwrap();
    let ring = RingWriter::new(places, &claim.body.head, host.segment.counter(Counter::RingWraps).word());
    (places, ring, Cursor::open(host.reader.0.clone(), claim.id).unwrap())
}

#[test]
fn a_writer_held_in_mid_record_gives_no_record_from_another_lap() {
    let host = Host::new(small());
    let writer = host.open(Level::Trace);
    let (places, mut ring, cursor) = ring_of(&host, &writer);
    let head = 2 * PLACES + 5;
    (0..head).for_each(|position| ring.push(numbered(position)));
    let place = &places[5];

    // Held before its first store: the place is whole, but holds the earlier lap's record.
    assert_eq!((place.read(head - PLACES), place.read(head)), (Some(numbered(head - PLACES)), None));
    let stops = std::cell::Cell::new(0);
    let meanwhile = || {
        assert_eq!((place.read(head - PLACES), place.read(head)), (None, None));
        let run = cursor.clone().read(usize::MAX, u64::MAX, |at, record| assert_eq!(record, numbered(at)));
        assert_eq!(run.unwrap(), head - PLACES + 1..head);
        stops.set(stops.get() + 1);
    };
    // SAFETY: both are a stamp and a shared record, in C's layout.
    let held = unsafe { &*std::ptr::from_ref(place).cast::<Stamped<Held>>() };
    held.write(head, &Held { record: numbered(head), meanwhile: &meanwhile });
    assert_eq!((stops.get(), place.read(head - PLACES), place.read(head)), (4, None, Some(numbered(head))));
}

#[test]
fn a_reader_that_is_lapped_in_mid_run_gives_no_record_from_another_lap() {
    let host = Host::new(small());
    let writer = host.open(Level::Trace);
    let (_, mut ring, mut cursor) = ring_of(&host, &writer);
    let mut push = |records| (0..records).for_each(|_| ring.push(numbered(ring.position())));
    push(PLACES);
    let first = cursor.read(usize::MAX, u64::MAX, |at, record| {
        assert_eq!(record, numbered(at));
        push(if at == 9 { PLACES } else { 0 });
    });
    let second = cursor.read(usize::MAX, u64::MAX, |at, record| assert_eq!(record, numbered(at)));
    assert_eq!((first.unwrap(), second.unwrap()), (0..10, PLACES..2 * PLACES));
}

#[test]
fn positions_run_on_past_32_bits() {
    // A ring whose length does not divide 2^32 would show a position that was cut short.
    let host = Host::new(Config { ring_bytes: 32 * 300, ..small() });
    for first in [(1 << 31) - 400, (1 << 32) - 400] {
        let mut writer = host.open(Level::Stats);
        writer.claim().body.head.set(first);
        writer.set_level(Level::Trace).unwrap();
        let event_at = |position: u64| WaitEvent(READ.0 + (position % 7) as u32);
        (first..first + 500).for_each(|position| wait(&mut writer, event_at(position)));

        let trace = host.trace(writer.claim().id);
        // The last wait is not in the ring yet, and is read besides.
        assert_eq!((trace[0].kind, trace[0].lost_records), (TraceKind::Lost, first + 199));
        let waits = trace[1..].iter().map(|entry| (entry.seq, event_of(entry.event.as_ref().unwrap())));
        assert!(waits.eq((first + 199..first + 500).map(|position| (position, event_at(position)))));
    }
}

#[test]
fn a_reused_ring_shows_none_of_its_last_owners_records() {
    let host = Host::new(small());
    let mut first = host.open(Level::Trace);
    (0..20).for_each(|_| wait(&mut first, READ));
    let ring = first.claim().slot.ring();
    drop(first);
    assert_eq!(host.lock().sweep(), 1);

    let mut second = host.open(Level::Trace);
    assert_eq!((second.claim().slot.ring(), host.trace(second.claim().id)), (ring, vec![]));
    wait(&mut second, WRITE);
    let trace = host.trace(second.claim().id);
    assert_eq!(Vec::from_iter(trace.iter().flat_map(|entry| &entry.event).map(event_of)), [WRITE]);
}
