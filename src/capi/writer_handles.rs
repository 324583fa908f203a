//! Handles for writers. Only its own thread gets past a writer's check, so using one takes no lock and no atomic
//! exchange. A forked child's table is emptied, so it cannot reach its parent's slots.

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, Ordering::*, compiler_fence};

use crossbeam_utils::CachePadded;

use super::handles::{PLACES, new_token};
use super::status::CResult;
use super::status::waitscope_status::{self, *};
use crate::model::Level;
use crate::segment::{Claim, SLEEP_LISTENER, Segment, Sleep};
use crate::sync::this_thread;
use crate::units::SessionId;
use crate::writer::{Writer, hooks};

/// A live session. It belongs to the thread that opened it: in any other, or in a forked child, it is invalid.
/// If that thread ends without closing it, the session has died.
pub struct waitscope_writer;

pub(super) struct Entry {
    /// The handle, or 0.
    token: AtomicUsize,
    /// The owner, or 0 while the place is free.
    thread: AtomicUsize,
    writer: AtomicPtr<Writer>,
    /// What is needed of the writer while a hook may be using it.
    segment: AtomicPtr<Segment>,
    slot: AtomicUsize,
    session: AtomicU64,
    is_busy: AtomicBool,
    is_hooked: AtomicBool,
}

/// Each thread writes its own entry at every call.
#[unsafe(link_section = ".bss.writers")]
static TABLE: [CachePadded<Entry>; PLACES] = [const {
    CachePadded::new(Entry {
        token: AtomicUsize::new(0),
        thread: AtomicUsize::new(0),
        writer: AtomicPtr::new(ptr::null_mut()),
        segment: AtomicPtr::new(ptr::null_mut()),
        slot: AtomicUsize::new(0),
        session: AtomicU64::new(0),
        is_busy: AtomicBool::new(false),
        is_hooked: AtomicBool::new(false),
    })
}; PLACES];
/// No place from this one on has ever been used.
static HIGH_WATER: AtomicUsize = AtomicUsize::new(0);
/// The handle of the writer that the hooks serve, or 0.
static HOOKED: AtomicUsize = AtomicUsize::new(0);

extern "C" fn forget_all_in_child() {
    // SAFETY: null is always allowed.
    unsafe { hooks::set_writer(ptr::null_mut()) };
    HOOKED.store(0, Relaxed);
    for entry in &TABLE[..HIGH_WATER.load(Relaxed)] {
        entry.token.store(0, Relaxed);
        entry.thread.store(0, Relaxed);
    }
}

/// Frees the places, and the hooks, of a thread that ends with writers open. Their sessions die with it.
extern "C" fn forget_those_of_this_thread(rounds: *mut c_void) {
    // The host may close them in a destructor of its own, which has run by the next round.
    if rounds.addr() > 1 {
        watch_forks_and_this_thread(rounds.addr() - 1);
        return;
    }
    let is_ours = |entry: &&CachePadded<Entry>| entry.thread.load(Relaxed) == this_thread();
    for entry in TABLE[..HIGH_WATER.load(Relaxed)].iter().filter(is_ours) {
        entry.unhook();
        entry.token.store(0, Relaxed);
        // SAFETY: as in `close`. It is not dropped, since the kernel has yet to mark its mutex in the mapping.
        drop(unsafe { Box::from_raw(entry.writer.load(Relaxed).cast::<ManuallyDrop<Writer>>()) });
        entry.thread.store(0, Release);
    }
}

/// The thread's writers are forgotten in that round of its destructors, since a new thread may get its pointer.
/// Says whether that could be arranged.
fn watch_forks_and_this_thread(rounds: usize) -> bool {
    static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();
    // SAFETY: the fork handler only stores to atomics, which a child of a threaded program may do. The key is
    // used only if it was made, and the library is never unloaded.
    unsafe {
        let key = KEY.get_or_init(|| {
            libc::pthread_atfork(None, None, Some(forget_all_in_child));
            let mut key = 0;
            (libc::pthread_key_create(&mut key, Some(forget_those_of_this_thread)) == 0).then_some(key)
        });
        key.is_some_and(|key| libc::pthread_setspecific(key, ptr::without_provenance(rounds)) == 0)
    }
}

