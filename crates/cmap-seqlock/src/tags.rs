//! Matching one byte against all the tags of a bucket or a group at once.

use pagealloc::racy;

use crate::bucket::{SLOTS, Slot};
use crate::primitive::AtomicU64;

/// The low byte of a hash, or zero in an empty slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag(pub u8);

impl Tag {
    pub const EMPTY: Self = Self(0);

    #[inline]
    pub fn of(hash: u64) -> Self {
        Self(hash as u8 + u8::from(hash as u8 == 0))
    }
}

/// A set of slots, in ascending order.
#[derive(Clone, Copy, Debug)]
pub struct Slots(u32);

impl Slots {
    const ALL: u32 = (1 << SLOTS) - 1;

    /// The slots whose tag is `tag`, among the bytes of two words, low end first.
    #[inline(always)]
    pub fn matching(words: &[AtomicU64; 2], tag: Tag) -> Self {
        Self::among(SLOTS, words, tag)
    }

    /// As [`matching`](Self::matching), for another number of slots than a bucket's.
    #[inline(always)]
    pub fn among(slots: usize, words: &[AtomicU64; 2], tag: Tag) -> Self {
        Self(racy::equal_bytes(words, tag.0) & ((1 << slots) - 1))
    }

    #[inline]
    pub fn occupied_among(slots: usize, words: &[AtomicU64; 2]) -> Self {
        Self(!racy::equal_bytes(words, Tag::EMPTY.0) & ((1 << slots) - 1))
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    #[inline]
    pub fn others(self) -> Self {
        Self(self.0 ^ Self::ALL)
    }
}

impl Iterator for Slots {
    type Item = Slot;

    #[inline]
    fn next(&mut self) -> Option<Slot> {
        if self.0 == 0 {
            return None;
        }
        let slot = Slot::new(self.0.trailing_zeros());
        self.0 &= self.0 - 1;
        Some(slot)
    }
}
