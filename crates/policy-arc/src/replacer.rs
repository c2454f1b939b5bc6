//! The replacement rules.

use crate::storage::{NoRoom, Storage};
use crate::table::List::{self, Frequent, FrequentGhosts, Recent, RecentGhosts};
use crate::table::{MAX_WEIGHT, Slot, Table};

/// How many hashes [`Replacer::access_all`] fetches from memory at once.
const BATCH: usize = 32;
/// The most ghosts that one call drops. Equal weights need one; a backlog waits for later calls.
const GHOSTS_PER_CALL: usize = 4;

/// How victims are chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// Adaptive replacement: balances entries used once against entries used again.
    Arc,
    /// The least recently used goes first.
    Lru,
}

/// The insert that victims are making room for. The paper evicts before it inserts, so the choice
/// of a victim must not count it.
#[derive(Clone, Copy, Debug, Default)]
struct Newcomer {
    recent_weight: u64,
    frequent_weight: u64,
    was_frequent_ghost: bool,
}

/// Tracks weighted hashes and chooses which to evict.
///
/// Weights count as at least 1 and at most 2<sup>30</sup> − 1. Keys that share a hash are one
/// entry here.
#[derive(Debug)]
pub struct Replacer<S = Vec<u64>> {
    table: Table<S>,
    rule: Rule,
    capacity: u64,
    /// The greatest common divisor of all weights so far; zero before the first. Counting in this
    /// unit makes any equal weights round exactly as the paper's pages do.
    unit: u32,
    /// The capacity in whole units: the paper's `c`.
    units: u64,
    /// The units that `Recent` should hold: the paper's `p`.
    target: f64,
    newcomer: Newcomer,
}

impl Replacer {
    /// An empty replacer on the heap, whose residents may weigh `capacity` in all.
    ///
    /// # Panics
    ///
    /// If the first 4 KiB cannot be allocated.
    pub fn new(rule: Rule, capacity: u64) -> Self {
        Self::with_storage(rule, capacity, Vec::new()).expect("out of memory")
    }
}

impl<S: Storage> Replacer<S> {
    /// An empty replacer in `storage`.
    ///
    /// # Errors
    ///
    /// If the storage refuses its first step.
    pub fn with_storage(rule: Rule, capacity: u64, storage: S) -> Result<Self, NoRoom> {
        let (table, newcomer) = (Table::new(storage)?, Newcomer::default());
        Ok(Self { table, rule, capacity, unit: 0, units: 0, target: 0.0, newcomer })
    }

    /// The storage.
    pub fn storage(&self) -> &S {
        self.table.storage()
    }

    /// The storage, for instance to hand it credit. Its words must be left alone.
    pub fn storage_mut(&mut self) -> &mut S {
        self.table.storage_mut()
    }

    /// The number of resident hashes.
    #[inline]
    pub fn len(&self) -> usize {
        self.table.size(Recent).count + self.table.size(Frequent).count
    }

    /// Whether no hash is resident.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The weight of the resident hashes.
    #[inline]
    pub fn weight(&self) -> u64 {
        self.weight_of(Recent) + self.weight_of(Frequent)
    }

    /// The weight above which [`next_victim`](Self::next_victim) evicts.
    pub fn capacity(&self) -> u64 {
        self.capacity
    }

    /// Changes the capacity. Any excess leaves through [`next_victim`](Self::next_victim).
    pub fn set_capacity(&mut self, capacity: u64) {
        self.capacity = capacity;
        self.units = capacity.checked_div(self.unit.into()).unwrap_or(0);
        self.target = self.target.min(self.units as f64);
    }

    /// Whether `hash` is resident. This is not an access.
    pub fn contains(&self, hash: u64) -> bool {
        self.resident(hash).is_some()
    }

    /// Records a hit, if `hash` is resident, and says whether it is.
    #[inline]
    pub fn access(&mut self, hash: u64) -> bool {
        let Some(slot) = self.resident(hash) else { return false };
        self.table.move_to(slot, Frequent, self.table.weight(slot));
        true
    }

    /// [`access`](Self::access) for each hash in turn, with their cache misses overlapped.
    pub fn access_all(&mut self, hashes: &[u64]) {
        for batch in hashes.chunks(BATCH) {
            self.table.warm::<BATCH>(batch);
            for &hash in batch {
                self.access(hash);
            }
        }
    }

    /// Makes sure that the next [`insert`](Self::insert) needs no memory.
    ///
    /// # Errors
    ///
    /// If the storage refuses to grow. Free some memory and try again, or insert all the same at
    /// the cost of a ghost.
    #[inline]
    pub fn reserve(&mut self) -> Result<(), NoRoom> {
        self.table.reserve()
    }

    /// Makes `hash` resident; if it already is, this is a hit with a new weight. Call
    /// [`next_victim`](Self::next_victim) afterwards until it gives `None`.
    ///
    /// # Errors
    ///
    /// If the storage refuses to grow and there is no ghost to give up. Nothing is then inserted;
    /// after one [`evict`](Self::evict) it will be.
    #[inline]
    pub fn insert(&mut self, hash: u64, weight: u32) -> Result<(), NoRoom> {
        let weight = self.note_weight(weight);
        let mut newcomer = Newcomer { frequent_weight: weight.into(), ..Newcomer::default() };
        if let Some(slot) = self.table.find(hash) {
            let list = self.table.list(slot);
            self.adapt(list, weight);
            newcomer.was_frequent_ghost = list == FrequentGhosts;
            self.table.move_to(slot, Frequent, weight);
        } else {
            if self.table.reserve().is_err() {
                self.table.remove(self.table.oldest(self.longer_ghosts()).ok_or(NoRoom)?);
            }
            if self.rule == Rule::Arc {
                newcomer = Newcomer { recent_weight: weight.into(), ..Newcomer::default() };
            }
            self.table.add(hash, if self.rule == Rule::Arc { Recent } else { Frequent }, weight);
        }
        self.newcomer = newcomer;
        self.settle();
        Ok(())
    }

