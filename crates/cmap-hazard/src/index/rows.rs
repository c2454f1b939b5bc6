//! Buckets, each followed by its hints if keys or values can point anywhere.
//!
//! Lying together, the two lines cost one walk of the page tables.

use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr::NonNull;

use super::bucket::{Bucket, Tag};
use super::hints::{Hint, Hints};
use crate::segments::Segments;
use crate::{Slot, prefetch};

/// What a position holds.
#[derive(Clone, Copy)]
pub struct Item {
    pub tag: Tag,
    pub slot: Slot,
    pub hint: Hint,
}

pub struct Rows<K, V> {
    /// The odd ones of a table with hints are used only as [`Hints`].
    lines: Segments<Bucket>,
    entries: PhantomData<fn(K, V)>,
}

impl<K, V> Default for Rows<K, V> {
    fn default() -> Self {
        Self { lines: Segments::default(), entries: PhantomData }
    }
}

impl<K, V> Rows<K, V> {
    const LINES: u32 = 1 + Hints::<K, V>::ARE_KEPT as u32;

    /// A row, if its segment has been made.
    #[inline(always)]
    pub fn get(&self, number: u32) -> Option<Row<'_, K, V>> {
        let lines = self.lines.run(number, Self::LINES)?;
        Some(Row { lines: NonNull::from(lines).cast(), rows: PhantomData })
    }

    pub fn get_or_make(&self, number: u32) -> Row<'_, K, V> {
        self.lines.get_or_make(number * Self::LINES);
        self.get(number).expect("the segment has been made")
    }
}

pub struct Row<'a, K, V> {
    /// One pointer to both lines, since a row is copied often.
    lines: NonNull<Bucket>,
    rows: PhantomData<&'a Rows<K, V>>,
}

// SAFETY: a row is a shared reference to atomic integers.
unsafe impl<K, V> Send for Row<'_, K, V> {}
// SAFETY: as above.
unsafe impl<K, V> Sync for Row<'_, K, V> {}

impl<K, V> Clone for Row<'_, K, V> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K, V> Copy for Row<'_, K, V> {}

impl<K, V> Deref for Row<'_, K, V> {
    type Target = Bucket;

    #[inline(always)]
    fn deref(&self) -> &Bucket {
        self.bucket()
    }
}

impl<'a, K, V> Row<'a, K, V> {
    #[inline(always)]
    pub fn bucket(self) -> &'a Bucket {
        // SAFETY: the pointer was made from a reference that lives for `'a`.
        unsafe { self.lines.as_ref() }
    }

    #[inline(always)]
    pub fn hints(self) -> Option<&'a Hints<K, V>> {
        // SAFETY: if hints are kept, that reference was to two lines, and the second is never used as a
        // bucket. They are kept only outside loom, where both types are one line of atomic integers.
        Hints::<K, V>::ARE_KEPT.then(|| unsafe { self.lines.add(1).cast().as_ref() })
    }

    #[inline(always)]
    pub fn prefetch_hints(self) {
        self.hints().into_iter().for_each(|hints| prefetch::line(hints));
    }

    #[inline(always)]
    pub fn hint(self, position: usize) -> Hint {
        self.hints().map_or(Hint::default(), |hints| hints.get(position))
    }

    #[inline(always)]
    pub fn set_hint(self, position: usize, hint: Hint) {
        self.hints().into_iter().for_each(|hints| hints.set(position, hint));
    }
}

/// For the holder of the chain's lock.
impl<K, V> Row<'_, K, V> {
    #[inline(always)]
    pub fn set(self, position: usize, item: Item) {
        self.bucket().set(position, (item.tag, item.slot));
        self.set_hint(position, item.hint);
    }

    #[inline(always)]
    pub fn push(self, item: Item) {
        self.set_hint(self.bucket().push((item.tag, item.slot)), item.hint);
    }

    #[inline(always)]
    pub fn pop(self) -> Item {
        let (position, tag, slot) = self.bucket().pop();
        Item { tag, slot, hint: self.hint(position) }
    }
}
