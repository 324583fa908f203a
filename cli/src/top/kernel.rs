//! How many sessions are on a processor, and how many wait for one.

use anyhow::Result;
use waitscope::Nanos;
use waitscope::history::{Question, Window};

use crate::output::human;
use crate::source::Source;

/// The scheduler's figures come in lumps, so one second alone would flicker.
const LAST: Nanos = Nanos::from_millis(3000);

/// In words, from the last seconds of history. With no figures there, it is only the cores.
pub fn read(source: &Source) -> Result<Option<String>> {
    let full = source.full_info()?;
    let window = Window { since: full.info.at - LAST, until: full.info.at };
    let (rows, _) = Question::new(window).load(&source.store()?)?.read_all()?;
    let load = rows
        .first()
        .and_then(|row| Some([row.on_cpu?, row.run_queue?].map(|it| row.period.active_sessions(it))));
    let cores = || full.cores.map(|cores| human::counted(cores.into(), "core"));
    Ok(load.map(|load| human::kernel_load(load, full.cores)).or_else(cores))
}
