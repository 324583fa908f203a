//! The warnings that are hard to stage on a server.

use super::{Host, READ, small, wait};
use crate::model::{Counter, FullInfo, LaterCounter, Level, Topic, Warning};
use crate::monitor::checks::Checks;
use crate::segment::names::NameKind;
use crate::segment::{Config, PATIENCE};
use crate::units::{Nanos, Ticks, Timestamp, WaitEvent};

fn kinds(warnings: &[Warning]) -> Vec<&str> {
    warnings.iter().map(|warning| &*warning.kind).collect()
}

#[test]
fn a_loss_is_dated_and_bears_only_on_its_own_figures_and_time() {
    let host = Host::new(small());
    let mut writer = host.open(Level::Stats);
    wait(&mut writer, READ);
    assert_eq!(host.reader.warnings().unwrap(), []);

    let slack = Nanos::from_millis(1000);
    let before = Timestamp::now() - slack;
    (0..100).for_each(|event| wait(&mut writer, WaitEvent(0x0A00_0100 + event)));
    let after = Timestamp::now() + slack;
    let warnings = host.reader.warnings().unwrap();
    assert_eq!(
        (kinds(&warnings), warnings[0].count),
        (vec!["overflow_waits"], host.counter(Counter::OverflowWaits))
    );
    let bears = |topic, from, to| warnings[0].bears_on(topic, &(from..=to));
    assert!(bears(Topic::Waits, before, after) && !bears(Topic::Blockers, before, after));
    assert!(!bears(Topic::Waits, before - slack, before) && !bears(Topic::Waits, after, after + slack));
}

#[test]
fn dropped_names_bear_on_all_later_figures() {
    let host = Host::new(small());
    assert!((0..9000).any(|number| host.segment.set_name(NameKind::Event, number, b"name").is_err()));
    let warnings = host.reader.warnings().unwrap();
    assert_eq!(kinds(&warnings), ["names_dropped"]);
    assert!(warnings[0].bears_on(Topic::Waits, &(Timestamp(i64::MAX)..=Timestamp(i64::MAX))));
}

#[test]
fn a_lock_that_is_not_given_up() {
    let host = Host::new(small());
    let _held = host.lock();
    std::thread::scope(|scope| scope.spawn(|| assert!(host.segment.lock(PATIENCE).is_err())).join().unwrap());
    assert_eq!(kinds(&host.reader.warnings().unwrap()), ["lock_timeouts"]);
}

#[test]
fn lookups_are_a_warning_only_when_they_keep_failing() {
    let host = Host::new(Config { monotonic_clock: true, ..small() });
    let (mut checks, mut now) = (Checks::default(), host.segment.clock.now());
    let mut counts_after = |rounds: u64, fails: fn(u64) -> bool| {
        for round in 0..rounds {
            match fails(round) {
                true => host.segment.later_counter(LaterCounter::BlockerLookupsFailed).add(1),
                false => host.segment.counter(Counter::BlockerLookups).add(1),
            }
            now = Ticks(now.0 + Nanos::from_millis(100).0);
            checks.tick(&host.segment, now);
        }
        Vec::from_iter(host.reader.warnings().unwrap().iter().map(|warning| warning.count))
    };
    assert_eq!(counts_after(100, |round| round % 10 < 9), [0u64; 0]);
    assert_eq!(counts_after(100, |round| round != 50), [2]);
}

#[test]
fn totals_that_run_out_of_rows() {
    let host = Host::new(Config { max_bytes: Some(1 << 20), history_seconds: 1, ..small() });
    let mut writer = host.open(Level::Stats);
    (0..80).for_each(|event| wait(&mut writer, WaitEvent(0x0A00_0100 + event)));
    drop(writer);
    assert_eq!(kinds(&host.reader.warnings().unwrap()), ["overflow_totals"]);
}

#[test]
fn counters_alone_give_the_same_kinds_and_a_reason_that_sums_them_up_adds_none() {
    let host = Host::new(Config { max_queries: 10, ..small() });
    Counter::ALL.iter().for_each(|&counter| host.segment.counter(counter).add(1));
    let full = host.reader.full_info().unwrap();
    assert!(full.info.reason.is_some());
    let mut derived = FullInfo::from(full.info).warnings;
    // The segment knows more of this one: that the gap was a short one.
    derived.retain(|warning| &*warning.kind != "history_gaps");
    assert_eq!(kinds(&derived), kinds(&full.warnings));
}

#[test]
fn the_manual_lists_every_kind() {
    let rows = include_str!("../../docs/warnings.md")
        .lines()
        .filter_map(|line| line.strip_prefix("| `")?.split_once("` |"));
    let listed = rows.map(|(kind, _)| kind).filter(|kind| !kind.contains('`'));
    assert_eq!(Vec::from_iter(listed), Vec::from_iter(Warning::kinds()));
}
