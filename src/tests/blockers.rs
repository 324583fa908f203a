//! What the blocker log keeps of queues of any shape, and one request as one wait.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::*;
use crate::format::plain::Label;
use crate::format::record::Subject;
use crate::history::write::follower::Follower;
use crate::history::{Store, Window};
use crate::model::BlockerEntry;
use crate::monitor::Monitor;
use crate::monitor::blockers::host::*;
use crate::units::Timestamp;

/// One exclusive lock: a holder, and a queue. `None` stands for a lock that cannot be copied just now.
#[derive(Clone, Default)]
struct OneLock {
    shared: Arc<Mutex<Option<Vec<waitscope_lock_member>>>>,
    copy: Vec<waitscope_lock_member>,
    description: Arc<Mutex<Description>>,
}

impl OneLock {
    fn set(&self, holder: u32, queue: impl IntoIterator<Item = u32>) {
        let waiter = |pid| waitscope_lock_member {
            pid,
            wanted_mode: 1,
            conflicting_modes: 2,
            is_waiting: true,
            ..Default::default()
        };
        let holder = waitscope_lock_member { pid: holder, xid: holder, held_modes: 2, ..Default::default() };
        *self.shared.lock().unwrap() =
            Some([holder].into_iter().chain(queue.into_iter().map(waiter)).collect());
    }
}

impl LockManager for OneLock {
    fn copy_lock(&mut self, _: u32) -> Lookup<'_> {
        let Some(members) = self.shared.lock().unwrap().clone() else { return Lookup::Busy };
        self.copy = members;
        Lookup::Copied(LockCopy { subject: Subject::default(), members: &self.copy })
    }

    fn describe(&mut self, _: &Process) -> Description {
        *self.description.lock().unwrap()
    }
}

/// So many sessions in a lock wait, whose pids count from 1.
struct Queue {
    monitor: Monitor,
    lock: OneLock,
    writers: Vec<Box<Writer>>,
    host: Host,
}

impl Queue {
    fn new(length: u32) -> Self {
        let host = Host::new(Config { max_bytes: Some(256 << 20), ..small() });
        let open = |pid: u32| {
            let mut writer = host.open(Level::Stats);
            writer.claim().slot.pid.set(pid.into());
            writer.begin(LOCK);
            writer
        };
        let (mut monitor, lock) = (Monitor::open(host.segment.clone()).unwrap(), OneLock::default());
        monitor.watcher.lock_manager = Some(Box::new(lock.clone()));
        Self { monitor, lock, writers: (1..=length).map(open).collect(), host }
    }

    fn look(&mut self) -> Vec<BlockerEntry> {
        self.monitor.watcher.look(Some(Nanos(0)));
        self.host.reader.blocker_entries().unwrap()
    }

    fn wait_anew(&mut self) {
        self.writers.iter_mut().for_each(|writer| (writer.end(), writer.begin(LOCK)).1);
    }
}

fn ongoing_waiters(entries: &[BlockerEntry]) -> u64 {
    let ongoing = entries.iter().filter(|entry| entry.edge.ongoing);
    BTreeMap::from_iter(ongoing.map(|entry| ((entry.edge.pid, entry.is_rest), entry.waiters))).values().sum()
}

#[test]
fn a_queue_of_any_length_takes_one_lookup_and_a_few_entries_that_count_it_whole() {
    for length in [1, 8, 9, 300] {
        let mut queue = Queue::new(length);
        queue.lock.set(1000, 1..=length);
        let entries = queue.look();
        assert_eq!(
            (ongoing_waiters(&entries), queue.host.counter(Counter::BlockerLookups)),
            (length.into(), 1)
        );
        assert!(entries.len() <= 37, "{}", entries.len());
        assert_eq!(queue.host.reader.blockers().unwrap().len(), entries.len() - usize::from(length > 8));
        let queued = queue.host.reader.queued_sessions().unwrap();
        assert_eq!(queued.iter().filter(|session| session.root_pid == Some(1000)).count(), length as usize);
    }
}

