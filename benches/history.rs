//! The program behind `suite/history.py`. Times are in seconds since 1970.
//!
//! ```text
//! history write DATA_DIRECTORY MEMORY SCALE [START END LENGTH]...
//! history ask DATA_DIRECTORY SINCE UNTIL STEP WHAT
//! ```
//!
//! `write` records each stretch as intervals of that length, and prints the processor's milliseconds for it. It leaves
//! its segment in MEMORY, as a running server would have one. `ask` prints those milliseconds, the peak of private
//! memory in kB, the rows, and the seconds that were watched. WHAT is `queries`, `waits`, or dimensions with commas.

use std::error::Error;
use std::path::Path;

use waitscope::history::synthetic::{Run, Workload};
use waitscope::history::{Answer, Question, Store};
use waitscope::{Nanos, Timestamp};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const SECOND: u64 = 1_000_000_000;

fn at(seconds: u64) -> Timestamp {
    Timestamp(0) + Nanos(seconds * SECOND)
}

fn processor_ms() -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it is given a place for its result.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    time.tv_sec as f64 * 1e3 + time.tv_nsec as f64 / 1e6
}

fn status_kb(name: &str) -> Result<u64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix(name)).ok_or("no such line")?;
    Ok(line.trim_matches(|it: char| !it.is_ascii_digit()).parse()?)
}

fn write(data_directory: &Path, memory: &Path, scale: usize, stretches: &[[u64; 3]]) -> Result<()> {
    let mut workload = Workload::new(1, 50 * scale, 200 * scale, 10 * scale);
    let mut run = Run::start(memory, data_directory, u64::MAX)?;
    for &[start, end, length] in stretches {
        let mut spent = 0.0;
        for start in (start..end).step_by(length as usize) {
            let batch = workload.batch(at(start), Nanos(length * SECOND));
            let before = processor_ms();
            run.record(batch)?;
            spent += processor_ms() - before;
        }
        println!("{spent}");
    }
    Ok(())
}

fn count<R>(mut answer: Answer<R>) -> Result<(usize, f64)> {
    let rows = answer.by_ref().try_fold(0, |rows, row| row.map(|_| rows + 1))?;
    Ok((rows, answer.coverage().period.unwrap_or_default().watched.seconds()))
}

fn ask(data_directory: &Path, [since, until, step]: [u64; 3], what: &str) -> Result<()> {
    let before = processor_ms();
    let store = Store::open_data_directory(data_directory)?;
    let mut question = Question::new((at(since)..at(until)).into());
    question.step = (step != 0).then_some(Nanos(step * SECOND));
    let (rows, watched) = match what {
        "queries" => count(question.queries(&store)?)?,
        "waits" => count(question.waits(&store)?)?,
        dimensions => {
            question.group_by = dimensions.split(',').map(str::parse).collect::<waitscope::Result<_>>()?;
            count(question.load(&store)?)?
        }
    };
    let spent = processor_ms() - before;
    println!("{spent} {} {rows} {watched}", status_kb("VmHWM")? - status_kb("RssShmem")?);
    Ok(())
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["write", data_directory, memory, scale, ref stretches @ ..] => {
            let numbers =
                stretches.iter().map(|it| it.parse()).collect::<std::result::Result<Vec<u64>, _>>()?;
            write(data_directory.as_ref(), memory.as_ref(), scale.parse()?, numbers.as_chunks().0)
        }
        ["ask", data_directory, since, until, step, what] => {
            ask(data_directory.as_ref(), [since.parse()?, until.parse()?, step.parse()?], what)
        }
        _ => Err("run it with `make bench ARGS=history`".into()),
    }
}
