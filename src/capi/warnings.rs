//! What a host does for the warnings, which anyone reads as `WAITSCOPE_VIEW_WARNINGS`.

use std::ffi::c_char;

use super::boundary::guard;
use super::handles;
use super::pointers::write_text;
use super::segment::{Host, waitscope_segment};
use super::status::waitscope_status::{self, WAITSCOPE_END};
use crate::Error;
use crate::reader::warnings::next_to_log;
use crate::segment::counts::Lack;

/// The thread has all that it asked for, or asks no more.
pub const WAITSCOPE_LACKS_NOTHING: u32 = 0;
/// It was refused a writer.
pub const WAITSCOPE_LACKS_SESSION: u32 = 1;
/// It was refused a ring.
pub const WAITSCOPE_LACKS_RING: u32 = 2;

/// Says what the calling thread goes on without after a refusal: a `WAITSCOPE_LACKS_`. Until it says otherwise,
/// which it must before it ends, the warning is ongoing, and its further tries are not counted as refusals.
/// `waitscope_segment_begin_epoch` takes all such threads to have died. Not for a hook.
#[unsafe(no_mangle)]
pub extern "C" fn waitscope_segment_set_lack(segment: *mut waitscope_segment, lack: u32) -> waitscope_status {
    guard(|| {
        handles::get(segment)?.0.set_lack(match lack {
            WAITSCOPE_LACKS_NOTHING => None,
            WAITSCOPE_LACKS_SESSION => Some(Lack::Session),
            WAITSCOPE_LACKS_RING => Some(Lack::Ring),
            _ => return Err(Error::InvalidArgument("the lack is no WAITSCOPE_LACKS_ constant").into()),
        });
        Ok(())
    })
}

/// Copies a warning for the host's log into `text`, as `waitscope_segment_path` does; 1024 bytes hold any. Each kind
/// is given once in the segment's life, and the status is `WAITSCOPE_END` while there is no new one. The host's own
/// reason for not collecting and the notices are left out. One thread at a time may call it.
///
/// # Safety
///
/// Pointers are NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_segment_next_warning(
    segment: *mut waitscope_segment,
    capacity: usize,
    text: *mut c_char,
) -> waitscope_status {
    guard(|| {
        let Host(segment) = &*handles::get(segment)?;
        crate::headroom::ensure_little()?;
        let (logged, warning) = next_to_log(segment).ok_or(WAITSCOPE_END)?;
        // SAFETY: the caller's promise.
        unsafe { write_text(format!("{}: {}", warning.kind, warning.message).as_bytes(), text, capacity) }?;
        segment.header().logged_warnings.set(logged);
        Ok(())
    })
}
