//! One reservation of address space.
#![allow(unsafe_code)]

use std::num::NonZeroUsize;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use topology::NodeId;

use super::{HUGE_PAGE, advice, sys, whole_os_pages};
use crate::{Error, WORD, lock};

/// Zeroed, readable and writable words that become resident when first written.
#[derive(Debug)]
pub struct Mapping {
    start: NonNull<AtomicU64>,
    words: usize,
    /// The whole reservation, of which the words are an aligned part.
    reserved: NonNull<[u8]>,
    /// Keeps two commits of huge pages from splitting the mapping in ways that never merge again.
    advising: Mutex<()>,
}

// SAFETY: the mapping is owned like a `Box<[AtomicU64]>`, which is `Send`.
unsafe impl Send for Mapping {}
// SAFETY: shared access is to atomics only.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Reserves at least `bytes`, preferably on `node`.
    pub fn reserve(bytes: usize, node: Option<NodeId>) -> Result<Self, Error> {
        let limit = isize::MAX as usize / 2;
        if bytes > limit {
            return Err(Error::Limit { requested: bytes, limit, unit: "bytes in a mapping" });
        }
        let bytes = whole_os_pages(bytes.max(1));
        let padding = if bytes >= HUGE_PAGE { HUGE_PAGE } else { 0 };
        let reserved = sys::map(bytes + padding).map_err(|source| Error::Map { bytes, source })?;
        advice::prepare(reserved, node);
        let align =
            |first: NonZeroUsize| first.saturating_add(first.get().wrapping_neg() % HUGE_PAGE);
        let start = if padding == 0 { reserved } else { reserved.map_addr(align) }.cast();
        Ok(Self { start, words: bytes / WORD, reserved, advising: Mutex::new(()) })
    }

    #[inline]
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: aligning the start skipped less than the padding, so the range is within the
        // reservation, which is zero-initialised and mapped until `self` drops.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.words) }
    }

    fn part(&self, bytes: Range<usize>) -> &[AtomicU64] {
        let aligned = |edge| edge == whole_os_pages(edge);
        assert!(aligned(bytes.start) && aligned(bytes.end), "advice is by whole OS pages");
        &self.words()[bytes.start / WORD..bytes.end / WORD]
    }

    /// Makes an unused range resident in one call, with huge pages where whole ones fit.
    pub fn populate(&self, bytes: Range<usize>) {
        let huge = bytes.start.next_multiple_of(HUGE_PAGE)..bytes.end / HUGE_PAGE * HUGE_PAGE;
        if huge.start < huge.end {
            let _advising = lock(&self.advising);
            advice::populate_huge(self.part(huge));
        }
        advice::populate(self.part(bytes));
    }

    /// As [`release`](Self::release), for a range whose neighbours may stay for long. A huge page
    /// that is released in part leaves the process's figures, but unless it is split first the system
    /// keeps all of it until memory runs short.
    pub fn release_piece(&self, bytes: Range<usize>) {
        let head = bytes.start..bytes.start.next_multiple_of(HUGE_PAGE).min(bytes.end);
        let tail = (bytes.end / HUGE_PAGE * HUGE_PAGE).max(head.end)..bytes.end;
        for edge in [head, tail].into_iter().filter(|edge| !edge.is_empty()) {
            advice::split_huge(self.part(edge.start..whole_os_pages(edge.start + 1)));
        }
        self.release(bytes);
    }

    /// Zeroes a range and gives its memory back. It stays readable.
    pub fn release(&self, bytes: Range<usize>) {
        let part = self.part(bytes);
        // SAFETY: `part` is whole OS pages of a reservation made by `sys::map`.
        if !part.is_empty() && !unsafe { sys::discard(part) } {
            // The system refused, as it may for locked memory, so the pages stay resident.
            part.iter().for_each(|word| word.store(0, Relaxed));
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is what `sys::map` returned, and every borrow of it has ended.
        unsafe { sys::unmap(self.reserved) }
    }
}
