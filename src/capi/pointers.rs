//! Every use of a pointer that comes from C. Each function requires that it is NULL or valid for its type.

use std::ffi::{CStr, OsStr, c_char};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::NonNull;

use super::status::CResult;
use crate::Error;
use crate::format::plain::readable;
use crate::model::Text;

const NULL: Error = Error::InvalidArgument("a pointer that is needed is NULL");
const MAX_UTF8_BYTES: usize = 1024;

/// A place for a result. It is checked before the work, and written only once that has succeeded.
pub(super) struct Output<T>(NonNull<T>);

impl<T> Output<T> {
    pub unsafe fn new(pointer: *mut T) -> CResult<Self> {
        Ok(Self(NonNull::new(pointer).ok_or(NULL)?))
    }

    pub fn write(self, value: T) -> CResult {
        // SAFETY: promised to `new`.
        unsafe { self.0.write(value) };
        Ok(())
    }
}

/// A struct of the caller's that starts with its size, to be filled in.
pub(super) struct SizedOutput<T>(NonNull<T>, usize);

impl<T> SizedOutput<T> {
    pub unsafe fn new(pointer: *mut T) -> CResult<Self> {
        // SAFETY: passed on from the caller.
        let size = unsafe { stated_size(pointer) }?;
        Ok(Self(NonNull::new(pointer).ok_or(NULL)?, size))
    }

    /// Writes the fields that both sides know. The size stays as the caller set it.
    pub fn write(self, value: T) -> CResult {
        const SKIP: usize = size_of::<usize>();
        // SAFETY: the caller's struct has at least as many bytes as it says, and those are no more than `T` has.
        unsafe {
            self.0
                .cast::<u8>()
                .add(SKIP)
                .copy_from(NonNull::from(&value).cast::<u8>().add(SKIP), self.1 - SKIP)
        };
        Ok(())
    }
}

/// How many bytes of a size-prefixed struct both sides know.
unsafe fn stated_size<T>(pointer: *const T) -> CResult<usize> {
    // SAFETY: the struct starts with a size.
    match unsafe { pointer.cast::<usize>().as_ref() }.ok_or(NULL)? {
        &size if size > size_of::<usize>() => Ok(size.min(size_of::<T>())),
        _ => Err(Error::InvalidArgument("a struct's size field must be set to its sizeof").into()),
    }
}

/// Copies a struct that starts with its size. Fields that the caller's version lacks are zero, and so all zeros
/// must be a valid `T`.
pub(super) unsafe fn read_sized<T>(pointer: *const T) -> CResult<T> {
    let mut value = MaybeUninit::<T>::zeroed();
    // SAFETY: the caller's struct has at least as many bytes as it says, and those are no more than `T` has.
    unsafe {
        let size = stated_size(pointer)?;
        value.as_mut_ptr().cast::<u8>().copy_from(pointer.cast(), size);
        Ok(value.assume_init())
    }
}

/// Refuses bits that have no meaning yet, so that they can be given one. In a `reserved` field none is `known`.
pub(super) fn only_known(bits: u32, known: u32) -> CResult {
    match bits & !known {
        0 => Ok(()),
        _ => {
            Err(Error::InvalidArgument("a flag is unknown to this library, or a reserved field is not 0")
                .into())
        }
    }
}

pub(super) unsafe fn optional_text<'a>(text: *const c_char) -> Option<&'a [u8]> {
    // SAFETY: it is a C string.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_bytes())
}

/// NULL is the empty string.
pub(super) unsafe fn text<'a>(text: *const c_char) -> &'a [u8] {
    // SAFETY: passed on from the caller.
    unsafe { optional_text(text) }.unwrap_or_default()
}

/// Text that is needed. What is not UTF-8 is spelled as the rows spell it.
pub(super) unsafe fn utf8(text: *const c_char) -> CResult<Text> {
    // SAFETY: passed on from the caller.
    let bytes = unsafe { optional_text(text) }.ok_or(NULL)?;
    if bytes.len() > MAX_UTF8_BYTES {
        return Err(Error::InvalidArgument("a name or a value is longer than 1,024 bytes").into());
    }
    crate::headroom::ensure()?;
    Ok(readable(bytes))
}

pub(super) unsafe fn optional_path<'a>(path: *const c_char) -> Option<&'a Path> {
    // SAFETY: passed on from the caller.
    unsafe { optional_text(path) }.map(|path| Path::new(OsStr::from_bytes(path)))
}

pub(super) unsafe fn path<'a>(path: *const c_char) -> CResult<&'a Path> {
    // SAFETY: passed on from the caller.
    Ok(unsafe { optional_path(path) }.ok_or(NULL)?)
}

/// NULL will do for no elements.
pub(super) unsafe fn slice<'a, T>(first: *const T, count: usize) -> CResult<&'a [T]> {
    match count {
        0 => Ok(&[]),
        _ if first.is_null() => Err(NULL.into()),
        // SAFETY: there are so many.
        _ => Ok(unsafe { std::slice::from_raw_parts(first, count) }),
    }
}

/// Room for `count` results.
pub(super) unsafe fn buffer<'a, T>(first: *mut T, count: usize) -> CResult<&'a mut [MaybeUninit<T>]> {
    // SAFETY: there is room for so many, and nobody else uses it meanwhile.
    Ok(unsafe { std::slice::from_raw_parts_mut(NonNull::new(first).ok_or(NULL)?.as_ptr().cast(), count) })
}

/// Writes a C string into room for `capacity` bytes.
pub(super) unsafe fn write_text(bytes: &[u8], first: *mut c_char, capacity: usize) -> CResult {
    // SAFETY: passed on from the caller.
    let room = unsafe { buffer(first.cast::<u8>(), capacity) }?;
    let room =
        room.get_mut(..=bytes.len()).ok_or(Error::InvalidArgument("the text does not fit the buffer"))?;
    room.iter_mut().zip(bytes.iter().chain(&[0])).for_each(|(place, &byte)| _ = place.write(byte));
    Ok(())
}

pub(super) unsafe fn variable<'a, T>(pointer: *mut T) -> CResult<&'a mut T> {
    // SAFETY: nobody else uses it meanwhile.
    Ok(unsafe { pointer.as_mut() }.ok_or(NULL)?)
}
