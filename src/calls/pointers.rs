//! The two pointers that consumers chain on, in place of those of a server with hooks.

use crate::writer::hooks::waitscope_hook;

/// Called with the wait event just before a wrapped call waits. NULL by default.
///
/// To chain, save the old value and call it first from your hook. The hook may run in a critical section or a
/// signal handler: it must not allocate, lock, log or fail.
#[unsafe(no_mangle)]
#[allow(non_upper_case_globals)]
pub static mut waitscope_begin_hook: waitscope_hook = None;

/// Called with the wait event when the wait is over. NULL by default.
///
/// To chain, save the old value and call it last from your hook. The rules of `waitscope_begin_hook` apply.
#[unsafe(no_mangle)]
#[allow(non_upper_case_globals)]
pub static mut waitscope_end_hook: waitscope_hook = None;