pub(super) fn open(writer: Box<Writer>) -> CResult<*mut waitscope_writer> {
    if !watch_forks_and_this_thread(2) {
        return Err(WAITSCOPE_OUT_OF_MEMORY.into());
    }
    let is_won = |entry: &CachePadded<Entry>| {
        entry.thread.compare_exchange(0, this_thread(), Acquire, Relaxed).is_ok()
    };
    let place = TABLE.iter().position(is_won).ok_or(WAITSCOPE_OUT_OF_MEMORY)?;
    HIGH_WATER.fetch_max(place + 1, Relaxed);
    let (entry, claim, token) = (&TABLE[place], writer.claim(), new_token(place));
    entry.segment.store(ptr::from_ref(writer.segment()).cast_mut(), Relaxed);
    entry.slot.store(claim.index, Relaxed);
    entry.session.store(claim.id.0, Relaxed);
    entry.is_busy.store(false, Relaxed);
    entry.is_hooked.store(false, Relaxed);
    entry.writer.store(Box::into_raw(writer), Relaxed);
    entry.token.store(token, Release);
    Ok(ptr::without_provenance_mut(token))
}

/// The entry of a handle that is this thread's.
#[inline(always)]
pub(super) fn entry(handle: *const waitscope_writer) -> Result<&'static Entry, waitscope_status> {
    let entry = &TABLE[handle.addr() % PLACES];
    let is_ours = !handle.is_null()
        && entry.token.load(Acquire) == handle.addr()
        && entry.thread.load(Relaxed) == this_thread();
    if is_ours { Ok(entry) } else { Err(WAITSCOPE_INVALID_HANDLE) }
}

/// Works on a writer, while the hooks and signal handlers are kept away from it.
#[inline(always)]
pub(super) fn with(
    handle: *const waitscope_writer,
    work: impl FnOnce(&mut Writer) -> waitscope_status,
) -> waitscope_status {
    let entry = match entry(handle) {
        Ok(entry) if entry.is_busy.load(Relaxed) => return WAITSCOPE_BUSY,
        Ok(entry) => entry,
        Err(status) => return status,
    };
    let writer = entry.writer.load(Relaxed);
    entry.is_busy.store(true, Relaxed);
    entry.point_hooks_at(ptr::null_mut());
    compiler_fence(SeqCst);
    // SAFETY: it is this thread's, and neither in use further up the stack nor reachable by the hooks.
    let (status, level) = unsafe { (work(&mut *writer), (*writer).level()) };
    compiler_fence(SeqCst);
    if level != Level::Off {
        entry.point_hooks_at(writer);
    }
    entry.is_busy.store(false, Relaxed);
    status
}

impl Entry {
    #[inline(always)]
    fn point_hooks_at(&self, writer: *mut Writer) {
        if self.is_hooked.load(Relaxed) {
            // SAFETY: `with` and `unhook` point them away again before any other use of the writer.
            unsafe { hooks::set_writer(writer) };
        }
    }

    #[inline(always)]
    pub fn session(&self) -> SessionId {
        SessionId(self.session.load(Relaxed))
    }

    pub fn writer(&self) -> *const Writer {
        self.writer.load(Relaxed)
    }

    pub fn claim(&self) -> Option<(&Segment, Claim<'_>)> {
        // SAFETY: the writer is open, and keeps the mapping.
        let segment = unsafe { &*self.segment.load(Relaxed) };
        Some((segment, segment.session_at(self.slot.load(Relaxed))?))
    }

    fn unhook(&self) {
        self.point_hooks_at(ptr::null_mut());
        if self.is_hooked.swap(false, Relaxed) {
            HOOKED.store(0, Release);
        }
    }
}

/// A sleep for a segment's lock is a wait of the hooked writer, if that is this thread's.
fn note_sleep(sleep: Sleep) {
    with(ptr::without_provenance(HOOKED.load(Acquire)), |writer| {
        writer.note_sleep(sleep);
        WAITSCOPE_OK
    });
}

/// Makes the hooks serve this writer, in place of another of the same thread.
pub(super) fn hook(handle: *const waitscope_writer) -> CResult {
    let wanted = entry(handle)?;
    if let Ok(hooked) = entry(ptr::without_provenance(HOOKED.load(Acquire))) {
        hooked.unhook();
    }
    HOOKED.compare_exchange(0, handle.addr(), Acquire, Relaxed).map_err(|_| WAITSCOPE_BUSY)?;
    wanted.is_hooked.store(true, Relaxed);
    SLEEP_LISTENER.get_or_init(|| note_sleep);
    match with(handle, |_| WAITSCOPE_OK) {
        WAITSCOPE_OK => Ok(()),
        status => Err(status.into()),
    }
}

pub(super) fn close(handle: *const waitscope_writer) -> CResult {
    let entry = entry(handle)?;
    if entry.is_busy.load(Relaxed) {
        return Err(WAITSCOPE_BUSY.into());
    }
    entry.unhook();
    entry.token.store(0, Relaxed);
    compiler_fence(SeqCst);
    // SAFETY: it came from `Box::into_raw`, and nothing can reach it any more.
    drop(unsafe { Box::from_raw(entry.writer.load(Relaxed)) });
    entry.thread.store(0, Release);
    Ok(())
}
