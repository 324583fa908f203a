//! The quick, seeded form of the segment's fuzzer.

use super::allocation::peak_of;
use super::sample::sample;
use super::vandal::{EDIT, Vandal};
use super::*;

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
