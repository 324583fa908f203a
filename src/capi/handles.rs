//! Handles for everything but writers. A handle is no address but a place in a table and a serial number, so
//! one that has been closed, or was never one, is told from a good one without following it.

use std::any::Any;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, RwLock};

use super::status::CResult;
use super::status::waitscope_status::{WAITSCOPE_BUSY, WAITSCOPE_INVALID_HANDLE, WAITSCOPE_OUT_OF_MEMORY};

/// How many handles of each table a process can have open.
pub(super) const PLACES: usize = 4096;

type Entry = Option<(usize, Arc<dyn Any + Send + Sync>)>;

/// The first places, which lie among the library's small variables. Most processes use no other.
static FIRST: [RwLock<Entry>; 2] = [const { RwLock::new(None) }; _];
#[unsafe(link_section = ".bss.handles")]
static REST: [RwLock<Entry>; PLACES - 2] = [const { RwLock::new(None) }; _];

/// Each place has its own lock, so that a fork in one thread cannot strand a lock that the child needs.
fn entry_at(place: usize) -> &'static RwLock<Entry> {
    FIRST.get(place).unwrap_or_else(|| &REST[place - FIRST.len()])
}

/// A C type whose handles stand for an `Object`.
pub(super) trait Handle {
    type Object: Any + Send + Sync;
}

/// A number for a new handle at `place`, which no other handle has had.
pub(super) fn new_token(place: usize) -> usize {
    static SERIAL: AtomicUsize = AtomicUsize::new(1);
    SERIAL.fetch_add(1, Ordering::Relaxed) * PLACES + place
}

pub(super) fn open<H: Handle>(object: H::Object) -> CResult<*mut H> {
    let free = (0..PLACES).find_map(|place| {
        entry_at(place).try_write().ok().filter(|entry| entry.is_none()).map(|entry| (place, entry))
    });
    let (place, mut entry) = free.ok_or(WAITSCOPE_OUT_OF_MEMORY)?;
    let token = new_token(place);
    *entry = Some((token, Arc::new(object)));
    Ok(std::ptr::without_provenance_mut(token))
}

pub(super) fn get<H: Handle>(handle: *const H) -> CResult<Arc<H::Object>> {
    let entry = entry_at(handle.addr() % PLACES).read().map_err(|_| WAITSCOPE_INVALID_HANDLE)?;
    let object =
        entry.as_ref().filter(|(token, _)| *token == handle.addr()).map(|(_, object)| object.clone());
    Ok(object.and_then(|object| object.downcast().ok()).ok_or(WAITSCOPE_INVALID_HANDLE)?)
}

/// Works on an object that only one thread may use at a time.
pub(super) fn with<H, T>(handle: *const H, work: impl FnOnce(&mut T) -> CResult) -> CResult
where
    H: Handle<Object = Mutex<T>>,
{
    let object = get(handle)?;
    let mut exclusive = object.try_lock().map_err(|_| WAITSCOPE_BUSY)?;
    work(&mut exclusive)
}

pub(super) fn close<H: Handle>(handle: *const H) -> CResult {
    let _dropped_after_the_lock = get(handle)?;
    let mut entry = entry_at(handle.addr() % PLACES).write().map_err(|_| WAITSCOPE_INVALID_HANDLE)?;
    Ok(entry.take_if(|(token, _)| *token == handle.addr()).map(drop).ok_or(WAITSCOPE_INVALID_HANDLE)?)
}
