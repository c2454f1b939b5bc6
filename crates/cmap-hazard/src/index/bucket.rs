//! One cache line of the index.
//!
//! ```text
//! word 0     tags 7 to 0
//! word 1     control: sequence 35 | locked 1 | length 4 | tags 10 to 8
//! words 2-7  eleven slots of 32 bits, and the number of the next bucket in the chain
//! ```
//!
//! Slots are packed from the first, and only a full bucket has a next one. Just the first bucket of a
//! chain, its *home*, uses the lock and the sequence. They cover the whole chain.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use pagealloc::racy;

use crate::primitive::{AtomicU32, AtomicU64, fence};
use crate::segments::Zeroed;
use crate::{KeyHash, Slot};

/// Loom explores chains and splits with a few keys.
pub const WIDTH: usize = if cfg!(loom) { 2 } else { 11 };
const CONTROL: usize = 1;
const LENGTH_SHIFT: u32 = 24;
const LOCKED: u64 = 1 << 28;

/// The high byte of a hash.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Tag(u8);

impl Tag {
    #[inline(always)]
    pub fn of(hash: KeyHash) -> Self {
        Self((hash.0 >> 24) as u8)
    }
}

/// A copy of a home's control word.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Version(u64);

/// The number of a bucket that extends a chain, counted from one.
pub type Link = std::num::NonZeroU32;

#[derive(Default)]
#[repr(C, align(64))]
pub struct Bucket {
    head: [AtomicU64; 2],
    slots: [AtomicU32; WIDTH],
    next: AtomicU32,
}

#[cfg(not(loom))]
const _: () = assert!(size_of::<Bucket>() == 64);

// SAFETY: it is all atomic integers.
#[allow(unsafe_code)]
unsafe impl Zeroed for Bucket {}

impl Bucket {
    /// Begins a read. Pairs with the release in `unlock`.
    #[inline(always)]
    pub fn version(&self) -> Version {
        Version(self.head[CONTROL].load(Acquire))
    }

    /// Ends a read: whether the chain has been unlocked since before `version` was taken.
    #[inline(always)]
    pub fn is_still(&self, version: Version) -> bool {
        // Pairs with the fence in `try_lock`: having seen a write, we see the lock before it.
        fence(Acquire);
        self.head[CONTROL].load(Relaxed) == version.0 && version.0 & LOCKED == 0
    }

    #[inline(always)]
    pub fn try_lock(&self, version: Version) -> bool {
        let (before, after) = (version.0, version.0 | LOCKED);
        // Pairs with the release in `unlock`. Sequential consistency lets callers order their own flags
        // against the lock.
        let locked = before != after
            && self.head[CONTROL].compare_exchange(before, after, SeqCst, Relaxed).is_ok();
        // Pairs with the fence in `is_still`.
        fence(Release);
        locked
    }

    #[inline(always)]
    pub fn unlock(&self) {
        let control = &self.head[CONTROL];
        // Pairs with the acquires in `version` and `try_lock`. The carry advances the sequence.
        control.store(control.load(Relaxed).wrapping_add(LOCKED), Release);
    }

    /// The first position with this tag. That can be an unused one, since unused tags are zero.
    #[inline(always)]
    pub fn guess(&self, tag: Tag) -> Option<usize> {
        let matches = racy::equal_bytes(&self.head, tag.0) & ((1 << WIDTH) - 1);
        Some(std::num::NonZeroU32::new(matches)?.trailing_zeros() as usize)
    }

    /// The positions that have this tag.
    #[inline(always)]
    pub fn matching(&self, tag: Tag) -> impl Iterator<Item = usize> {
        let mut matches =
            racy::equal_bytes(&self.head, tag.0) & ((1 << self.len()) - 1) & ((1 << WIDTH) - 1);
        std::iter::from_fn(move || {
            let position = std::num::NonZeroU32::new(matches)?.trailing_zeros();
            matches &= matches - 1;
            Some(position as usize)
        })
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        length(self.head[CONTROL].load(Relaxed))
    }

    #[inline(always)]
    pub fn slot(&self, position: usize) -> Slot {
        Slot(self.slots[position].load(Relaxed))
    }

    #[inline(always)]
    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        self.slots.iter().take(self.len()).map(|slot| Slot(slot.load(Relaxed)))
    }

    #[inline(always)]
    pub fn next(&self) -> Option<Link> {
        Link::new(self.next.load(Relaxed))
    }
}

/// For the holder of the chain's lock.
impl Bucket {
    #[inline(always)]
    pub fn set_next(&self, next: Option<Link>) {
        self.next.store(next.map_or(0, Link::get), Relaxed);
    }

    /// Gives the tag that was there.
    #[inline(always)]
    fn swap_tag(&self, position: usize, tag: Tag) -> Tag {
        let (word, shift) = (&self.head[position / 8], position % 8 * 8);
        let tags = word.load(Relaxed);
        word.store(tags & !(0xff << shift) | u64::from(tag.0) << shift, Relaxed);
        Tag((tags >> shift) as u8)
    }

    #[inline(always)]
    pub fn set(&self, position: usize, (tag, slot): (Tag, Slot)) {
        self.slots[position].store(slot.0, Relaxed);
        self.swap_tag(position, tag);
    }

    /// Gives the item's position.
    #[inline(always)]
    pub fn push(&self, item: (Tag, Slot)) -> usize {
        let control = self.head[CONTROL].load(Relaxed);
        self.head[CONTROL].store(control + (1 << LENGTH_SHIFT), Relaxed);
        self.set(length(control), item);
        length(control)
    }

    /// Gives the last item, and the position that it had.
    #[inline(always)]
    pub fn pop(&self) -> (usize, Tag, Slot) {
        let control = self.head[CONTROL].load(Relaxed) - (1 << LENGTH_SHIFT);
        self.head[CONTROL].store(control, Relaxed);
        let last = length(control);
        (last, self.swap_tag(last, Tag(0)), self.slot(last))
    }
}

#[inline(always)]
fn length(control: u64) -> usize {
    (control >> LENGTH_SHIFT) as usize % 16
}
