//! Virtual slots: the unit in which keys move between shards.

use std::sync::Arc;

/// One of the [`Slot::COUNT`] classes into which keys hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Slot(u16);

impl Slot {
    /// How many slots there are.
    pub const COUNT: usize = 1024;

    /// The slot of `key`: its XXH3-64 modulo [`Slot::COUNT`], the same in every process.
    #[inline]
    pub fn of(key: impl AsRef<[u8]>) -> Self {
        Self((xxhash_rust::xxh3::xxh3_64(key.as_ref()) % Self::COUNT as u64) as u16)
    }

    /// Every slot, in order.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..Self::COUNT as u16).map(Self)
    }

    /// The slot's number, below [`Slot::COUNT`].
    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// An immutable set of slots that is cheap to clone. Build one with `collect`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Slots(Option<Arc<[u64; Slot::COUNT / 64]>>);

impl Slots {
    /// Whether `slot` is in the set.
    pub fn contains(&self, slot: Slot) -> bool {
        let index = slot.index();
        self.0.as_ref().is_some_and(|bits| bits[index / 64] >> (index % 64) & 1 == 1)
    }

    /// Whether the slot of `key` is in the set.
    pub fn covers(&self, key: &[u8]) -> bool {
        !self.is_empty() && self.contains(Slot::of(key))
    }

    /// Whether the set has no slots.
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// The slots, in order.
    pub fn iter(&self) -> impl Iterator<Item = Slot> {
        Slot::all().filter(|&slot| self.contains(slot))
    }
}

impl FromIterator<Slot> for Slots {
    fn from_iter<I: IntoIterator<Item = Slot>>(slots: I) -> Self {
        let mut bits = None;
        for index in slots.into_iter().map(Slot::index) {
            bits.get_or_insert([0; Slot::COUNT / 64])[index / 64] |= 1 << (index % 64);
        }
        Self(bits.map(Arc::new))
    }
}
