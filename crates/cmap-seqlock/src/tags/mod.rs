//! Matching one byte against a bucket's ten tags at once.

#[cfg(any(test, not(target_arch = "x86_64")))]
mod portable;
#[cfg(target_arch = "x86_64")]
mod sse2;

#[cfg(not(target_arch = "x86_64"))]
use portable::equal_bytes;
#[cfg(target_arch = "x86_64")]
use sse2::equal_bytes;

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
        Self(equal_bytes(words, tag.0) & Self::ALL)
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

#[cfg(all(test, not(loom)))]
mod tests {
    #[test]
    fn both_matchers_find_exactly_the_equal_bytes() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..100_000 {
            // Neighbouring values provoke the borrows that inexact word tricks suffer from.
            let near = rng.u8(..);
            let mut pick = || near.wrapping_add(rng.u8(..3)) ^ (rng.u8(..2) << 7);
            let (bytes, byte): ([u8; 16], u8) = (std::array::from_fn(|_| pick()), pick());
            let expected =
                (0..16).map(|index| u32::from(bytes[index] == byte) << index).sum::<u32>();
            let both = u128::from_le_bytes(bytes);
            let words = [both as u64, (both >> 64) as u64].map(super::AtomicU64::new);
            assert_eq!(super::equal_bytes(&words, byte), expected);
            assert_eq!(super::portable::equal_bytes(&words, byte), expected);
        }
    }
}
