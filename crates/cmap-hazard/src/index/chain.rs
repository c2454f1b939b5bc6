//! Changing a chain of buckets under its lock.

use super::Index;
use super::bucket::{Link, Tag, WIDTH};
use super::rows::{Item, Row};
use crate::primitive::lock;
use crate::{Hint, KeyHash, Slot};

/// The lock of the entries that share a home. Look-ups that would miss there wait until it is dropped.
pub struct Chain<'a, K, V> {
    pub(super) index: &'a Index<K, V>,
    pub(super) home: Row<'a, K, V>,
}

impl<'a, K, V> Chain<'a, K, V> {
    #[inline(always)]
    fn buckets(&self) -> impl Iterator<Item = Row<'a, K, V>> {
        std::iter::successors(Some(self.home), |bucket| self.index.after(*bucket))
    }

    /// The slots that may have this hash. All that have it are among them.
    pub fn candidates(&self, hash: KeyHash) -> impl Iterator<Item = Slot> {
        self.buckets()
            .flat_map(move |it| it.bucket().matching(Tag::of(hash)).map(move |at| it.slot(at)))
    }

    #[inline(always)]
    fn place(&self, hash: KeyHash, slot: Slot) -> (Row<'a, K, V>, usize) {
        let mut bucket = self.home;
        loop {
            if let Some(at) = bucket.matching(Tag::of(hash)).find(|&at| bucket.slot(at) == slot) {
                return (bucket, at);
            }
            bucket = self.index.after(bucket).expect("the slot is in the chain");
        }
    }

    /// Adds a slot.
    #[inline(always)]
    pub fn insert(&self, hash: KeyHash, slot: Slot, hint: Hint) {
        let bucket = if self.home.len() < WIDTH { self.home } else { self.bucket_with_room() };
        bucket.push(Item { tag: Tag::of(hash), slot, hint });
    }

    #[inline(never)]
    fn bucket_with_room(&self) -> Row<'a, K, V> {
        let last = self.buckets().last().unwrap_or(self.home);
        if last.len() < WIDTH {
            return last;
        }
        let mut links = lock(&self.index.links);
        let link = links.free.pop().unwrap_or_else(|| {
            links.made += 1;
            Link::new(links.made).expect("there are fewer buckets than slots")
        });
        let extension = self.index.extensions.get_or_make(link.get() - 1);
        last.set_next(Some(link));
        extension
    }

    /// Puts one slot in another's place.
    ///
    /// # Panics
    ///
    /// If `old` is not in the chain under this hash.
    #[inline]
    pub fn replace(&self, hash: KeyHash, old: Slot, new: Slot, hint: Hint) {
        let (bucket, position) = self.place(hash, old);
        bucket.set(position, Item { tag: Tag::of(hash), slot: new, hint });
    }

    /// Takes a slot out.
    ///
    /// # Panics
    ///
    /// If it is not in the chain under this hash.
    #[inline(always)]
    pub fn remove(&self, hash: KeyHash, slot: Slot) {
        let (bucket, position) = self.place(hash, slot);
        let last = self.pop();
        if last.slot != slot {
            bucket.set(position, last);
        }
    }

    #[inline(always)]
    fn pop(&self) -> Item {
        if self.home.next().is_none() { self.home.pop() } else { self.pop_extension() }
    }

    #[inline(never)]
    fn pop_extension(&self) -> Item {
        let (mut before, mut last) = (self.home, self.home);
        while let Some(next) = self.index.after(last) {
            (before, last) = (last, next);
        }
        let item = last.pop();
        if last.len() == 0 {
            let link = before.next();
            before.set_next(None);
            lock(&self.index.links).free.extend(link);
        }
        item
    }

    /// Takes every slot out.
    #[inline(always)]
    pub fn drain(&self, mut take: impl FnMut(Slot, Hint)) {
        while self.home.len() > 0 {
            let item = self.pop();
            take(item.slot, item.hint);
        }
    }
}

impl<K, V> Drop for Chain<'_, K, V> {
    #[inline(always)]
    fn drop(&mut self) {
        self.home.unlock();
    }
}
