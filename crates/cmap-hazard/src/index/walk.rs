//! Visiting every entry while the table changes.
//!
//! Each hash belongs to exactly one of the homes that are visited, and all the entries with one hash
//! are pinned at one moment. So no key is seen twice, and none that stays is missed.

use pagealloc::Backoff;

use super::{Absence, Geometry, Index};
use crate::{KeyHash, Pin, Reader, Slab, Slot};

/// How many homes ahead of the visit their keys' and values' pointees are prefetched. The entries
/// themselves are twice as far ahead.
const AHEAD: u32 = 2;

/// A pin of each entry in turn. It holds no lock between items.
pub struct Walk<'a, K, V> {
    index: &'a Index<K, V>,
    slab: &'a Slab<K, V>,
    /// As of the start.
    geometry: Geometry,
    next_home: u32,
    /// Homes that were split off since the start, each with the mask that it had then.
    offshoots: Vec<(u32, u32)>,
    /// What is left of the home in hand, and the proof that the home is unchanged.
    listed: Vec<(KeyHash, Slot)>,
    listing: Option<Absence<'a, K, V>>,
    pinned: Vec<Pin<'a, K, V>>,
}

impl<K, V> Index<K, V> {
    /// Goes through the entries in no particular order.
    pub fn walk<'a>(&'a self, slab: &'a Slab<K, V>) -> Walk<'a, K, V> {
        let (offshoots, listed, pinned) = Default::default();
        let geometry = self.geometry();
        Walk { index: self, slab, geometry, next_home: 0, offshoots, listed, listing: None, pinned }
    }
}

impl<K, V> Walk<'_, K, V> {
    fn list_next_home(&mut self) -> Option<()> {
        let (index, slab) = (self.index, self.slab);
        let (number, mut mask) = self.offshoots.pop().or_else(|| {
            let number = Some(self.next_home).filter(|&number| number < self.geometry.homes)?;
            self.next_home += 1;
            index.prefetch_entries(slab, number + 2 * AHEAD);
            index.slots_at(number + AHEAD).for_each(|slot| slab.prefetch_pointees(slot));
            Some((number, self.geometry.mask_of(number)))
        })?;
        let (home, backoff) = (index.home(number), Backoff::new());
        loop {
            let listing = Absence { index, home, version: home.version() };
            let present_mask = index.geometry().mask_of(number);
            let mut next = Some(home);
            while let Some(bucket) = next {
                for slot in bucket.slots() {
                    self.listed.push((slab.hash(slot), slot));
                }
                next = index.after(bucket).filter(|_| listing.holds());
            }
            if listing.holds() {
                while mask < present_mask {
                    self.offshoots.push((number + mask + 1, mask << 1 | 1));
                    mask = mask << 1 | 1;
                }
                self.listing = Some(listing);
                return Some(());
            }
            self.listed.clear();
            backoff.snooze();
        }
    }

    #[inline(never)]
    fn pin_all(&mut self, hash: KeyHash) {
        self.listed.retain(|listed| listed.0 != hash);
        let (chain, slab) = (self.index.lock(hash), self.slab);
        self.pinned
            .extend(chain.candidates(hash).filter_map(|it| slab.pin(it, hash, Reader::Rare)));
    }
}

impl<'a, K, V> Iterator for Walk<'a, K, V> {
    type Item = Pin<'a, K, V>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(pin) = self.pinned.pop() {
                return Some(pin);
            }
            let Some((hash, slot)) = self.listed.pop() else {
                self.list_next_home()?;
                continue;
            };
            let is_unchanged = || self.listing.as_ref().is_some_and(Absence::holds);
            if self.listed.iter().all(|listed| listed.0 != hash)
                && is_unchanged()
                && let Some(pin) = self.slab.try_pin(slot, hash, Reader::Rare)
                && is_unchanged()
            {
                return Some(pin);
            }
            self.pin_all(hash);
        }
    }
}
