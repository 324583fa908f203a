//! The saved-file reader. An input is a file, or else lines that each become a block: its kind as a digit, and
//! then a record. Otherwise compression and lengths would keep the fuzzer from the records.

#![no_main]

use waitscope::history::{Question, Window};
use waitscope::model::Executions;
use waitscope::rows::{ClusterWaits, HistoryRow, QueryWaits, Row, SessionWaits};
use waitscope_cli::saved::Saved;

const MAGIC: &[u8] = b"WAITSAVE";
const SESSION: u64 = 3;

fn file_of(lines: &[u8]) -> Vec<u8> {
    let mut file = [MAGIC, &1u32.to_le_bytes()].concat();
    for (kind, record) in lines.split_inclusive(|&byte| byte == b'\n').filter_map(<[u8]>::split_first) {
        let length = record.len() as u16;
        file.extend(u32::from(kind & 15).to_le_bytes());
        file.extend(SESSION.to_le_bytes());
        file.extend([u32::from(length) + 5, length.into()].map(u32::to_le_bytes).as_flattened());
        // DEFLATE's last block, stored as it is.
        file.push(1);
        file.extend([length, !length].map(u16::to_le_bytes).as_flattened());
        file.extend(&record[..length.into()]);
    }
    // A fuzzing build ignores the checksum.
    file.extend([0; 4]);
    file
}

fn show<R: Row>(rows: impl IntoIterator<Item = R>) {
    rows.into_iter().for_each(|row| row.values().for_each(|value| drop(std::hint::black_box(value))));
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let saved = match Saved::decode(&if input.starts_with(MAGIC) { input.to_vec() } else { file_of(input) }) {
        Ok(saved) => saved,
        Err(error) => return assert!(!error.to_string().is_empty()),
    };
    for session in &saved.snapshot.sessions {
        show(SessionWaits::of(session));
        let mut executions = Executions::default();
        for entry in saved.trace(session.id).flatten() {
            show(executions.feed(&entry));
            show([entry]);
        }
    }
    show(saved.snapshot.totals.iter().flat_map(ClusterWaits::of));
    show(saved.queries.iter().flat_map(|totals| QueryWaits::of(&totals.query)));
    show(saved.queries.iter().cloned());
    if let Ok(store) = saved.store() {
        show(Question::new(Window::ALL).cells(&store).into_iter().flatten().flatten().take(1000));
    }
    show(saved.history.iter().flat_map(HistoryRow::of));
    show(saved.blockers);
    show(saved.snapshot.sessions);
    show([saved.snapshot.info]);
});
