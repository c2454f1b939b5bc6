//! Filling, replacing and removing an entry.

use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use pagealloc::Backoff;

use super::state::{CROWDED, HEAT, HOT, PIN};
use super::{FIRST_SLOT, Node, Phase, Pin, Retired, Slab, Slot, State};
use crate::KeyHash;

/// With no more readers than this, looking at their hazards costs a writer little.
const FEW_READERS: u32 = 4;

/// A slot that no one else can pin, lock or mark. Its older pins stay. Dropping this makes it live.
pub struct Locked<'a, K, V> {
    slab: &'a Slab<K, V>,
    node: &'a Node<K, V>,
    slot: Slot,
    /// The word when it was locked. Only its pins can have changed, and only downward.
    locked: State,
    /// That word with the holder's changes.
    next: State,
}

/// An entry that has left its slot, or will.
pub enum Removed<'a, K, V> {
    /// Nobody was reading it. The slot is free, and is the caller's to fill or release.
    Taken(K, V),
    /// It has readers. The last pin to be dropped releases the slot.
    Pinned(Retired<'a, K, V>),
}

impl<K, V> Slab<K, V> {
    /// Puts an entry in a slot that the caller has [reserved](Self::reserve). The slot keeps its marks.
    ///
    /// # Panics
    ///
    /// If the slot is not free, or is one that is never reserved.
    #[inline(always)]
    pub fn fill(&self, slot: Slot, hash: KeyHash, entry: (K, V)) -> Locked<'_, K, V> {
        assert!(slot.0 >= FIRST_SLOT);
        let node = self.node(slot);
        let claimed = |seen: State| State::new(hash, Phase::Locked).with_marks(seen.marks());
        let claim = |word| (State(word).phase() == Phase::Free).then(|| claimed(State(word)).0);
        // Pairs with the release that freed the slot.
        let seen = node.state.fetch_update(SeqCst, Relaxed, claim).expect("the slot is free");
        // SAFETY: a free slot has no pin, and the claim has shut out every other writer.
        node.entry.with_mut(|place| unsafe { _ = (*place).write(entry) });
        let locked = claimed(State(seen));
        Locked { slab: self, node, slot, locked, next: locked }
    }

    /// Locks a slot, if it has a live entry with this hash.
    #[inline(always)]
    pub fn lock(&self, slot: Slot, hash: KeyHash) -> Option<Locked<'_, K, V>> {
        self.lock_node(self.nodes.get(slot.0)?, slot, hash, 0)
    }

    /// The caller gives up `own` counted pins if this succeeds.
    #[inline(always)]
    fn lock_node<'a>(
        &'a self,
        node: &'a Node<K, V>,
        slot: Slot,
        hash: KeyHash,
        own: u64,
    ) -> Option<Locked<'a, K, V>> {
        let backoff = Backoff::new();
        loop {
            let seen = State(node.state.load(Acquire));
            if seen.is_live_with(hash, 0) {
                let locked = State(seen.0 - own).in_phase(Phase::Locked);
                // Pairs with the releases that unlock and unpin, and with `Hazard::publish`. Sequential
                // consistency also lets callers order their own flags against the lock.
                if node.state.compare_exchange(seen.0, locked.0, SeqCst, Relaxed).is_ok() {
                    return Some(Locked { slab: self, node, slot, locked, next: locked });
                }
            } else if seen.hash() == hash && seen.phase() == Phase::Locked {
                backoff.snooze();
            } else {
                return None;
            }
        }
    }
}

impl<'a, K, V> Pin<'a, K, V> {
    /// Trades the pin for the slot's lock.
    ///
    /// # Errors
    ///
    /// The pin, if its entry has been removed.
    #[inline(always)]
    pub fn lock(self) -> Result<Locked<'a, K, V>, Self> {
        let own = if self.hazard.is_none() { PIN } else { 0 };
        let Some(locked) = self.slab.lock_node(self.node, self.slot, self.state.hash(), own) else {
            return Err(self);
        };
        // Only a removal incurs debts, and the slot was live.
        if let Some(hazard) = ManuallyDrop::new(self).hazard {
            hazard.withdraw();
        }
        Ok(locked)
    }
}

impl<'a, K, V> Locked<'a, K, V> {
    /// Where the entry is.
    #[inline(always)]
    pub fn slot(&self) -> Slot {
        self.slot
    }

    /// The slot's marks.
    #[inline(always)]
    pub fn marks(&self) -> u16 {
        self.next.marks()
    }

