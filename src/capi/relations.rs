//! The names of relations: the monitor says which it wants, and the host looks them up.

use std::ffi::c_char;

use super::boundary::guard;
use super::handles;
use super::monitor::waitscope_monitor;
use super::pointers::{Output, buffer, slice, text};
use super::segment::waitscope_segment;
use super::status::waitscope_status::{self, WAITSCOPE_END};
use crate::model::RelationKey;
use crate::segment::relations::Relations;

/// A relation, or one of its files. This struct never grows.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct waitscope_relation_key {
    /// Its database, or 0 if all share it.
    pub dbid: u32,
    /// A file's tablespace. For a relation, 0.
    pub tablespace: u32,
    /// The file's number, or the relation's OID. With 0, only the database is meant.
    pub number: u32,
}

/// What the host has found for a key. This struct never grows.
#[repr(C)]
pub struct waitscope_relation_name {
    /// Its database's name, or NULL.
    pub datname: *const c_char,
    /// The relation's, with its schema, in UTF-8, or NULL. The first 256 bytes are kept.
    pub relname: *const c_char,
    /// What was asked for.
    pub key: waitscope_relation_key,
    /// The relation's OID, or 0.
    pub relation: u32,
}

/// After a tick, gives up to `capacity` keys that the host should look up in the database `dbid`, and publish with
/// `waitscope_segment_name_relations`. Returns `WAITSCOPE_END` if none is due. One that gets no name is given again a few
/// times, and one that is still in use once a minute.
///
/// # Safety
///
/// Pointers are NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_monitor_next_relations(
    monitor: *mut waitscope_monitor,
    capacity: usize,
    keys: *mut waitscope_relation_key,
    count: *mut usize,
    dbid: *mut u32,
) -> waitscope_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let (room, count, dbid) =
            unsafe { (buffer(keys, capacity)?, Output::new(count)?, Output::new(dbid)?) };
        crate::headroom::ensure()?;
        handles::with(monitor, |monitor| {
            let (database, keys) = monitor.relations_to_name(capacity).ok_or(WAITSCOPE_END)?;
            for (place, &RelationKey { dbid, tablespace, number }) in room.iter_mut().zip(&keys) {
                place.write(waitscope_relation_key { dbid, tablespace, number });
            }
            count.write(keys.len()).and(dbid.write(database))
        })
    })
}

/// Publishes names, in place of any earlier ones. It takes the lock for each that is new.
///
/// # Safety
///
/// Pointers are NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn waitscope_segment_name_relations(
    segment: *mut waitscope_segment,
    names: *const waitscope_relation_name,
    count: usize,
) -> waitscope_status {
    guard(|| {
        let (segment, mut relations) = (&handles::get(segment)?.0, Relations::default());
        crate::headroom::ensure()?;
        // SAFETY: the caller's promise, here and below.
        for name in unsafe { slice(names, count) }? {
            let waitscope_relation_key { dbid, tablespace, number } = name.key;
            // SAFETY: as above.
            let texts = unsafe { [text(name.datname), text(name.relname)] };
            relations.set(segment, RelationKey { dbid, tablespace, number }, name.relation, texts)?;
        }
        Ok(())
    })
}
