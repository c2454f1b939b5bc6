//! Advice to Linux on where memory lies and how it faults in.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_ulong};
use std::io;
use std::ptr::NonNull;
use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use topology::NodeId;

use super::HUGE_PAGE;
use crate::WORD;

fn advise(range: *const [u8], advice: c_int) {
    // SAFETY: this file's advice leaves contents and access as they are, whatever the range.
    unsafe { libc::madvise(range.cast_mut().cast(), range.len(), advice) };
}

fn range_of(part: &[AtomicU64]) -> *const [u8] {
    std::ptr::slice_from_raw_parts(part.as_ptr().cast(), size_of_val(part))
}

pub fn prepare(reserved: NonNull<[u8]>, node: Option<NodeId>) {
    // Otherwise a fault, or khugepaged, could make 2 MiB resident where 4 KiB was charged.
    advise(reserved.as_ptr(), libc::MADV_NOHUGEPAGE);
    if let Some(Err(error)) = node.map(|node| prefer(reserved, node)) {
        static WARNED: Once = Once::new();
        WARNED.call_once(|| tracing::warn!(%error, "mbind failed: memory is not bound to nodes"));
    }
}

/// Prefers rather than binds, so that a full node spills instead of killing the process.
fn prefer(reserved: NonNull<[u8]>, node: NodeId) -> io::Result<()> {
    const BITS: usize = c_ulong::BITS as usize;
    let mut mask = [0 as c_ulong; 1024 / BITS];
    *mask.get_mut(node.get() / BITS).ok_or(io::ErrorKind::InvalidInput)? = 1 << (node.get() % BITS);
    let (start, mode) = (reserved.cast::<u8>().as_ptr(), libc::MPOL_PREFERRED as c_ulong);
    // The kernel reads one bit fewer than it is told.
    let bits = mask.len() * BITS + 1;
    // SAFETY: the kernel only reads `mask`, within its length; a policy changes no contents.
    let status = unsafe {
        libc::syscall(libc::SYS_mbind, start, reserved.len(), mode, mask.as_ptr(), bits, 0usize)
    };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Before Linux 5.14 this fails, and the pages fault in when written.
pub fn populate(part: &[AtomicU64]) {
    advise(range_of(part), libc::MADV_POPULATE_WRITE);
}

/// Faults in `part`, which holds nothing yet. Huge pages are allowed only for that moment: they
/// outlast the advice, a piece that is released later is never collapsed back in, and the mapping
/// merges into one again.
pub fn populate_huge(part: &[AtomicU64]) {
    advise(range_of(part), libc::MADV_HUGEPAGE);
    for word in part.iter().step_by(HUGE_PAGE / WORD) {
        word.store(0, Relaxed);
    }
    advise(range_of(part), libc::MADV_NOHUGEPAGE);
}

/// Breaks up the huge page, if any, that `part` is a piece of. Since Linux 5.4 that is a side effect
/// of calling the piece cold.
pub fn split_huge(part: &[AtomicU64]) {
    advise(range_of(part), libc::MADV_COLD);
}