#[test]
fn holders_that_take_turns_share_one_allowance_and_one_that_stays_is_still_named() {
    let mut queue = Queue::new(20);
    let started = std::time::Instant::now();
    for holder in 1000..1200 {
        queue.wait_anew();
        queue.lock.set(holder, 1..=20);
        assert_eq!(ongoing_waiters(&queue.look()), 20);
    }
    // A holder that seemed to stay, because this thread was held up, has earned more.
    let allowances = 1 + started.elapsed().as_millis() as usize / 500;
    assert!(queue.look().len() <= 80 * allowances, "{}", queue.look().len());

    queue.wait_anew();
    queue.lock.set(7000, 1..=20);
    let names_it = |entry: &BlockerEntry| entry.edge.ongoing && entry.edge.blocker_pid == Some(7000);
    while queue.look().iter().filter(|entry| names_it(entry)).map(|entry| entry.waiters).sum::<u64>() != 20 {
        assert!(started.elapsed().as_secs() < 60);
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
}

#[test]
fn a_transaction_that_keeps_coming_back_among_others_is_named() {
    let mut queue = Queue::new(20);
    let started = std::time::Instant::now();
    for turn in 0.. {
        queue.wait_anew();
        queue.lock.set(if turn >= 100 && turn % 2 == 0 { 999 } else { 1000 + turn }, 1..=20);
        if queue.look().iter().any(|entry| entry.edge.blocker_pid == Some(999)) {
            break;
        }
        assert!(started.elapsed().as_secs() < 20);
    }
}

#[test]
fn a_waiter_with_no_slot_whose_start_is_not_yet_known_has_just_begun() {
    let mut queue = Queue::new(1);
    let started = std::time::Instant::now();
    queue.lock.set(1000, [500, 1]);
    let entries = queue.look();
    let stranger = entries.iter().find(|entry| entry.edge.pid == 500).unwrap();
    assert!(u128::from(stranger.edge.duration.0) <= started.elapsed().as_nanos());
}

#[test]
fn a_blocker_that_cannot_be_read_for_a_moment_keeps_its_description() {
    let mut queue = Queue::new(1);
    queue.lock.set(1000, [1]);
    let doing = |state| Description { state: Label::new(state), ..Description::default() };
    for (said, shown) in [("active", "active"), ("", "active"), ("idle", "idle")] {
        *queue.lock.description.lock().unwrap() = doing(said.as_bytes());
        assert_eq!(queue.look()[0].edge.blocker_state, Some(shown.into()));
    }
}

#[test]
fn an_entry_stops_growing_while_its_waiter_is_awake() {
    let mut queue = Queue::new(1);
    queue.lock.set(1000, [1]);
    queue.look();
    queue.writers[0].announce_pause();
    queue.writers[0].end();
    assert_eq!(queue.look()[0].edge.duration, queue.look()[0].edge.duration);
}

#[test]
fn victims_that_keep_trying_cost_a_bounded_share_and_their_root_stays_named() {
    let mut queue = Queue::new(20);
    queue.lock.set(1000, 1..=20);
    for _ in 0..200 {
        queue.wait_anew();
        let entries = queue.look();
        assert!(
            entries.iter().filter(|entry| entry.edge.ongoing).all(|entry| entry.edge.blocker_pid.is_some())
        );
        assert_eq!(ongoing_waiters(&entries), 20);
    }
    assert!(queue.look().len() <= 160, "{}", queue.look().len());
}

#[test]
fn a_lookup_that_cannot_be_made_is_counted_once_a_round_and_tried_again() {
    let mut queue = Queue::new(5);
    assert_eq!((queue.look().len(), queue.look().len()), (0, 0));
    assert_eq!(queue.host.reader.full_info().unwrap().blocker_lookups_failed, 2);
    queue.lock.set(1000, 1..=5);
    assert_eq!(ongoing_waiters(&queue.look()), 5);
}

#[test]
fn a_new_monitor_takes_over_the_open_entries_and_switching_off_closes_them() {
    let mut queue = Queue::new(3);
    queue.lock.set(1000, 1..=3);
    assert_eq!(queue.look().len(), 6);
    queue.monitor.watcher = crate::monitor::blockers::Watcher::new(queue.host.segment.clone());
    queue.monitor.watcher.lock_manager = Some(Box::new(queue.lock.clone()));
    let entries = queue.look();
    assert_eq!((entries.len(), ongoing_waiters(&entries)), (6, 3));
    queue.monitor.watcher.look(None);
    assert_eq!(ongoing_waiters(&queue.host.reader.blocker_entries().unwrap()), 0);
}

#[test]
fn blockers_are_the_conflicting_holders_and_waiters_ahead_of_other_groups() {
    let mut random = fastrand::Rng::with_seed(13);
    for _ in 0..500 {
        let member = |pid| {
            let wanted_mode = if random.bool() { 0 } else { random.u8(1..4) };
            let (held_modes, conflicting_modes) = (random.u32(..16), random.u32(..16));
            let leader_pid = if random.u8(..4) == 0 { random.u32(1..4) } else { 0 };
            waitscope_lock_member {
                pid,
                leader_pid,
                wanted_mode,
                held_modes,
                conflicting_modes,
                ..Default::default()
            }
        };
        let members: Vec<_> = (1..30).map(member).collect();
        let group = |it: &waitscope_lock_member| if it.leader_pid == 0 { it.pid } else { it.leader_pid };
        for (waiter, found) in (LockCopy { subject: Subject::default(), members: &members }).queue() {
            let blocks = |other: &&waitscope_lock_member| match other.wanted_mode {
                _ if group(other) == group(waiter) => false,
                0 => other.held_modes & waiter.conflicting_modes != 0,
                mode => other.pid < waiter.pid && 1 << mode & waiter.conflicting_modes != 0,
            };
            let all = std::collections::BTreeSet::from_iter(members.iter().filter(blocks).map(group));
            assert_eq!((found.first.len(), found.first.len() + found.more), (all.len().min(8), all.len()));
            assert!(found.first.iter().all(|process| all.contains(&process.pid)));
        }
    }
}

static PENDING: AtomicU64 = AtomicU64::new(0);

extern "C" fn pending() -> u64 {
    PENDING.load(Relaxed)
}

unsafe extern "C" fn describe_request(event: u32, context: *mut waitscope_wait_context, _: *mut c_void) {
    // SAFETY: the writer lends a live context.
    let context = unsafe { &mut *context };
    if WaitEvent(event) == LOCK {
        (context.subject_type, context.episode) = (1, pending());
        context.pending_episode = Some(pending);
    }
}

#[test]
fn all_until_a_request_is_answered_is_one_wait() {
    let host = Host::new(small());
    let mut writer = host.open(Level::Trace);
    // SAFETY: the callback ignores its argument.
    writer.set_context(unsafe {
        ContextSource::new(Some(describe_request), std::ptr::null_mut(), u64::MAX, false)
    });
    for request in 1..=2 {
        PENDING.store(request, Relaxed);
        [LOCK, READ, LOCK]
            .into_iter()
            .for_each(|event| wait_at_least(&mut writer, event, Nanos::from_millis(2)));
        let session = host.reader.session(writer.claim().id).unwrap();
        assert!(session.wait.is_some_and(|wait| event_of(&wait.event) == LOCK && wait.age.millis() > 5.9));
        assert_eq!(calls(&session.waits).values().sum::<u64>(), request - 1);
        writer.begin(LOCK);
        PENDING.store(0, Relaxed);
        writer.end();
        assert_eq!(calls(&host.waits(&writer)), [(LOCK, request)].into());
    }
    // One that is answered while the process is awake ends where it last slept.
    PENDING.store(3, Relaxed);
    wait(&mut writer, LOCK);
    PENDING.store(0, Relaxed);
    wait(&mut writer, READ);
    assert_eq!(calls(&host.waits(&writer)), [(LOCK, 3), (READ, 1)].into());
    assert_eq!(host.trace(writer.claim().id).iter().filter(|entry| entry.detail.is_some()).count(), 3);
    assert_eq!(host.counter(Counter::UnendedWaits), 0);
}

#[test]
fn an_entry_is_saved_again_until_it_has_ended_and_is_read_once_as_it_last_was() {
    let mut queue = Queue::new(3);
    let (mut follower, mut saved) = (Follower::new(queue.host.segment.clone()), Vec::new());
    let mut save = || {
        let blocks = follower.take_incidents(Timestamp::now()).unwrap();
        saved.extend(blocks.iter().flat_map(|block| &block.bytes));
        !blocks.is_empty()
    };
    queue.lock.set(1000, 1..=3);
    queue.look();
    assert!(save() && save());
    queue.writers.iter_mut().for_each(|writer| writer.end());
    let mut ended = queue.look();
    assert!(save() && !save());

    let mut read = Store::from_bytes(saved).unwrap().blockers(Window::ALL.into()).unwrap().entries;
    for entries in [&mut read, &mut ended] {
        entries.sort_by_key(|entry| (entry.edge.pid, entry.edge.blocker_pid));
    }
    assert!(ended.len() >= 3);
    assert_eq!(read, ended);
}
