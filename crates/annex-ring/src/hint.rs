//! What one node tells another.

use gravity::Owner;

/// Where an entry lies on its owner, in whatever form the caller packs that.
///
/// A directory cannot remember the one place whose bits are all ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place(u64);

impl Place {
    /// Wraps the caller's packed form.
    #[inline]
    pub const fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    /// The caller's packed form.
    #[inline]
    pub const fn bits(self) -> u64 {
        self.0
    }
}

/// A claim that the key with this hash lies at a place on a node.
///
/// The place is always one that was announced or learnt, whole. But the entry may have gone, and a
/// race or a short tag can pair the place with the wrong hash or owner. Validate it at the owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hint {
    /// The key's hash. All of it should be well mixed; the low 8 bits are ignored.
    pub hash: u64,
    /// The node that holds the entry.
    pub owner: Owner,
    /// Where it lies there.
    pub place: Place,
}

impl Hint {
    /// Fills the unused part of buffers.
    pub(crate) const BLANK: Self = Self { hash: 0, owner: Owner::new(0), place: Place(u64::MAX) };
}

/// The bits of a hash that a ring gives up for the owner and the ready flag.
pub(crate) const IGNORED_HASH_BITS: u32 = 8;

/// The owner in the low bits of a word.
#[inline]
pub(crate) fn unpack_owner(bits: u64) -> Owner {
    Owner::new(bits as usize % Owner::LIMIT)
}
