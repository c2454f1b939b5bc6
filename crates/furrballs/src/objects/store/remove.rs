//! Removing entries.

use cmap_hazard::{Absence, Chain, KeyHash, Locked, Pin, Removed, Slot};
use equivalent::Equivalent;

use super::departures::Departures;
use super::lanes::Lane;
use super::marks::Marks;
use super::write::Guard;
use super::{Store, wide};
use crate::Cause;
use crate::core::load::WriteKind;

/// A lane with this many spares gives half of them back.
const MOST_SPARES: usize = 128;
/// The chains that are cleared before their entries are dropped.
const CLEAR_STEP: usize = 4;

impl<K, V> Store<K, V> {
    /// Removes a key if `guard` agrees. Then says whether the key had a live entry.
    #[inline(always)]
    pub fn remove<'a, Q: Equivalent<K> + ?Sized>(
        &'a self,
        (hash, key): (KeyHash, &Q),
        kind: WriteKind,
        guard: impl Guard,
        departures: &mut Departures<'a, K, V>,
    ) -> Option<bool> {
        self.expire_some();
        loop {
            if let Ok(outcome) =
                self.try_remove((hash, kind), self.find(hash, key), &guard, departures)
            {
                return outcome;
            }
        }
    }

    /// As [`remove`](Self::remove), for what a look-up found.
    ///
    /// # Errors
    ///
    /// If the key has changed since: the pin, if there was one.
    #[inline(always)]
    pub fn try_remove<'a>(
        &'a self,
        (hash, kind): (KeyHash, WriteKind),
        found: Result<Pin<'a, K, V>, Absence<'a, K, V>>,
        guard: &impl Guard,
        departures: &mut Departures<'a, K, V>,
    ) -> Result<Option<bool>, Option<Pin<'a, K, V>>> {
        let absence = match found {
            Ok(pin) => return self.remove_pinned(pin, kind, guard, departures).map_err(Some),
            Err(absence) => absence,
        };
        // With no load to stop, there is nothing to lock. One that has just stored has ended the absence.
        if self.core.loads.any_attached(wide(hash)).is_none() && guard(None) && absence.holds() {
            return Ok(Some(false));
        }
        let _chain = absence.lock().ok_or(None)?;
        Ok(guard(None).then(|| {
            self.core.loads.on_write(wide(hash), WriteKind::Conditional);
            false
        }))
    }

    #[inline(never)]
    fn remove_pinned<'a>(
        &'a self,
        pin: Pin<'a, K, V>,
        kind: WriteKind,
        guard: &impl Guard,
        departures: &mut Departures<'a, K, V>,
    ) -> Result<Option<bool>, Pin<'a, K, V>> {
        let hash = pin.state().hash();
        let mut lane = self.lanes.lock();
        let chain = self.index.lock(hash);
        let Some((mut entry, is_live)) = self.lock_if(pin, guard)? else { return Ok(None) };
        self.core.loads.on_write(wide(hash), kind);
        entry.set_marks(Marks(entry.marks()).ended_by(kind).0);
        let cause = if is_live { Cause::Removed } else { Cause::Expired };
        let weight = self.unlink(&mut lane, &chain, (hash, entry), cause, departures);
        drop(chain);
        self.bound.adjust(-weight);
        Ok(Some(is_live))
    }

    /// Removes the expired entries, and those for which `keep` is false.
    pub fn retain(&self, mut keep: impl FnMut(&K, &V) -> bool) {
        self.core.loads.detach_all();
        for pin in self.walk() {
            let (key, value) = pin.entry();
            let is_live = self.expiration(&pin).is_some();
            if !(is_live && keep(key, value)) {
                // A pinned entry is never overwritten in place, so this is the one that was judged.
                let is_as_judged = |live: Option<&_>| is_live || live.is_none();
                drop(self.remove_pinned(
                    pin,
                    WriteKind::Conditional,
                    &is_as_judged,
                    &mut Departures::new(self),
                ));
            }
        }
    }

    /// Goes by hash, since an update could carry a key's value into a slot that had been cleared already.
    pub fn clear(&self) {
        // A load that is storing its value just now holds its chain or the entry's slot.
        self.core.loads.detach_all();
        let (mut chains, mut departures) = (self.index.chains(&self.slab), Departures::new(self));
        loop {
            let (mut lane, mut weight, mut cleared) = (self.lanes.lock(), 0, 0);
            for chain in chains.by_ref().take(CLEAR_STEP) {
                chain.drain(|slot, _| {
                    weight += self.clear_slot(&mut lane, &chain, slot, &mut departures)
                });
                cleared += 1;
            }
            self.bound.adjust(-weight);
            drop(lane);
            departures.deliver();
            if cleared < CLEAR_STEP {
                return;
            }
        }
    }

    /// Gives the weight that was removed.
    #[inline(always)]
    fn clear_slot<'a>(
        &'a self,
        lane: &mut Lane,
        chain: &Chain<K, V>,
        slot: Slot,
        departures: &mut Departures<'a, K, V>,
    ) -> i64 {
        let hash = self.slab.state(slot).hash();
        let entry = self.slab.lock(slot, hash).expect("a chain's entries are live");
        self.core.loads.on_write(wide(hash), WriteKind::Conditional);
        let cause =
            self.unexpired(slot, Marks(entry.marks())).map_or(Cause::Expired, |_| Cause::Removed);
        self.delist(lane, chain, (hash, entry), cause, departures)
    }

    /// Takes an entry out of the index and the policy. Gives its weight, for the caller to account for.
    #[inline(always)]
    pub(super) fn unlink<'a>(
        &'a self,
        lane: &mut Lane,
        chain: &Chain<K, V>,
        (hash, entry): (KeyHash, Locked<'a, K, V>),
        cause: Cause,
        departures: &mut Departures<'a, K, V>,
    ) -> i64 {
        chain.remove(hash, entry.slot());
        self.delist(lane, chain, (hash, entry), cause, departures)
    }

    /// As [`unlink`](Self::unlink), for an entry that has just been taken out of its chain.
    #[inline(always)]
    fn delist<'a>(
        &'a self,
        lane: &mut Lane,
        chain: &Chain<K, V>,
        (hash, entry): (KeyHash, Locked<'a, K, V>),
        cause: Cause,
        departures: &mut Departures<'a, K, V>,
    ) -> i64 {
        let weight = self.weight(entry.slot());
        self.vacate(lane, entry, cause, departures);
        self.count_entries(-1);
        if let Some(lists) = self.policy.lists() {
            self.relist(lists, chain, hash);
        }
        weight.cast_signed()
    }

    /// Ends an entry that is no longer in the index. Its ticket, if it has one, stays with the slot.
    #[inline(always)]
    pub(super) fn vacate<'a>(
        &'a self,
        lane: &mut Lane,
        entry: Locked<'a, K, V>,
        cause: Cause,
        departures: &mut Departures<'a, K, V>,
    ) {
        let (slot, removed) = (entry.slot(), entry.remove());
        match removed {
            Removed::Pinned(_) => {}
            // The slot is hidden until it has been released.
            Removed::Taken(..) if self.weight(slot) == 0 => self.slab.release([slot]),
            Removed::Taken(..) => {
                if lane.spares.len() >= MOST_SPARES {
                    self.slab.release(lane.spares.drain(MOST_SPARES / 2..));
                }
                lane.spares.push(slot);
            }
        }
        departures.push(removed, cause);
    }
}
