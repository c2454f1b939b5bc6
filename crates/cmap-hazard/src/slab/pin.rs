//! Reading an entry.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};

use pagealloc::Backoff;

use super::hazards::Hazard;
use super::state::{CROWDED, PHASE, PIN, WARMER};
use super::{Node, Phase, Slab, Slot, State};
use crate::prefetch::Intent;
use crate::{KeyHash, dispose};

/// Who wants a pin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reader {
    /// A thread, by a small number. Threads that share a number are slower, but no less safe.
    Thread(usize),
    /// A writer or a visit, whose pins are always counted and make no entry hot.
    Rare,
}

/// Keeps an entry as it is. Dropping the last pin of a removed entry drops its key and value.
pub struct Pin<'a, K, V> {
    pub(super) slab: &'a Slab<K, V>,
    pub(super) node: &'a Node<K, V>,
    /// `None` if the pin is counted in the slot's word.
    pub(super) hazard: Option<&'a Hazard>,
    pub(super) slot: Slot,
    pub(super) state: State,
}

impl<K, V> Slab<K, V> {
    /// Pins a slot's entry by hazard, if it is hot and nothing is in the way.
    #[inline(always)]
    pub(crate) fn try_guard(&self, slot: Slot, reader: usize) -> Option<Pin<'_, K, V>> {
        let (hazard, node) = (self.hazards.of(reader)?, self.nodes.get(slot.0)?);
        let state = State(node.state.load(Relaxed));
        if !(state.is_live_and_hot() && hazard.publish(slot)) {
            return None;
        }
        let pin = Pin { slab: self, node, hazard: Some(hazard), slot, state };
        // Pairs with the release that unlocks the slot, and with the lock: see `publish`.
        (node.state.load(SeqCst) == state.0).then_some(pin)
    }

    /// Pins a slot's entry if it has this hash and nothing is in the way.
    #[inline(always)]
    pub(crate) fn try_pin(
        &self,
        slot: Slot,
        hash: KeyHash,
        reader: Reader,
    ) -> Option<Pin<'_, K, V>> {
        let node = self.nodes.get(slot.0)?;
        if reader == Reader::Rare {
            Intent::Write.prefetch(node);
        }
        let seen = State(node.state.load(Relaxed));
        let step = match reader {
            _ if seen.hash() != hash => return None,
            Reader::Rare => PIN,
            Reader::Thread(_) if !seen.is_hot() => PIN + WARMER,
            Reader::Thread(reader) => match self.try_guard(slot, reader) {
                Some(pin) => return (pin.state.hash() == hash).then_some(pin),
                None => {
                    self.hazards.enrol(reader);
                    PIN
                }
            },
        };
        let state = State(seen.0.wrapping_add(step));
        // Pairs with the release that unlocks the slot.
        let count = || node.state.compare_exchange(seen.0, state.0, Acquire, Relaxed).is_ok();
        (seen.is_live_with(hash, CROWDED) && count()).then(|| Pin {
            slab: self,
            node,
            hazard: None,
            slot,
            state,
        })
    }

    #[cold]
    #[inline(never)]
    fn settle_debt(&self, slot: Slot) {
        self.unpin(self.node(slot), slot);
    }

    /// Pins a slot's entry, if it has one with this hash.
    #[inline]
    pub fn pin(&self, slot: Slot, hash: KeyHash, reader: Reader) -> Option<Pin<'_, K, V>> {
        let backoff = Backoff::new();
        loop {
            if let Some(pin) = self.try_pin(slot, hash, reader) {
                return Some(pin);
            }
            let state = self.state(slot);
            if state.hash() != hash || matches!(state.phase(), Phase::Free | Phase::Retired) {
                return None;
            }
            backoff.snooze();
        }
    }

    /// Gives up a counted pin.
    #[inline(always)]
    fn unpin(&self, node: &Node<K, V>, slot: Slot) {
        // Releases this pin's reads to whoever takes the entry, and acquires those of the other pins.
        let before = State(node.state.fetch_sub(PIN, AcqRel));
        if before.phase() == Phase::Retired && before.pins() == 1 {
            self.free_retired(node, slot);
        }
    }

    #[cold]
    #[inline(never)]
    fn free_retired(&self, node: &Node<K, V>, slot: Slot) {
        // SAFETY: a retired slot is initialised, has no valid hazard without a debt, and cannot be
        // pinned or locked. The caller gave up its last pin.
        let (key, value) = unsafe { node.take() };
        // Pairs with the acquire in `fill`.
        node.state.fetch_and(!PHASE, Release);
        self.release([slot]);
        dispose(key);
        dispose(value);
    }
}

