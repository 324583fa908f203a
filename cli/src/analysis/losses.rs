//! What each counter of loss means, and what to do about it.

use waitscope::model::{Counter, Info};

/// Each kind of loss that has happened, with its count and its meaning.
pub fn losses(info: &Info) -> impl Iterator<Item = (Counter, u64, &'static str)> {
    let happened = Counter::ALL.iter().filter(|counter| counter.is_loss() && info.counter(**counter) > 0);
    happened.map(|&counter| (counter, info.counter(counter), meaning(counter)))
}

fn meaning(counter: Counter) -> &'static str {
    match counter {
        Counter::SessionsRefused => "Processes could not collect. Raise waitscope.max_memory.",
        Counter::RingsRefused => "Sessions got statistics but no trace. Raise waitscope.max_memory.",
        Counter::OrphansReused => "Traces of ended sessions made room for new ones. Their totals are kept.",
        Counter::NoSpace => "The segment could not grow. Free some space in waitscope.directory.",
        Counter::LockTimeouts => "The segment's lock was not free in time. Look for a stopped process.",
        Counter::OverflowWaits | Counter::OverflowTotals => {
            "Waits are counted in the Overflow row, not by name."
        }
        Counter::UnendedWaits => "Waits had no end, and were closed by the next one.",
        Counter::RingWraps => {
            "Traces lack their oldest records. Raise waitscope.ring_size to see further back."
        }
        Counter::QueriesFolded => "Rare queries are counted in <other>. Raise waitscope.max_queries.",
        Counter::NamesDropped => "There was no room for some names.",
        Counter::HistoryGaps => "The history leaves out intervals, as after a reset or a crash.",
        Counter::BlockersDropped => "The log of blockers lacks some entries.",
        _ => "",
    }
}
