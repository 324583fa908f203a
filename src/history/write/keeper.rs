//! The thread that saves history. It alone waits for the disk, takes no signal, and calls nothing of the host's.

use std::io;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use super::limits::Limits;
use super::saver::Saver;
use crate::history::log;
use crate::history::model::HOUR;
use crate::model::LaterCounter;
use crate::reader::warnings::{MONITOR_SILENCE, is_disk_stalled};
use crate::segment::Segment;
use crate::units::{Nanos, Timestamp};

/// How long closing waits for the last minute to be written.
const CLOSING_PATIENCE: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_secs(5);
const TIDY_EVERY: Duration = Duration::from_secs(60);
/// A wall clock that has leapt forward by as much is not believed for as long, lest a mistake expire everything.
const LEAP: Nanos = Nanos(HOUR as u64);

enum Message {
    /// The log has grown.
    Look,
    Limits(Limits),
}

/// The monitor's end of the thread. Dropping it saves the rest.
pub struct Keeper {
    segment: Arc<Segment>,
    pub directory: PathBuf,
    log_end: u64,
    /// The thread ends when the first is closed, and closes the second when it has.
    messages: Option<Sender<Message>>,
    ended: Receiver<()>,
}

impl Keeper {
    /// If there can be no thread, the segment's warnings say so.
    pub fn start(segment: Arc<Segment>, directory: PathBuf, limits: Limits) -> Option<Self> {
        let ((messages, inbox), (ending, ended)) = (channel(), channel());
        // A thread that died may have left it set.
        segment.header().saving.0.busy_since.set(0);
        let thread = Thread::new(segment.clone(), directory.clone(), limits);
        let spawned = without_signals(|| {
            std::thread::Builder::new().name("history".into()).spawn(move || {
                let _ending = ending;
                thread.run(inbox)
            })
        });
        if let Err(error) = &spawned {
            note_outcome(&segment, Some(error));
        }
        spawned.ok().map(|_| Self { segment, directory, log_end: 0, messages: Some(messages), ended })
    }

    fn send(&self, message: Message) {
        self.messages.as_ref().map(|messages| messages.send(message));
    }

    pub fn set_limits(&self, limits: Limits) {
        self.send(Message::Limits(limits));
    }

    pub fn tick(&mut self) {
        let end = log::end(&self.segment);
        if std::mem::replace(&mut self.log_end, end) != end && !is_disk_stalled(&self.segment) {
            self.send(Message::Look);
        }
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.messages = None;
        if !is_disk_stalled(&self.segment) {
            let _ = self.ended.recv_timeout(CLOSING_PATIENCE);
        }
    }
}

/// A new thread inherits the mask, so that the host's handlers never run on it.
fn without_signals<T>(spawn: impl FnOnce() -> T) -> T {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let spawned = spawn();
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut());
        spawned
    }
}

/// Failures that follow one another count once.
fn note_outcome(segment: &Segment, failure: Option<&io::Error>) {
    let noted = &segment.header().saving.0.failure;
    if failure.is_some() || noted.get() != 0 {
        segment.later_counter(LaterCounter::DiskOutages).add((noted.get() == 0).into());
    }
    noted.set(failure.map_or(0, |error| error.raw_os_error().unwrap_or(libc::EIO) as u64));
}

struct Thread {
    segment: Arc<Segment>,
    directory: PathBuf,
    limits: Limits,
    /// Dropped after a failure, with all that it had read.
    saver: Option<Saver>,
    failed_at: Option<Instant>,
    tidied_at: Option<Instant>,
    /// It starts from the files, so a clock that is far ahead of them from the first has leapt too.
    clock: Option<Clock>,
}

impl Thread {
    fn new(segment: Arc<Segment>, directory: PathBuf, limits: Limits) -> Self {
        Self { segment, directory, limits, saver: None, failed_at: None, tidied_at: None, clock: None }
    }

    fn run(mut self, inbox: Receiver<Message>) {
        let mut has_more = true;
        loop {
            match inbox.recv_timeout(if has_more { Duration::ZERO } else { RETRY_AFTER }) {
                Ok(Message::Limits(limits)) => {
                    (self.limits, self.failed_at, self.tidied_at) = (limits, None, None)
                }
                Ok(Message::Look) | Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            has_more = self.failed_at.is_none_or(|at| at.elapsed() >= RETRY_AFTER) && self.attempt(false);
        }
        while self.attempt(true) {}
    }

    /// Takes a step, tells the segment how that went, and says whether there may be more to do.
    fn attempt(&mut self, is_closing: bool) -> bool {
        let segment = self.segment.clone();
        let (busy_since, start) = (&segment.header().saving.0.busy_since, segment.clock.now());
        busy_since.set(start.0);
        let outcome = catch_unwind(AssertUnwindSafe(|| self.step(is_closing)));
        let outcome = outcome.unwrap_or_else(|_| Err(io::ErrorKind::Other.into()));
        if segment.clock.scale.between(start, segment.clock.now()) > MONITOR_SILENCE {
            segment.later_counter(LaterCounter::DiskOutages).add_since(1, Some(start));
        }
        busy_since.set(0);
        note_outcome(&segment, outcome.as_ref().err().filter(|_| self.limits.retention.0 != 0));
        self.failed_at = outcome.is_err().then(Instant::now);
        outcome.unwrap_or(false)
    }

    fn step(&mut self, is_closing: bool) -> io::Result<bool> {
        let mut saver = match self.saver.take() {
            Some(saver) => saver,
            None => Saver::open(self.segment.clone(), &self.directory)?,
        };
        let (wall, steady) = (Timestamp::now(), Instant::now());
        let clock = match &mut self.clock {
            Some(clock) => clock,
            none => none.insert(Clock::new(saver.last_period_end(wall)?.unwrap_or(wall), steady)),
        };
        let now = if clock.believes(wall, steady) { wall } else { Timestamp(0) };
        // Tidying comes first, since on a full disk it is what may let the rest succeed.
        let is_due = !is_closing && self.tidied_at.is_none_or(|at| at.elapsed() >= TIDY_EVERY);
        let tidied = if is_due { saver.tidy(&self.limits, now) } else { Ok(false) };
        if is_due && matches!(tidied, Ok(false)) {
            self.tidied_at = Some(Instant::now());
        }
        saver.may_wait = !is_closing;
        let has_saved = saver.save_minute(&self.limits, now)?;
        self.saver = Some(saver);
        Ok(tidied? || has_saved)
    }
}

/// Watches the wall clock for leaps.
pub struct Clock {
    last: (Timestamp, Instant),
    leapt_at: Option<Instant>,
}

impl Clock {
    pub fn new(wall: Timestamp, steady: Instant) -> Self {
        Self { last: (wall, steady), leapt_at: None }
    }

    pub fn believes(&mut self, wall: Timestamp, steady: Instant) -> bool {
        let since = |earlier: Instant| Nanos(steady.duration_since(earlier).as_nanos() as u64);
        let (wall_before, steady_before) = std::mem::replace(&mut self.last, (wall, steady));
        if wall.since(wall_before) > since(steady_before) + LEAP {
            self.leapt_at = Some(steady);
        }
        self.leapt_at.is_none_or(|at| since(at) > LEAP)
    }
}