    /// Changes the marks, as of the moment when the slot is unlocked.
    #[inline(always)]
    pub fn set_marks(&mut self, marks: u16) {
        self.next = self.next.with_marks(marks);
    }

    /// Chooses how a new entry's first reads will pin it, given whether it is likely to be read before it
    /// is next written. Hazards make those reads quicker, and that write slower by a cache miss for each
    /// other reader.
    #[inline(always)]
    pub fn expect_reads(&mut self, is_likely: bool) {
        let is_hot = self.slab.hazards.enrolled() <= if is_likely { FEW_READERS } else { 1 };
        self.next = State(self.next.0 | if is_hot { HOT } else { 0 });
    }

    /// Whether there is no pin. Then there can be none until the slot is unlocked.
    #[inline(always)]
    fn is_unpinned(&self) -> bool {
        // The lock acquired the reads of every earlier counted pin, and `readers` those of hazards.
        self.locked.pins() == 0
            && (!self.locked.is_hot() || self.slab.hazards.readers(self.slot).next().is_none())
    }

    /// Exchanges the entry with another of the same hash, unless it is pinned. Says whether it did.
    #[inline(always)]
    #[must_use]
    pub fn swap(&mut self, entry: &mut (K, V)) -> bool {
        if !self.is_unpinned() {
            return false;
        }
        self.next = State(self.next.0 & !HEAT);
        // SAFETY: a locked slot is initialised, and with no pin the lock gives sole access.
        self.node
            .entry
            .with_mut(|place| std::mem::swap(unsafe { (*place).assume_init_mut() }, entry));
        true
    }

    /// As [`swap`](Self::swap), for an entry with another hash. The caller holds both hashes' chains, and
    /// the new one until the slot is unlocked.
    #[inline(always)]
    #[must_use]
    pub fn reassign(&mut self, hash: KeyHash, entry: &mut (K, V)) -> bool {
        let is_swapped = self.swap(entry);
        if is_swapped {
            self.next = State::new(hash, Phase::Locked).with_marks(self.marks());
        }
        is_swapped
    }

    /// Ends the entry's life. No new pin can be had of it.
    #[inline(always)]
    pub fn remove(self) -> Removed<'a, K, V> {
        let this = ManuallyDrop::new(self);
        if !this.is_unpinned() {
            return Removed::Pinned(ManuallyDrop::into_inner(this).retire());
        }
        // SAFETY: as in `swap`, and the slot is free from here on.
        let (key, value) = unsafe { this.node.take() };
        this.unlock(Phase::Free, 0);
        Removed::Taken(key, value)
    }

    #[cold]
    fn retire(self) -> Retired<'a, K, V> {
        let this = ManuallyDrop::new(self);
        if this.locked.is_hot() {
            this.slab.hazards.incur_debts(this.slot, &this.node.state);
        }
        this.unlock_beside_pins(Phase::Retired, PIN);
        Retired { pin: this.pin(Phase::Retired) }
    }

    /// Unlocks the slot, and keeps its entry pinned.
    ///
    /// # Panics
    ///
    /// If the entry has more counted pins than readers can take. Trading a pin back never does that.
    pub fn into_pin(self) -> Pin<'a, K, V> {
        assert!(self.locked.pins() <= CROWDED, "the count of pins would overflow");
        let this = ManuallyDrop::new(self);
        this.unlock(Phase::Live, PIN);
        this.pin(Phase::Live)
    }

    fn pin(&self, phase: Phase) -> Pin<'a, K, V> {
        let Self { slab, node, slot, next, .. } = *self;
        Pin { slab, node, hazard: None, slot, state: next.in_phase(phase) }
    }

    #[inline(always)]
    fn unlock(&self, phase: Phase, pins: u64) {
        if self.locked.pins() > 0 {
            return self.unlock_beside_pins(phase, pins);
        }
        // Pairs with the acquires that pin, lock and fill. With no count to give up, nobody else writes
        // a locked word.
        self.node.state.store(self.next.in_phase(phase).0 + pins, Release);
    }

    #[inline(always)]
    fn unlock_beside_pins(&self, phase: Phase, pins: u64) {
        let change = (self.next.in_phase(phase).0 + pins).wrapping_sub(self.locked.0);
        // Pairs with the acquires that pin, lock and unpin.
        self.node.state.fetch_add(change, Release);
    }
}

impl<K, V> Drop for Locked<'_, K, V> {
    #[inline(always)]
    fn drop(&mut self) {
        self.unlock(Phase::Live, 0);
    }
}
