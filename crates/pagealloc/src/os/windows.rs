//! Anonymous memory on Windows.
#![allow(unsafe_code)]

use std::io;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use windows_sys::Win32::System::Memory::{
    MEM_COMMIT, MEM_RELEASE, MEM_RESERVE, MEM_RESET, PAGE_READWRITE, VirtualAlloc, VirtualFree,
    VirtualUnlock,
};

pub fn page_bytes() -> usize {
    4096
}

/// The range is committed, since a stale reader must not fault, but not resident until written.
pub fn map(bytes: usize) -> io::Result<NonNull<[u8]>> {
    // SAFETY: with a null address the system picks an unused range.
    let start =
        unsafe { VirtualAlloc(ptr::null(), bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE) };
    NonNull::new(start.cast::<u8>())
        .map(|start| NonNull::slice_from_raw_parts(start, bytes))
        .ok_or_else(io::Error::last_os_error)
}

/// # Safety
///
/// `reserved` came from `map` and is never used again.
pub unsafe fn unmap(reserved: NonNull<[u8]>) {
    // SAFETY: the caller's promise.
    unsafe { VirtualFree(reserved.as_ptr().cast(), 0, MEM_RELEASE) };
}

/// Zeroes pages and takes them out of the working set.
///
/// # Safety
///
/// `part` is whole OS pages of a reservation made by `map`.
pub unsafe fn discard(part: &[AtomicU64]) -> bool {
    // A reset page either keeps its contents or comes back zeroed.
    part.iter().for_each(|word| word.store(0, Relaxed));
    let (start, bytes) = (part.as_ptr().cast(), size_of_val(part));
    // SAFETY: the range stays committed, and at most has zero stored to its atomic words.
    // Unlocking pages that are not locked removes them from the working set.
    unsafe {
        VirtualAlloc(start, bytes, MEM_RESET, PAGE_READWRITE);
        VirtualUnlock(start, bytes);
    }
    true
}
