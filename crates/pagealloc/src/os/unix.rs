//! Anonymous memory on Unix.
#![allow(unsafe_code)]

use std::io;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU64;

const ACCESS: i32 = libc::PROT_READ | libc::PROT_WRITE;
const PRIVATE: i32 = libc::MAP_PRIVATE | libc::MAP_ANON;

/// The size of the operating system's pages, the unit in which memory is charged.
pub fn os_page_bytes() -> usize {
    // SAFETY: `sysconf` has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

pub fn map(bytes: usize) -> io::Result<NonNull<[u8]>> {
    #[cfg(target_os = "linux")]
    let flags = PRIVATE | libc::MAP_NORESERVE;
    #[cfg(not(target_os = "linux"))]
    let flags = PRIVATE;
    // SAFETY: without `MAP_FIXED` the system picks an unused range.
    let start = unsafe { libc::mmap(ptr::null_mut(), bytes, ACCESS, flags, -1, 0) };
    NonNull::new(start.cast::<u8>())
        .filter(|_| start != libc::MAP_FAILED)
        .map(|start| NonNull::slice_from_raw_parts(start, bytes))
        .ok_or_else(io::Error::last_os_error)
}

/// # Safety
///
/// `reserved` came from `map` and is never used again.
pub unsafe fn unmap(reserved: NonNull<[u8]>) {
    // SAFETY: the caller's promise.
    unsafe { libc::munmap(reserved.as_ptr().cast(), reserved.len()) };
}

/// Replaces pages by untouched ones, and says whether it could.
///
/// # Safety
///
/// `part` is whole OS pages of a reservation made by `map`.
pub unsafe fn discard(part: &[AtomicU64]) -> bool {
    let (start, bytes) = (part.as_ptr().cast_mut().cast(), size_of_val(part));
    // SAFETY: the range stays mapped, and to other threads either call is a store of zero to each
    // atomic word, which a shared borrow allows.
    unsafe {
        if cfg!(all(target_os = "linux", not(feature = "portable"))) {
            libc::madvise(start, bytes, libc::MADV_DONTNEED) == 0
        } else {
            // Only Linux promises that `MADV_DONTNEED` zeroes and frees.
            libc::mmap(start, bytes, ACCESS, PRIVATE | libc::MAP_FIXED, -1, 0) == start
        }
    }
}
