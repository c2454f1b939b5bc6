//! One reservation of address space.
#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::dump::UsedPrefix;
use super::{HUGE_PAGE, Placement, advice, sys, whole_os_pages};
use crate::{Error, WORD, lock};

/// Smaller reservations go into core dumps whole, rather than take more of the kernel's mappings.
const DUMPED_WHOLE: usize = 2 << 20;

/// Zeroed, readable and writable words that become resident when first written. Clones share them.
#[derive(Clone, Debug)]
pub struct Mapping {
    start: NonNull<AtomicU64>,
    words: usize,
    reservation: Arc<Reservation>,
}

/// The address space of which a mapping's words are an aligned part.
#[derive(Debug)]
struct Reservation {
    range: NonNull<[u8]>,
    /// Held while advice splits the kernel's mapping. Two splits at once might never merge again.
    advising: Mutex<()>,
    /// The part that core dumps include. It is locked before `advising`.
    dumped: Mutex<UsedPrefix>,
    /// The starts of the huge pages that may be unsplit. Asking for a split interrupts every processor
    /// that runs the process, even where there is nothing to split.
    unsplit: Mutex<BTreeSet<usize>>,
}

// SAFETY: the words are owned like an `Arc<[AtomicU64]>`, which is `Send`.
unsafe impl Send for Mapping {}
// SAFETY: shared access is to atomics only.
unsafe impl Sync for Mapping {}
// SAFETY: the range is only advised on and unmapped, which any thread may do.
unsafe impl Send for Reservation {}
// SAFETY: as for `Send`.
unsafe impl Sync for Reservation {}

impl Mapping {
    /// Reserves at least `bytes`.
    pub fn reserve(bytes: usize, placement: &Placement) -> Result<Self, Error> {
        let limit = isize::MAX as usize / 2;
        if bytes > limit {
            return Err(Error::Limit { requested: bytes, limit, unit: "bytes in a mapping" });
        }
        let bytes = whole_os_pages(bytes.max(1));
        let padding = if bytes >= HUGE_PAGE { HUGE_PAGE } else { 0 };
        let reserved = sys::map(bytes + padding).map_err(|source| Error::Map { bytes, source })?;
        advice::prepare(reserved, placement);
        if bytes >= DUMPED_WHOLE {
            advice::exclude_from_dumps(reserved.as_ptr());
        }
        let align =
            |first: NonZeroUsize| first.saturating_add(first.get().wrapping_neg() % HUGE_PAGE);
        let start = if padding == 0 { reserved } else { reserved.map_addr(align) }.cast();
        let (advising, dumped, unsplit) = Default::default();
        let reservation = Arc::new(Reservation { range: reserved, advising, dumped, unsplit });
        Ok(Self { start, words: bytes / WORD, reservation })
    }

    #[inline]
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: aligning the start skipped less than the padding, so the range is within the
        // reservation, which is zero-initialised and mapped until its last `Mapping` drops.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.words) }
    }

    fn part(&self, bytes: Range<usize>) -> &[AtomicU64] {
        let aligned = |edge| edge == whole_os_pages(edge);
        assert!(aligned(bytes.start) && aligned(bytes.end), "advice is by whole OS pages");
        &self.words()[bytes.start / WORD..bytes.end / WORD]
    }

    /// Takes an unused range into use, and so into core dumps. It becomes resident when written.
    pub fn mark_used(&self, bytes: Range<usize>) {
        self.update_dumped(|prefix| prefix.add(bytes));
    }

    fn update_dumped(&self, change: impl FnOnce(&mut UsedPrefix)) {
        let (mut prefix, bytes) = (lock(&self.reservation.dumped), size_of_val(self.words()));
        let before = prefix.rounded().min(bytes);
        change(&mut prefix);
        let after = prefix.rounded().min(bytes);
        if bytes >= DUMPED_WHOLE && after != before {
            let _advising = lock(&self.reservation.advising);
            if after > before {
                advice::include_in_dumps(self.padded(before..after));
            } else {
                advice::exclude_from_dumps(self.padded(after..before));
            }
        }
    }

    /// A range with any padding beside it, which alone would take one more of the kernel's mappings.
    fn padded(&self, bytes: Range<usize>) -> *const [u8] {
        let first = self.reservation.range.cast::<u8>().as_ptr();
        let head = self.start.addr().get() - first.addr();
        let start = if bytes.start == 0 { 0 } else { head + bytes.start };
        let is_last = bytes.end == size_of_val(self.words());
        let end = if is_last { self.reservation.range.len() } else { head + bytes.end };
        std::ptr::slice_from_raw_parts(first.wrapping_add(start), end - start)
    }

    /// Stalls [`populate`](Self::populate) as a slow page fault would.
    #[cfg(test)]
    pub fn stall_huge_pages(&self) -> impl Drop {
        lock(&self.reservation.advising)
    }

    /// Takes an unused range into use and makes it resident, with huge pages where whole ones fit.
    pub fn populate(&self, bytes: Range<usize>) {
        self.mark_used(bytes.clone());
        let huge = bytes.start.next_multiple_of(HUGE_PAGE)..bytes.end / HUGE_PAGE * HUGE_PAGE;
        if huge.start < huge.end {
            lock(&self.reservation.unsplit).extend(huge.clone().step_by(HUGE_PAGE));
            let _advising = lock(&self.reservation.advising);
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
            let huge_page = edge.start / HUGE_PAGE * HUGE_PAGE;
            if lock(&self.reservation.unsplit).contains(&huge_page) {
                advice::split_huge(self.part(edge.start..whole_os_pages(edge.start + 1)));
                // Only now, or another thread could release a piece of the page while it is whole.
                lock(&self.reservation.unsplit).remove(&huge_page);
            }
        }
        self.release(bytes);
    }

    /// Takes a range out of use, and [discards](Self::discard) it.
    pub fn release(&self, bytes: Range<usize>) {
        self.discard(bytes.clone());
        self.update_dumped(|prefix| prefix.remove(bytes));
    }

    /// Zeroes a range and gives its memory back. It stays readable.
    pub fn discard(&self, bytes: Range<usize>) {
        let part = self.part(bytes);
        // SAFETY: `part` is whole OS pages of a reservation made by `sys::map`.
        if !part.is_empty() && !unsafe { sys::discard(part) } {
            // The system refused, as it may for locked memory, so the pages stay resident.
            part.iter().for_each(|word| word.store(0, Relaxed));
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // SAFETY: this is what `sys::map` returned, and every borrow of it has ended.
        unsafe { sys::unmap(self.range) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_huge_page_is_split_once_each_time_that_it_is_faulted_in() {
        let mapping = Mapping::reserve(4 * HUGE_PAGE, &Placement::new(None)).unwrap();
        let unsplit = || Vec::from_iter(lock(&mapping.reservation.unsplit).iter().copied());
        mapping.populate(HUGE_PAGE / 2..3 * HUGE_PAGE);
        assert_eq!(unsplit(), [HUGE_PAGE, 2 * HUGE_PAGE]);
        mapping.release_piece(HUGE_PAGE..HUGE_PAGE + HUGE_PAGE / 2);
        assert_eq!(unsplit(), [2 * HUGE_PAGE]);
        mapping.release_piece(HUGE_PAGE + HUGE_PAGE / 2..2 * HUGE_PAGE);
        mapping.populate(HUGE_PAGE..2 * HUGE_PAGE);
        assert_eq!(unsplit(), [HUGE_PAGE, 2 * HUGE_PAGE]);
    }
}
