//! Anonymous memory on Unix.
#![allow(unsafe_code)]

use std::io;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU64;

const ACCESS: i32 = libc::PROT_READ | libc::PROT_WRITE;
#[cfg(target_os = "linux")]
const FLAGS: i32 = libc::MAP_PRIVATE | libc::MAP_ANON | libc::MAP_NORESERVE;
#[cfg(not(target_os = "linux"))]
const FLAGS: i32 = libc::MAP_PRIVATE | libc::MAP_ANON;

pub fn page_bytes() -> usize {
    // SAFETY: `sysconf` has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

pub fn map(bytes: usize) -> io::Result<NonNull<[u8]>> {
    // SAFETY: without `MAP_FIXED` the system picks an unused range.
    let start = unsafe { libc::mmap(ptr::null_mut(), bytes, ACCESS, FLAGS, -1, 0) };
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
#[cfg(all(target_os = "linux", not(feature = "portable")))]
pub unsafe fn discard(part: &[AtomicU64]) -> bool {
    let (start, bytes) = (part.as_ptr().cast_mut().cast(), size_of_val(part));
    // SAFETY: the range stays mapped, and to other threads this is a store of zero to each atomic
    // word, which a shared borrow allows.
    let advise = |advice| unsafe { libc::madvise(start, bytes, advice) == 0 };
    // The second, since Linux 5.18, is for a process that has locked its memory.
    advise(libc::MADV_DONTNEED) || advise(libc::MADV_DONTNEED_LOCKED)
}

/// Maps untouched pages over these, since only Linux promises that advice zeroes and frees them.
///
/// # Safety
///
/// `part` is whole OS pages of a reservation made by `map`.
#[cfg(any(not(target_os = "linux"), feature = "portable"))]
pub unsafe fn discard(part: &[AtomicU64]) -> bool {
    let (start, bytes) = (part.as_ptr().cast_mut().cast(), size_of_val(part));
    // SAFETY: to other threads the new mapping is a store of zero to each atomic word, which a
    // shared borrow allows. POSIX lets a failure leave a hole in the old one, under borrows that
    // cannot be taken back; `mprotect` changes nothing, and fails if it did.
    unsafe {
        let replaced = libc::mmap(start, bytes, ACCESS, FLAGS | libc::MAP_FIXED, -1, 0) == start;
        if !replaced && libc::mprotect(start, bytes, ACCESS) != 0 {
            std::process::abort();
        }
        replaced
    }
}
