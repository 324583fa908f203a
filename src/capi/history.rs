//! Opening history, and asking it.

use std::ffi::c_char;
use std::sync::Mutex;

use super::boundary::guard;
use super::handles::{self, Handle};
use super::pointers::{self, Output};
use super::question::waitscope_question;
use super::reader::waitscope_reader;
use super::rows::{Rows, waitscope_rows};
use super::status::waitscope_status;
use crate::history::Store;
use crate::rows::registry;

/// The history of one cluster. Each question sees what is there at that moment, and takes no lock. Any thread may
/// use it.
pub struct waitscope_history;

impl Handle for waitscope_history {
    type Object = Store;
}

/// Opens the history in a reader's segment, joined to that on its data directory's disk.
///
/// # Safety
///
/// Pointers are NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_history_open(
    reader: *mut waitscope_reader,
    history: *mut *mut waitscope_history,
) -> waitscope_status {
    guard(|| {
        let reader = handles::get(reader)?;
        crate::headroom::ensure()?;
        // SAFETY: the caller's promise.
        unsafe { Output::new(history) }?.write(handles::open(Store::of(&reader)?)?)
    })
}

/// Opens a data directory's history, whether or not its server runs. With none, the status is
/// `WAITSCOPE_NO_SEGMENT`.
///
/// # Safety
///
/// Pointers are NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_history_open_data_directory(
    data_directory: *const c_char,
    history: *mut *mut waitscope_history,
) -> waitscope_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let (directory, output) = unsafe { (pointers::path(data_directory)?, Output::new(history)?) };
        output.write(handles::open(Store::open_data_directory(directory)?)?)
    })
}

/// Opens a folder of history files, such as a copy from another machine. With none in it, the status is
/// `WAITSCOPE_NO_SEGMENT`.
///
/// # Safety
///
/// Pointers are NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_history_open_folder(
    folder: *const c_char,
    history: *mut *mut waitscope_history,
) -> waitscope_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let (folder, output) = unsafe { (pointers::path(folder)?, Output::new(history)?) };
        output.write(handles::open(Store::open_folder(folder)?)?)
    })
}

/// Closes the history. Rows that were opened through it stay usable.
#[unsafe(no_mangle)]
pub extern "C" fn waitscope_history_close(history: *mut waitscope_history) -> waitscope_status {
    guard(|| handles::close(history))
}

/// Reads a `WAITSCOPE_VIEW_` that is about a window. The rows are worked out as they are read, in bounded memory,
/// and no longer need the question. A filter, a grouping or a step that the view cannot apply is refused.
///
/// # Safety
///
/// Pointers are NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_history_ask(
    history: *mut waitscope_history,
    view: u32,
    question: *mut waitscope_question,
    rows: *mut *mut waitscope_rows,
) -> waitscope_status {
    guard(|| {
        let store = handles::get(history)?;
        // SAFETY: the caller's promise.
        let output = unsafe { Output::new(rows) }?;
        crate::headroom::ensure()?;
        let view = registry::view(view)?;
        handles::with(question, |question| {
            output.write(handles::open(Mutex::new(Rows::new(&view, view.ask(&store, question)?)))?)
        })
    })
}