impl<K, V> Pin<'_, K, V> {
    /// The key and the value.
    #[inline(always)]
    pub fn entry(&self) -> &(K, V) {
        // SAFETY: the slot was live when it was pinned, so it is initialised, and nothing writes or
        // takes an entry that has a pin.
        self.node.entry.with(|entry| unsafe { (*entry).assume_init_ref() })
    }

    /// Where the entry is.
    #[inline(always)]
    pub fn slot(&self) -> Slot {
        self.slot
    }

    /// The slot's word when it was pinned.
    #[inline(always)]
    pub fn state(&self) -> State {
        self.state
    }

    /// Counts a read on the cache line of the pin's hazard, and gives that hazard's count. A counted pin
    /// has no hazard.
    #[inline(always)]
    pub fn tally(&self) -> Option<u64> {
        let tally = &self.hazard?.tally;
        let count = tally.load(Relaxed).wrapping_add(1);
        tally.store(count, Relaxed);
        Some(count)
    }

    /// Changes the marks, unless the slot's word has changed since it was pinned.
    #[inline(always)]
    pub fn try_remark(&self, marks: u16) {
        // A pin's state is never locked.
        let marked = self.state.with_marks(marks);
        let _ = self.node.state.compare_exchange(self.state.0, marked.0, Relaxed, Relaxed);
    }
}

impl<K, V> Drop for Pin<'_, K, V> {
    #[inline(always)]
    fn drop(&mut self) {
        match self.hazard {
            None => self.slab.unpin(self.node, self.slot),
            Some(hazard) if hazard.withdraw() => self.slab.settle_debt(self.slot),
            Some(_) => {}
        }
    }
}

/// The remover's pin of an entry that had readers. Drop it under no lock.
pub struct Retired<'a, K, V> {
    pub(super) pin: Pin<'a, K, V>,
}

impl<K, V> Retired<'_, K, V> {
    /// The key and the value.
    pub fn entry(&self) -> &(K, V) {
        self.pin.entry()
    }

    /// A pin that keeps the slab alive instead of borrowing it.
    ///
    /// # Panics
    ///
    /// Unless the entry is of `slab`.
    pub fn into_owned(self, slab: &Arc<Slab<K, V>>) -> OwnedPin<K, V> {
        assert!(std::ptr::eq(self.pin.slab, &**slab));
        self.pin.node.state.fetch_add(PIN, Relaxed);
        OwnedPin { slab: slab.clone(), slot: self.pin.slot }
    }
}

/// A [`Pin`] without a lifetime.
pub struct OwnedPin<K, V> {
    slab: Arc<Slab<K, V>>,
    slot: Slot,
}

impl<K, V> OwnedPin<K, V> {
    /// The key and the value.
    pub fn entry(&self) -> &(K, V) {
        // SAFETY: `self` holds a counted pin.
        self.slab.node(self.slot).entry.with(|entry| unsafe { (*entry).assume_init_ref() })
    }
}

impl<K, V> Drop for OwnedPin<K, V> {
    fn drop(&mut self) {
        self.slab.unpin(self.slab.node(self.slot), self.slot);
    }
}
