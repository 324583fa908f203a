//! The running executable as the dynamic loader left it: its imports, and where they lead.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ops::Range;
use std::{ptr, slice};

use libc::{Elf64_Phdr, Elf64_Sym};

use crate::{Error, Result};

const DT_NULL: i64 = 0;
const DT_PLTRELSZ: i64 = 2;
const DT_STRTAB: i64 = 5;
const DT_SYMTAB: i64 = 6;
const DT_RELA: i64 = 7;
const DT_RELASZ: i64 = 8;
const DT_JMPREL: i64 = 23;
const DT_AARCH64_PAC_PLT: i64 = 0x7000_0003;
const SHN_UNDEF: u16 = 0;

const IS_AARCH64: bool = cfg!(target_arch = "aarch64");
const R_GLOB_DAT: u32 = if IS_AARCH64 { 1025 } else { 6 };
const R_JUMP_SLOT: u32 = if IS_AARCH64 { 1026 } else { 7 };

/// `Elf64_Dyn`.
#[repr(C)]
struct DynamicEntry {
    tag: i64,
    value: usize,
}

/// `Elf64_Rela`.
#[repr(C)]
struct Relocation {
    offset: usize,
    info: u64,
    addend: i64,
}

/// An entry of the executable's global offset table that holds the address of something in a library.
pub(super) struct Import {
    pub(super) name: &'static CStr,
    pub(super) entry: usize,
    /// Whether the loader may put off filling the entry until the first call.
    pub(super) may_be_lazy: bool,
}

/// The executable or a shared library.
pub(super) struct Object {
    path: CString,
    base: usize,
    headers: Vec<Elf64_Phdr>,
}

/// The executable, then the libraries in the order in which they were loaded: at most `count` in all.
fn loaded_objects(count: usize) -> Vec<Object> {
    unsafe extern "C" fn collect(info: *mut libc::dl_phdr_info, _: usize, list: *mut c_void) -> c_int {
        // SAFETY: the loader passes a description that is valid during this call, and the pair given below.
        unsafe {
            let (info, (objects, count)) = (&*info, &mut *list.cast::<(Vec<Object>, usize)>());
            objects.push(Object {
                path: if info.dlpi_name.is_null() { c"" } else { CStr::from_ptr(info.dlpi_name) }.to_owned(),
                base: info.dlpi_addr as usize,
                headers: slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()).to_vec(),
            });
            c_int::from(objects.len() == *count)
        }
    }
    let mut list = (Vec::<Object>::new(), count);
    // SAFETY: `collect` expects this pair, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(collect), (&raw mut list).cast()) };
    list.0
}

pub(super) fn executable() -> Result<Object> {
    loaded_objects(1).pop().ok_or_else(|| Error::CannotWrap("the dynamic loader does not list it".into()))
}

/// The function that the loader would bind the executable's import of `name` to.
pub(super) fn resolve(name: &CStr, executable: &Object) -> Option<usize> {
    // SAFETY: the name is a C string.
    let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) } as usize;
    if executable.contains(address) {
        // A non-PIE executable that takes a function's address exports its own PLT stub under that name.
        // The stub jumps through the very entry that is to be replaced.
        return loaded_objects(usize::MAX).iter().skip(1).find_map(|library| library.definition(name));
    }
    (address != 0).then_some(address)
}

impl Object {
    pub(super) fn contains(&self, address: usize) -> bool {
        self.segments(libc::PT_LOAD, 0).any(|segment| segment.contains(&address))
    }

    /// Whether `address` was writable while the loader relocated this object.
    pub(super) fn is_data(&self, address: usize) -> bool {
        self.segments(libc::PT_LOAD, libc::PF_W).any(|segment| segment.contains(&address))
    }

    /// The pages that the loader made read-only after relocating. It rounds both ends down.
    pub(super) fn read_only_pages(&self) -> Range<usize> {
        // SAFETY: `sysconf` has no preconditions.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let relro = self.segments(libc::PT_GNU_RELRO, 0).last().unwrap_or(0..0);
        relro.start / page * page..relro.end / page * page
    }

