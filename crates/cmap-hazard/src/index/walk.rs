//! Visiting every entry while the table changes.
//!
//! Each hash belongs to exactly one of the homes that are visited, and all the entries with one hash
//! are pinned at one moment. So no key is seen twice, and none that stays is missed.

use pagealloc::Backoff;

use super::{Absence, Chain, Geometry, Index};
use crate::{KeyHash, Pin, Reader, Slab, Slot};

/// How many homes ahead of the visit their keys' and values' pointees are prefetched. The entries
/// themselves are twice as far ahead.
const AHEAD: u32 = 2;
/// A table with fewer homes than this fits the processor's cache.
const LEAST_PREFETCHED: u32 = 512;

/// The homes that a visit has yet to reach.
struct Tour<'a, K, V> {
    index: &'a Index<K, V>,
    slab: &'a Slab<K, V>,
    /// As of the start.
    geometry: Geometry,
    next_home: u32,
    /// Homes that were split off since the start, each with the mask that it had then.
    offshoots: Vec<(u32, u32)>,
}

impl<K, V> Tour<'_, K, V> {
    /// A home, and the mask of the hashes that it stands for.
    #[inline]
    fn next(&mut self) -> Option<(u32, u32)> {
        self.offshoots.pop().or_else(|| {
            let number = Some(self.next_home).filter(|&number| number < self.geometry.homes)?;
            self.next_home += 1;
            if self.geometry.homes >= LEAST_PREFETCHED {
                let Self { index, slab, .. } = self;
                index.prefetch_entries(slab, number + 2 * AHEAD);
                index.slots_at(number + AHEAD).for_each(|slot| slab.prefetch_pointees(slot));
            }
            Some((number, self.geometry.mask_of(number)))
        })
    }

    /// Adds the homes that had been split off one by the time of its visit, when it had `present_mask`.
    #[inline]
    fn add_offshoots(&mut self, (number, mut mask): (u32, u32), present_mask: u32) {
        while mask < present_mask {
            self.offshoots.push((number + mask + 1, mask << 1 | 1));
            mask = mask << 1 | 1;
        }
    }
}

/// A pin of each entry in turn. It holds no lock between items.
pub struct Walk<'a, K, V> {
    tour: Tour<'a, K, V>,
    /// What is left of the home in hand, and the proof that the home is unchanged.
    listed: Vec<(KeyHash, Slot)>,
    listing: Option<Absence<'a, K, V>>,
    pinned: Vec<Pin<'a, K, V>>,
}

impl<K, V> Index<K, V> {
    fn tour<'a>(&'a self, slab: &'a Slab<K, V>) -> Tour<'a, K, V> {
        Tour { index: self, slab, geometry: self.geometry(), next_home: 0, offshoots: Vec::new() }
    }

    /// Goes through the entries in no particular order.
    pub fn walk<'a>(&'a self, slab: &'a Slab<K, V>) -> Walk<'a, K, V> {
        Walk { tour: self.tour(slab), listed: Vec::new(), listing: None, pinned: Vec::new() }
    }

    /// Locks each hash's chain once. Drop each chain before asking for the next.
    pub fn chains<'a>(&'a self, slab: &'a Slab<K, V>) -> impl Iterator<Item = Chain<'a, K, V>> {
        let mut tour = self.tour(slab);
        std::iter::from_fn(move || {
            let (number, mask) = tour.next()?;
            let chain = self.lock_home(number);
            tour.add_offshoots((number, mask), self.geometry().mask_of(number));
            Some(chain)
        })
    }
}

impl<K, V> Walk<'_, K, V> {
    fn list_next_home(&mut self) -> Option<()> {
        let Tour { index, slab, .. } = self.tour;
        let (number, mask) = self.tour.next()?;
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
                self.tour.add_offshoots((number, mask), present_mask);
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
        let (chain, slab) = (self.tour.index.lock(hash), self.tour.slab);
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
                && let Some(pin) = self.tour.slab.try_pin(slot, hash, Reader::Rare)
                && is_unchanged()
            {
                return Some(pin);
            }
            self.pin_all(hash);
        }
    }
}
