//! The reader of history's blocks. Their checksums are mended first, or they would keep the fuzzer from what is inside.

#![no_main]

use waitscope::Nanos;
use waitscope::history::{Answer, Dimension, Question, Store, Window};

const HEADER_BYTES: usize = 60;
/// An answer streams, so its first rows show all that the rest would.
const ROWS: usize = 5000;

fn mend_checksums(mut bytes: &mut [u8]) {
    while let Some((head, rest)) = bytes.split_first_chunk_mut::<HEADER_BYTES>() {
        let length = u32::from_le_bytes([head[48], head[49], head[50], head[51]]);
        let (payload, rest) = rest.split_at_mut(rest.len().min(length as usize));
        head[52..56].copy_from_slice(&crc32fast::hash(payload).to_le_bytes());
        let checksum = crc32fast::hash(&head[..56]);
        head[56..].copy_from_slice(&checksum.to_le_bytes());
        bytes = rest;
    }
}

fn read<R>(answer: waitscope::Result<Answer<R>>) {
    answer.unwrap().take(ROWS).for_each(|row| drop(std::hint::black_box(row.unwrap())));
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut bytes = input.to_vec();
    mend_checksums(&mut bytes);
    let store = Store::from_bytes(bytes).unwrap();
    let all = store.span().unwrap().map_or(Window::ALL, Window::from);
    let since = all.until.min(all.since + Nanos::from_millis(90_000));
    let mut question = Question::new(Window { since, ..all });
    question.group_by = Dimension::ALL.to_vec();
    for step in [None, Some(Nanos::from_millis(60_000))] {
        question.step = step;
        read(question.load(&store));
    }
    let question = Question::new(all);
    read(question.cells(&store));
    read(question.queries(&store));
    read(question.waits(&store));
    question.save(&store, &|_| true, &mut std::io::sink()).unwrap();
});
