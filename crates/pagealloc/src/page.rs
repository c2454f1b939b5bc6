//! A page's bookkeeping, and the handle that fills it.

use std::sync::atomic::{AtomicU32, Ordering::Acquire, Ordering::Relaxed};

use crate::{Generation, Location, PageId, primitive};

/// The unit in which a carved extent's place is counted: the least size of an OS page.
pub(crate) const PLACE_BYTES: usize = 4096;

/// What a heap knows of one page, with the user's own notes `M`.
#[derive(Debug, Default)]
pub struct Page<M> {
    pub(crate) resident: AtomicU32,
    pub(crate) filled: AtomicU32,
    /// Zero while the page is free.
    pub(crate) generation: primitive::AtomicU32,
    /// The next page on a free list, or the place of a carved extent that is in use. One
    /// field serves for both, because the smallest budgets feel every byte.
    pub(crate) link: AtomicU32,
    /// Made once for the slot and never reset by the heap.
    pub notes: M,
}

impl<M> Page<M> {
    /// The memory that the page is charged for.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.resident.load(Relaxed) as usize
    }

    /// The bytes that had been allocated when the page was sealed.
    #[inline]
    pub fn filled(&self) -> usize {
        self.filled.load(Relaxed) as usize
    }

    /// Where a carved extent starts in its arena. Whatever publishes its location publishes this.
    #[inline]
    pub(crate) fn start(&self) -> usize {
        self.link.load(Relaxed) as usize * PLACE_BYTES
    }

    pub(crate) fn place(&self, start: usize) {
        self.link.store((start / PLACE_BYTES) as u32, Relaxed);
    }

    /// The current use of the page, or `None` while it is free.
    ///
    /// Words that are read between two calls with the same answer, the second after an acquire
    /// fence, belong to that use, provided that writers put a release fence before each new record.
    #[inline]
    pub fn generation(&self) -> Option<Generation> {
        let bits = self.generation.load(Acquire);
        (bits != 0).then_some(Generation::from_bits(bits))
    }
}

/// The sole right to allocate from a page. [`Heap::seal`](crate::Heap::seal) gives it up.
#[derive(Debug)]
#[must_use = "a page that is never sealed and freed stays charged"]
pub struct OpenPage {
    pub(crate) id: PageId,
    pub(crate) generation: Generation,
    pub(crate) start: Location,
    pub(crate) granule_shift: u32,
    pub(crate) filled: usize,
    pub(crate) bytes: usize,
}

impl OpenPage {
    /// The page's name.
    #[inline]
    pub fn id(&self) -> PageId {
        self.id
    }

    /// This use of the page.
    #[inline]
    pub fn generation(&self) -> Generation {
        self.generation
    }

    /// The bytes that are left. An extent has none after its one record.
    #[inline]
    pub fn remaining(&self) -> usize {
        self.bytes - self.filled
    }

    /// The bytes allocated so far.
    #[inline]
    pub fn filled(&self) -> usize {
        self.filled
    }

    /// Allocates `bytes`, rounded up to the heap's granule, if they fit. They hold stale data.
    #[inline(always)]
    pub fn bump(&mut self, bytes: usize) -> Option<Location> {
        if bytes > self.remaining() {
            return None;
        }
        let location = self.start.bits() + (self.filled >> self.granule_shift) as u32;
        let mask = (1 << self.granule_shift) - 1;
        // An extent ends on an OS page, which can be finer than a granule.
        self.filled = self.bytes.min(self.filled + ((bytes + mask) & !mask));
        if self.id.is_extent() {
            self.bytes = self.filled;
        }
        Some(Location::from_bits(location))
    }
}