    /// Lists the imports. This must be the executable, which is never unloaded.
    pub(super) fn imports(&self) -> Result<impl Iterator<Item = Import>> {
        if IS_AARCH64 && self.dynamic_value(DT_AARCH64_PAC_PLT).is_some() {
            return Err(Error::CannotWrap("its GOT entries are signed; link it without -z pac-plt".into()));
        }
        let (Some(symbols), Some(names)) =
            (self.table::<Elf64_Sym>(DT_SYMTAB), self.table::<c_char>(DT_STRTAB))
        else {
            return Err(Error::CannotWrap("it has no dynamic symbols; link it to libc dynamically".into()));
        };
        let relocations =
            self.relocations(DT_RELA, DT_RELASZ).iter().chain(self.relocations(DT_JMPREL, DT_PLTRELSZ));
        Ok(relocations.filter_map(move |relocation| {
            let (index, kind) = ((relocation.info >> 32) as usize, relocation.info as u32);
            if !matches!(kind, R_GLOB_DAT | R_JUMP_SLOT) || relocation.addend != 0 {
                return None;
            }
            // SAFETY: the loader follows the same index and offset into the same tables, which stay mapped.
            let (symbol, name) = unsafe {
                let symbol = &*symbols.add(index);
                (symbol, CStr::from_ptr(names.add(symbol.st_name as usize)))
            };
            let entry = self.base.wrapping_add(relocation.offset);
            (symbol.st_shndx == SHN_UNDEF).then_some(Import { name, entry, may_be_lazy: kind == R_JUMP_SLOT })
        }))
    }

    fn segments(&self, kind: u32, flags: u32) -> impl Iterator<Item = Range<usize>> {
        let chosen = move |header: &&Elf64_Phdr| header.p_type == kind && header.p_flags & flags == flags;
        self.headers.iter().filter(chosen).map(|header| {
            let start = self.base.wrapping_add(header.p_vaddr as usize);
            start..start + header.p_memsz as usize
        })
    }

    fn dynamic_value(&self, tag: i64) -> Option<usize> {
        let segment = self.segments(libc::PT_DYNAMIC, 0).next()?;
        let first = ptr::with_exposed_provenance::<DynamicEntry>(segment.start);
        // SAFETY: the segment is an array of these entries, which nothing writes after start-up.
        let entries = unsafe { slice::from_raw_parts(first, segment.len() / size_of::<DynamicEntry>()) };
        let mut used = entries.iter().take_while(|entry| entry.tag != DT_NULL);
        used.find(|entry| entry.tag == tag).map(|entry| entry.value)
    }

    fn table<T>(&self, tag: i64) -> Option<*const T> {
        // glibc adds the load address to a writable dynamic section. Other loaders leave the offsets.
        let value = self.dynamic_value(tag)?;
        let address =
            [value, self.base.wrapping_add(value)].into_iter().find(|&address| self.contains(address));
        address.map(ptr::with_exposed_provenance)
    }

    fn relocations(&self, table_tag: i64, size_tag: i64) -> &[Relocation] {
        match (self.table(table_tag), self.dynamic_value(size_tag)) {
            // SAFETY: the loader has read this table, with this size; both targets use `Elf64_Rela` throughout.
            (Some(first), Some(bytes)) => unsafe {
                slice::from_raw_parts(first, bytes / size_of::<Relocation>())
            },
            _ => &[],
        }
    }

    /// This library's own definition of `name`, leaving out those of the libraries that it needs.
    fn definition(&self, name: &CStr) -> Option<usize> {
        // SAFETY: both strings are C strings. `RTLD_NOLOAD` runs no code, and `dlclose` drops only our reference.
        let address = unsafe {
            let handle = libc::dlopen(self.path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            if handle.is_null() {
                return None;
            }
            let address = libc::dlsym(handle, name.as_ptr());
            libc::dlclose(handle);
            address as usize
        };
        self.contains(address).then_some(address)
    }
}
