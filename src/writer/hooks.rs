//! The hook pair: the process's one hooked writer, and the chain to the consumer before it.

#![allow(non_camel_case_types)]

use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering, compiler_fence};

use super::Writer;
use crate::units::WaitEvent;
use crate::{Error, Result};

/// A begin or end hook. `wait_event_info` has the class in its top byte and the event in its low 16 bits.
pub type waitscope_hook = Option<unsafe extern "C" fn(wait_event_info: u32)>;

/// The writer that the hooks serve, or null. It is null during every longer use of that writer, so a hook in a
/// signal handler does nothing then.
static HOOKED: AtomicPtr<Writer> = AtomicPtr::new(ptr::null_mut());
static INSTALLED_AT: AtomicPtr<waitscope_hook> = AtomicPtr::new(ptr::null_mut());
static PREVIOUS_BEGIN: AtomicPtr<()> = AtomicPtr::new(ptr::null_mut());
static PREVIOUS_END: AtomicPtr<()> = AtomicPtr::new(ptr::null_mut());

/// For a hook, or for work that leaves the writer whole after each of its stores.
#[inline(always)]
pub(crate) fn with_hooked<R>(work: impl FnOnce(&mut Writer) -> R) -> Option<R> {
    // SAFETY: by the contract of `set_writer`.
    unsafe { HOOKED.load(Ordering::Relaxed).as_mut() }.map(work)
}

/// For longer work on the writer that [`with_hooked`] gave: keeps hooks in signal handlers away from it meanwhile.
///
/// # Safety
///
/// It must be that writer.
#[inline(always)]
pub(crate) unsafe fn alone<R>(writer: &mut Writer, work: impl FnOnce(&mut Writer) -> R) -> R {
    // SAFETY: by the contract of `set_writer`, which holds again afterwards.
    unsafe {
        set_writer(ptr::null_mut());
        let result = work(writer);
        set_writer(writer);
        result
    }
}

/// Both together.
#[inline(always)]
pub(crate) fn with_hooked_alone(work: impl FnOnce(&mut Writer)) {
    // SAFETY: it is the hooked writer.
    with_hooked(|writer| unsafe { alone(writer, work) });
}

/// The begin hook, for a host that calls it directly. It does nothing until `waitscope_hooks_set_writer`.
///
/// Like the end hook, it allocates nothing, takes no lock, makes no system call unless the clock does, and keeps
/// `errno`. A second begin before an end closes the first wait, and is counted.
///
/// # Safety
///
/// Only the hooked writer's thread may call the hooks, and not from inside one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_begin(wait_event_info: u32) {
    with_hooked(|writer| writer.begin(WaitEvent(wait_event_info)));
}

/// The end hook. It ends the wait that began last, whatever its argument, and does nothing if there is none.
///
/// # Safety
///
/// As for `waitscope_begin`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_end(wait_event_info: u32) {
    let _ = wait_event_info;
    with_hooked(Writer::end);
}

fn previous(hook: &AtomicPtr<()>) -> waitscope_hook {
    // SAFETY: `install` stored a hook or null there.
    unsafe { std::mem::transmute(hook.load(Ordering::Relaxed)) }
}

unsafe extern "C" fn chained_begin(wait_event_info: u32) {
    // SAFETY: this is called as a hook, so the hooks' contract holds.
    unsafe {
        if let Some(previous) = previous(&PREVIOUS_BEGIN) {
            previous(wait_event_info);
        }
        waitscope_begin(wait_event_info);
    }
}

unsafe extern "C" fn chained_end(wait_event_info: u32) {
    // SAFETY: as above.
    unsafe {
        waitscope_end(wait_event_info);
        if let Some(previous) = previous(&PREVIOUS_END) {
            previous(wait_event_info);
        }
    }
}

/// Whether a host's pointers hold this pair, with no other consumer before or after it.
#[inline(always)]
pub(crate) fn is_own_pair(begin: waitscope_hook, end: waitscope_hook) -> bool {
    let is = |hook: waitscope_hook, own: unsafe extern "C" fn(u32)| {
        hook.is_some_and(|hook| ptr::fn_addr_eq(hook, own))
    };
    is(begin, waitscope_begin) && is(end, waitscope_end)
}

/// Puts the pair into the host's pointers, in front of what they hold.
pub(crate) fn install(begin: &mut waitscope_hook, end: &mut waitscope_hook) -> Result<()> {
    match INSTALLED_AT.compare_exchange(ptr::null_mut(), begin, Ordering::Relaxed, Ordering::Relaxed) {
        Ok(_) => {}
        Err(earlier) if ptr::eq(earlier, begin) => return Ok(()),
        Err(_) => return Err(Error::InvalidArgument("the hooks are already installed in other pointers")),
    }
    let address = |hook: waitscope_hook| hook.map_or(ptr::null_mut(), |hook| hook as *mut ());
    PREVIOUS_BEGIN.store(address(*begin), Ordering::Relaxed);
    PREVIOUS_END.store(address(*end), Ordering::Relaxed);
    *begin = Some(if begin.is_some() { chained_begin } else { waitscope_begin });
    *end = Some(if end.is_some() { chained_end } else { waitscope_end });
    Ok(())
}

/// Points the hooks at a writer, or at none.
///
/// # Safety
///
/// Until the next call the writer must stay alive, and be used by nothing but the hooks.
#[inline(always)]
pub(crate) unsafe fn set_writer(writer: *mut Writer) {
    compiler_fence(Ordering::SeqCst);
    HOOKED.store(writer, Ordering::Relaxed);
    compiler_fence(Ordering::SeqCst);
}

/// Says that the end about to be fired is only a pause.
#[inline]
pub(crate) fn announce_pause() {
    with_hooked(Writer::announce_pause);
}

/// Says that the begin about to be fired continues the paused wait.
#[inline]
pub(crate) fn announce_resume() {
    with_hooked(Writer::announce_resume);
}
