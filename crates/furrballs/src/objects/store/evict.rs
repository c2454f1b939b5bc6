//! Keeping within the bound.

use cmap_hazard::{Chain, KeyHash, Locked, Slot};
use pagealloc::Backoff;

use super::bound::Charge;
use super::departures::Departures;
use super::lanes::{Lane, LaneGuard};
use super::marks::Marks;
use super::write::Newcomer;
use super::{Store, wide};
use crate::Cause;
use crate::core::policy::ListPolicy;

/// The entries that a trim evicts before it lets go of its lane and drops them.
const TRIM_STEP: usize = 64;

type Lists = ListPolicy<Vec<u64>>;

impl<K, V> Store<K, V> {
    /// Charges the weight that a write has added, evicting until that fits.
    #[inline(always)]
    pub(super) fn settle_in<'a>(
        &'a self,
        mut lane: LaneGuard,
        mut newcomer: Newcomer,
        mut owed: i64,
        departures: &mut Departures<'a, K, V>,
    ) {
        let is_within_bound = loop {
            if owed <= 0 {
                self.bound.adjust(owed);
                break true;
            }
            match self.bound.try_charge(owed) {
                Charge::Made => break true,
                Charge::Outdated => break false,
                Charge::Refused => match self.evict(&mut lane, &mut newcomer, departures) {
                    Some(weight) => owed -= weight,
                    // Other lanes have every ticket, and cannot be waited for while this one is held.
                    None => {
                        self.bound.adjust(owed);
                        break false;
                    }
                },
            }
        };
        self.issue_held(&mut lane, &mut newcomer);
        drop(lane);
        self.review_room();
        if !is_within_bound {
            self.trim(newcomer, departures);
        }
    }

    /// Evicts until the weight is within the capacity. The caller holds no lock.
    #[cold]
    fn trim<'a>(&'a self, mut newcomer: Newcomer, departures: &mut Departures<'a, K, V>) {
        let (backoff, mut has_recalled) = (Backoff::new(), false);
        while self.bound.is_exceeded() {
            let mut lane = self.lanes.lock();
            let is_starved = (0..TRIM_STEP).take_while(|_| self.bound.is_exceeded()).any(|_| {
                let weight = self.evict(&mut lane, &mut newcomer, departures);
                weight.inspect(|weight| self.bound.adjust(-weight)).is_none()
            });
            self.issue_held(&mut lane, &mut newcomer);
            drop(lane);
            if !is_starved {
                departures.deliver();
                continue;
            }
            if std::mem::replace(&mut has_recalled, true) {
                // The newcomer alone may be too heavy, if the capacity has shrunk.
                newcomer = Newcomer::NONE;
                backoff.snooze();
            }
            self.lanes.recall_all();
        }
    }

    pub fn resize(&self, capacity: u64) {
        self.bound.set_capacity(capacity);
        self.fit_lists();
        self.review_room();
        self.trim(Newcomer::NONE, &mut Departures::new(self));
    }

    /// Evicts one entry and gives its weight, for the caller to account for.
    #[inline(always)]
    fn evict<'a>(
        &'a self,
        lane: &mut Lane,
        newcomer: &mut Newcomer,
        departures: &mut Departures<'a, K, V>,
    ) -> Option<i64> {
        match self.policy.lists() {
            None => self.sweep(lane, newcomer, departures),
            Some(lists) => self.evict_listed(lists, lane, newcomer, departures),
        }
    }

    #[inline(always)]
    pub(super) fn eviction_cause(&self, entry: &Locked<K, V>) -> Cause {
        self.unexpired(entry.slot(), Marks(entry.marks()))
            .map_or(Cause::Expired, |_| Cause::Evicted)
    }

    #[inline(never)]
    fn evict_listed<'a>(
        &'a self,
        lists: &Lists,
        lane: &mut Lane,
        newcomer: &Newcomer,
        departures: &mut Departures<'a, K, V>,
    ) -> Option<i64> {
        let mut spared = Vec::new();
        let weight = std::iter::from_fn(|| lists.force_victim()).find_map(|hash| {
            let hash = KeyHash(hash as u32);
            let chain = self.index.lock(hash);
            let is_newcomer = |slot| Some(slot) == newcomer.slot;
            let victim = self.evictable(&chain, hash).min_by_key(|&slot| is_newcomer(slot))?;
            if is_newcomer(victim) {
                spared.push(hash);
                return None;
            }
            let entry = self.slab.lock(victim, hash)?;
            let cause = self.eviction_cause(&entry);
            Some(self.unlink(lane, &chain, (hash, entry), cause, departures))
        });
        for hash in spared {
            self.relist(lists, &self.index.lock(hash), hash);
        }
        weight
    }

    fn evictable(&self, chain: &Chain<K, V>, hash: KeyHash) -> impl Iterator<Item = Slot> {
        let is_evictable =
            move |&slot: &Slot| self.slab.state(slot).hash() == hash && self.weight(slot) > 0;
        chain.candidates(hash).filter(is_evictable)
    }

    /// Makes the lists hold a hash just if some entry that can be evicted has it.
    /// Keys that share a hash thus share a place, but leave one at a time.
    #[inline(never)]
    pub(super) fn relist(&self, lists: &Lists, chain: &Chain<K, V>, hash: KeyHash) {
        let Some(slot) = self.evictable(chain, hash).next() else {
            return self.policy.forget(wide(hash));
        };
        let weight = self.weight(slot).min(u32::MAX.into()) as usize;
        lists.track(wide(hash), weight).expect("there is memory for the policy's lists");
    }

    pub(super) fn fit_lists(&self) {
        if let Some(lists) = self.policy.lists() {
            lists.set_capacity(self.bound.limit() as usize);
        }
    }
}
