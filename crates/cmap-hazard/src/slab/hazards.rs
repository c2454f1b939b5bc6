//! Where readers of hot entries say what they are reading, each on a cache line of its own.
//!
//! An entry that is removed under a hazard gets a counted pin on that reader's behalf, a *debt*. The
//! remover marks the debt in the hazard's word, and the reader exchanges that word as it ends. So either
//! the mark fails because the reader has ended, or the reader sees the mark and gives up the pin.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};

use super::state::{CROWDED, PIN};
use super::{FIRST_SLOT, Slot};
use crate::primitive::{AtomicU32, AtomicU64, order_store_before_load};
use crate::segments::{Segments, Zeroed};

/// A hazard names a slot, or is one of these.
const UNENROLLED: u64 = 0;
const IDLE: u64 = 1;
const _: () = assert!(IDLE < FIRST_SLOT as u64);
/// Set beside a slot's number.
const DEBT: u64 = 1 << 32;

#[derive(Default)]
#[repr(align(128))]
pub struct Hazard {
    word: AtomicU64,
    /// Changed only by the holder of the hazard.
    pub tally: AtomicU64,
    /// The tally when its thread last asked how far that had risen. It is only a hint.
    pub tally_seen: AtomicU64,
}

// SAFETY: it is all atomic integers.
unsafe impl Zeroed for Hazard {}

#[inline(always)]
fn naming(slot: Slot) -> u64 {
    slot.0.into()
}

impl Hazard {
    /// Fails if the hazard is in use or not enrolled. The caller must then look at the slot's state again.
    #[inline(always)]
    pub fn publish(&self, slot: Slot) -> bool {
        // Pairs with a writer's locking of the slot and its load in `names`: either the writer sees this
        // hazard, or the reader's next look sees the lock.
        let published = self.word.compare_exchange(IDLE, naming(slot), SeqCst, Relaxed).is_ok();
        order_store_before_load();
        published
    }

    /// Says whether there is a debt. The caller must then give up a counted pin of the slot.
    #[inline(always)]
    pub fn withdraw(&self) -> bool {
        // Releases the reads of the entry to `names` and `charge`, and acquires the pin from `charge`.
        self.word.swap(IDLE, AcqRel) & DEBT != 0
    }

    #[inline(always)]
    fn names(&self, slot: Slot) -> bool {
        self.word.load(SeqCst) == naming(slot)
    }

    /// Marks a debt, unless the reader has ended.
    fn charge(&self, slot: Slot) -> bool {
        // Pairs with `withdraw`.
        self.word.compare_exchange(naming(slot), naming(slot) | DEBT, AcqRel, Acquire).is_ok()
    }
}

pub struct Hazards {
    hazards: Segments<Hazard>,
    /// No hazard from this one on is enrolled.
    extent: AtomicU32,
    enrolled: AtomicU32,
    limit: usize,
}

impl Hazards {
    pub fn new(limit: usize) -> Self {
        let (hazards, extent, enrolled) = Default::default();
        Self { hazards, extent, enrolled, limit: limit.min(CROWDED as usize / 2) }
    }

    #[inline(always)]
    pub fn of(&self, reader: usize) -> Option<&Hazard> {
        self.hazards.get(reader as u32)
    }

    pub fn tally(&self) -> u64 {
        let hazards = (0..self.extent.load(Acquire)).filter_map(|reader| self.hazards.get(reader));
        hazards.map(|hazard| hazard.tally.load(Relaxed)).sum()
    }

    /// How many readers have a hazard.
    #[inline(always)]
    pub fn enrolled(&self) -> u32 {
        self.enrolled.load(Relaxed)
    }

    /// Gives a reader a hazard, if its number is under the limit.
    #[inline]
    pub fn enrol(&self, reader: usize) {
        if reader < self.limit
            && self.of(reader).is_none_or(|it| it.word.load(Relaxed) == UNENROLLED)
        {
            self.enrol_new(reader as u32);
        }
    }

    #[cold]
    fn enrol_new(&self, reader: u32) {
        // Every segment within the extent exists, so that a writer that sees the extent sees them all.
        (0..reader).for_each(|earlier| _ = self.hazards.get_or_make(earlier));
        let hazard = self.hazards.get_or_make(reader);
        // Pairs with the load in `readers`. The next line orders this before any use of the hazard.
        self.extent.fetch_max(reader + 1, SeqCst);
        if hazard.word.compare_exchange(UNENROLLED, IDLE, Release, Acquire).is_ok() {
            self.enrolled.fetch_add(1, Relaxed);
        }
    }

    /// The hazards that name a slot, which is locked.
    #[inline(always)]
    pub fn readers(&self, slot: Slot) -> impl Iterator<Item = &Hazard> {
        order_store_before_load();
        let hazards = (0..self.extent.load(SeqCst)).filter_map(|reader| self.hazards.get(reader));
        hazards.filter(move |hazard| hazard.names(slot))
    }

    /// Counts a pin in `state` for each hazard that names a locked slot.
    pub fn incur_debts(&self, slot: Slot, state: &AtomicU64) {
        for hazard in self.readers(slot) {
            // The pin comes first, since the reader may give it up as soon as the debt is marked.
            state.fetch_add(PIN, Relaxed);
            if !hazard.charge(slot) {
                state.fetch_sub(PIN, Relaxed);
            }
        }
    }
}
