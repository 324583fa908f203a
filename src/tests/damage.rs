//! The quick, seeded form of the segment's fuzzer.

use super::allocation::peak_of;
use super::sample::sample;
use super::vandal::{EDIT, Vandal};
use super::*;
use crate::Error;

#[test]
fn a_damaged_segment_gives_rows_or_an_error_in_bounded_memory() {
    let sample = sample();
    // This is how `fuzz/run.sh` gets its seed.
    if let Some(path) = std::env::var_os("WAITSCOPE_SAVE_SAMPLE") {
        std::fs::write(path, &sample).unwrap();
    }
    let most_bytes = 8 * sample.len();
    let vandal = Vandal::new(sample);
    let whole = vandal.read_after(&[]).unwrap();
    assert!(whole > PLACES as usize);
    let (mut refused, mut changed) = (0, 0);
    for seed in 0..600 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut edits = vec![0; EDIT << random.u8(..8)];
        random.fill(&mut edits);
        let peak = peak_of(|| match vandal.read_after(&edits) {
            Ok(rows) => changed += u32::from(rows != whole),
            Err(_) => refused += 1,
        });
        assert!(peak < most_bytes, "seed {seed} took {peak} bytes");
    }
    assert!(refused > 30 && changed > 100, "only {refused} were refused, and {changed} changed");
}

#[test]
fn a_segment_whose_clock_cannot_be_matched_is_refused_as_such() {
    let (clock_is_counter, knows_monotonic_offset, monotonic_offset) = (48, 2840, 2848);
    let an_hour = Nanos::from_millis(3_600_000).0;
    let edits = [(clock_is_counter, 0), (knows_monotonic_offset, 1), (monotonic_offset, an_hour)];
    let refusal = Vandal::new(sample()).read_after(edits.map(overwrite).as_flattened()).unwrap_err();
    assert!(matches!(refusal, Error::OtherClock(_)), "{refusal}");
}

/// The edit that puts a word at an offset.
fn overwrite((offset, word): (u32, u64)) -> [u8; EDIT] {
    let mut edit = [0; EDIT];
    edit[..4].copy_from_slice(&((offset / 8) << 8 | 0xE0).to_le_bytes());
    edit[4..].copy_from_slice(&word.to_le_bytes());
    edit
}
