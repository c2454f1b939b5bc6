//! Hazard slots that keep memory from being reused while it is borrowed.

use std::fmt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crossbeam_utils::CachePadded;

use crate::primitive::{AtomicU64, fence};
use crate::{Location, PoolId, cold_path};

/// How many slots a reader tries before it gives up.
const PROBES: usize = 4;
const FREE: u64 = 0;
const HELD: u64 = 1 << 63;
/// Marks a pin that is dropped before any user's code runs.
const BRIEF: u64 = 1 << 62;

/// A fixed number of slots in which readers announce the records that they borrow.
///
/// A reader pins, then checks that the record is still reachable. A reclaimer makes it unreachable,
/// then looks for pins. Each has a sequentially consistent fence between its two steps, so at
/// least one of them sees the other.
pub struct Pins {
    slots: Box<[CachePadded<AtomicU64>]>,
    /// No slot from this one on has ever been taken, which spares reclaimers most of them.
    used: AtomicU64,
    weight: CachePadded<AtomicUsize>,
}

/// Keeps a record's page from being reused, provided that the record was still reachable after the
/// pin was taken.
#[derive(Debug)]
pub struct Pin<'a> {
    slot: &'a AtomicU64,
    total: &'a AtomicUsize,
    weight: usize,
}

impl Pins {
    /// At least one slot, and otherwise `slots` rounded down to a power of two.
    pub fn new(slots: usize) -> Self {
        let slots = (0..1 << slots.max(1).ilog2()).map(|_| AtomicU64::new(FREE).into()).collect();
        Self { slots, used: AtomicU64::new(0), weight: Default::default() }
    }

    /// How many pins can be held at once.
    #[inline]
    pub fn slots(&self) -> usize {
        self.slots.len()
    }

    /// How many slots [`any`](Self::any) looks at.
    #[inline]
    pub fn used_slots(&self) -> usize {
        self.used.load(Relaxed) as usize
    }

    /// Pins a record, unless the slots near `reader` are taken or the weights of all pins would pass
    /// `max_weight`. A pin of no weight writes only its own slot.
    #[inline]
    pub fn pin(
        &self,
        reader: usize,
        record: (PoolId, Location),
        weight: usize,
        max_weight: usize,
    ) -> Option<Pin<'_>> {
        // Refused before it takes a slot, where others would count it for a moment.
        if weight > max_weight {
            return None;
        }
        let slot = self.take_slot(reader, record, HELD)?;
        let pin = Pin { slot, total: &self.weight, weight };
        (weight == 0 || self.weight.fetch_add(weight, Relaxed) + weight <= max_weight)
            .then_some(pin)
    }

    /// As [`pin`](Self::pin), for so short a time that others may wait for it. It has no weight.
    #[inline]
    pub(crate) fn pin_briefly(&self, reader: usize, record: (PoolId, Location)) -> Option<Pin<'_>> {
        let slot = self.take_slot(reader, record, HELD | BRIEF)?;
        Some(Pin { slot, total: &self.weight, weight: 0 })
    }

    /// A pin of no weight in one slot, if that is free.
    #[inline]
    pub(crate) fn pin_at(&self, slot: usize, record: (PoolId, Location)) -> Option<Pin<'_>> {
        Some(Pin { slot: self.try_take(slot, record, HELD)?, total: &self.weight, weight: 0 })
    }

    #[inline]
    fn take_slot(
        &self,
        reader: usize,
        record: (PoolId, Location),
        flags: u64,
    ) -> Option<&AtomicU64> {
        let slot = |probe| reader.wrapping_add(probe) & (self.slots.len() - 1);
        (0..PROBES).find_map(|probe| self.try_take(slot(probe), record, flags))
    }

    #[inline(always)]
    fn try_take(
        &self,
        index: usize,
        (pool, location): (PoolId, Location),
        flags: u64,
    ) -> Option<&AtomicU64> {
        if index >= self.used_slots() {
            cold_path();
            self.used.fetch_max(index as u64 + 1, Relaxed);
        }
        let mark = flags | (pool.index() as u64) << 32 | u64::from(location.bits());
        let slot = self.slots.get(index)?;
        slot.compare_exchange(FREE, mark, SeqCst, Relaxed).ok()?;
        // Pairs with the fence in `held`. On x86 the locked exchange is that fence already.
        if cfg!(any(loom, not(target_arch = "x86_64"))) {
            fence(SeqCst);
        }
        Some(slot)
    }

    /// Whether any pinned record satisfies `wanted`. Make the records unreachable first.
    pub fn any(&self, wanted: impl Fn(PoolId, Location) -> bool) -> bool {
        self.held(HELD).any(|(pool, location)| wanted(pool, location))
    }

    /// The records that may stay pinned for as long as a user likes.
    pub(crate) fn lasting(&self) -> impl Iterator<Item = (PoolId, Location)> {
        self.held(HELD | BRIEF)
    }

    /// The records whose marks have `HELD` and no other of `flags`. A pin that is not seen sees every
    /// store made before this call.
    #[inline]
    fn held(&self, flags: u64) -> impl Iterator<Item = (PoolId, Location)> {
        // Pairs with the fence in `try_take`, before which a reader has seen `used` cover its slot.
        fence(SeqCst);
        // Pairs with the release in `drop`, so a finished loan's reads precede any reuse.
        let marks = self.slots[..self.used_slots()].iter().map(|slot| slot.load(Acquire));
        marks.filter(move |mark| mark & flags == HELD).map(|mark| {
            (PoolId::new((mark >> 32) as u8 as usize), Location::from_bits(mark as u32))
        })
    }
}

impl fmt::Debug for Pins {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pins").field("slots", &self.slots()).finish_non_exhaustive()
    }
}

impl Drop for Pin<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.weight != 0 {
            self.total.fetch_sub(self.weight, Relaxed);
        }
        // Pairs with the acquire in `held`.
        self.slot.store(FREE, Release);
    }
}