    /// Evicts one hash if the residents outweigh the capacity. The latest insert goes last, and
    /// only if it alone is too heavy.
    #[inline]
    pub fn next_victim(&mut self) -> Option<u64> {
        if self.weight() > self.capacity { self.evict() } else { None }
    }

    /// Evicts one hash whatever the capacity; `None` if there is none.
    #[inline]
    pub fn evict(&mut self) -> Option<u64> {
        let (list, ghosts) =
            if self.recent_pays() { (Recent, RecentGhosts) } else { (Frequent, FrequentGhosts) };
        let slot = self.table.oldest(list)?;
        let hash = self.table.hash(slot);
        match self.rule {
            Rule::Arc => self.table.move_to(slot, ghosts, self.table.weight(slot)),
            Rule::Lru => self.table.remove(slot),
        }
        self.settle();
        self.drop_ghosts_while(Self::outnumbering_ghosts);
        Some(hash)
    }

    /// Forgets a resident hash, leaving no ghost, and says whether there was one.
    pub fn remove(&mut self, hash: u64) -> bool {
        let Some(slot) = self.resident(hash) else { return false };
        self.table.remove(slot);
        self.drop_ghosts_while(Self::outnumbering_ghosts);
        true
    }

    /// Changes the weight of a resident hash, and says whether there was one. This is not an
    /// access. Any excess leaves through [`next_victim`](Self::next_victim).
    pub fn reweigh(&mut self, hash: u64, weight: u32) -> bool {
        let Some(slot) = self.resident(hash) else { return false };
        let weight = self.note_weight(weight);
        self.table.reweigh(slot, weight);
        true
    }

    #[inline]
    fn resident(&self, hash: u64) -> Option<Slot> {
        self.table.find(hash).filter(|&slot| self.table.list(slot).is_resident())
    }

    #[inline]
    fn weight_of(&self, list: List) -> u64 {
        self.table.size(list).weight
    }

    /// Brings `weight` into range and makes the unit divide it.
    #[inline]
    fn note_weight(&mut self, weight: u32) -> u32 {
        let weight = weight.clamp(1, MAX_WEIGHT);
        if weight != self.unit && weight.checked_rem(self.unit) != Some(0) {
            let (mut unit, mut rest) = (weight, self.unit);
            while rest != 0 {
                (unit, rest) = (rest, unit % rest);
            }
            self.target *= f64::from(self.unit / unit);
            self.unit = unit;
            self.set_capacity(self.capacity);
        }
        weight
    }

    /// Moves the target towards the list whose ghost was hit, if `found_in` holds ghosts.
    #[inline]
    fn adapt(&mut self, found_in: List, weight: u32) {
        let (other, direction) = match found_in {
            RecentGhosts => (FrequentGhosts, 1.0),
            FrequentGhosts => (RecentGhosts, -1.0),
            Recent | Frequent => return,
        };
        let rarity = (self.weight_of(other) as f64 / self.weight_of(found_in) as f64).max(1.0);
        let step = direction * rarity * f64::from(weight / self.unit);
        self.target = (self.target + step).clamp(0.0, self.units as f64);
    }

    /// The paper's REPLACE: whether the victim comes from `Recent`.
    #[inline]
    fn recent_pays(&self) -> bool {
        let recent = self.weight_of(Recent).saturating_sub(self.newcomer.recent_weight);
        if recent == 0 {
            return self.weight_of(Frequent) == 0;
        }
        let units = recent as f64 / f64::from(self.unit);
        units > self.target
            || (units == self.target && self.newcomer.was_frequent_ghost)
            || self.weight_of(Frequent) <= self.newcomer.frequent_weight
    }

    /// Trims the ghosts and, once the residents fit, ends the latest insert.
    #[inline]
    fn settle(&mut self) {
        if self.weight() <= self.capacity {
            self.newcomer = Newcomer::default();
            self.drop_ghosts_while(Self::overweight_ghosts);
        }
    }

    #[inline]
    fn drop_ghosts_while(&mut self, excess: impl Fn(&Self) -> Option<Slot>) {
        for _ in 0..GHOSTS_PER_CALL {
            let Some(slot) = excess(self) else { break };
            self.table.remove(slot);
        }
    }

    /// The ghost to drop under the paper's bounds: `c` for the recent side and `2c` in all.
    #[inline]
    fn overweight_ghosts(&self) -> Option<Slot> {
        let capacity = self.units * u64::from(self.unit);
        let recent = self.weight_of(Recent) + self.weight_of(RecentGhosts);
        let all = recent + self.weight_of(Frequent) + self.weight_of(FrequentGhosts);
        if recent > capacity {
            self.table.oldest(RecentGhosts)
        } else if all > capacity.saturating_mul(2) {
            self.table.oldest(FrequentGhosts)
        } else {
            None
        }
    }

    /// Weight alone would let the ghosts of many small entries crowd out a few large residents.
    #[inline]
    fn outnumbering_ghosts(&self) -> Option<Slot> {
        let ghosts = self.table.size(RecentGhosts).count + self.table.size(FrequentGhosts).count;
        if ghosts > self.len() { self.table.oldest(self.longer_ghosts()) } else { None }
    }

    fn longer_ghosts(&self) -> List {
        std::cmp::max_by_key(FrequentGhosts, RecentGhosts, |&list| self.table.size(list).count)
    }
}
