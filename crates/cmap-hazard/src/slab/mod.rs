//! Entries that never move, and the rules for who may touch one.
//!
//! A slot's key and value are initialised in every phase but `Free`. They are read only through a
//! [`Pin`]. They are written or moved out only by the holder of the slot's lock while there is no pin,
//! or by whoever drops the last pin of a retired slot.

mod hazards;
mod locked;
mod pin;
mod slot_set;
mod state;

use std::iter::successors;
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

use pagealloc::Backoff;

use self::hazards::Hazards;
pub use self::locked::{Locked, Removed};
pub use self::pin::{OwnedPin, Pin, Reader, Retired};
use self::slot_set::SlotSet;
pub use self::state::{Phase, State};
use crate::primitive::{AtomicU32, AtomicU64, Mutex, UnsafeCell, lock};
use crate::segments::{Segments, Zeroed};
use crate::{KeyHash, dispose, prefetch};

/// Lower numbers are never handed out, so that a hazard can hold a slot as it is.
const FIRST_SLOT: u32 = 2;

/// The number of a place in a [`Slab`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot(pub(crate) u32);

impl Slot {
    /// The slot at a position under [`Slab::extent`].
    #[inline(always)]
    pub fn at(position: u32) -> Self {
        Self(position)
    }
}

impl From<Slot> for u32 {
    #[inline(always)]
    fn from(slot: Slot) -> Self {
        slot.0
    }
}

#[repr(C)]
struct Node<K, V> {
    state: AtomicU64,
    entry: UnsafeCell<MaybeUninit<(K, V)>>,
}

impl<K, V> Default for Node<K, V> {
    fn default() -> Self {
        Self { state: AtomicU64::new(0), entry: UnsafeCell::new(MaybeUninit::uninit()) }
    }
}

// SAFETY: a zero state is `Free`, and the entry may hold any bytes.
unsafe impl<K, V> Zeroed for Node<K, V> {}
// SAFETY: the module's rules exclude races. Any thread may read an entry, and any may take it.
unsafe impl<K: Send + Sync, V: Send + Sync> Sync for Node<K, V> {}

impl<K, V> Node<K, V> {
    /// # Safety
    ///
    /// The entry is initialised, the caller has sole access, and nothing will read this entry again.
    #[inline(always)]
    unsafe fn take(&self) -> (K, V) {
        // SAFETY: as the caller promises.
        self.entry.with_mut(|entry| unsafe { (*entry).assume_init_read() })
    }
}

/// Keys and values in numbered slots. Its memory is kept until it is dropped.
pub struct Slab<K, V> {
    nodes: Segments<Node<K, V>>,
    hazards: Hazards,
    /// It changes under the lock of `stock`.
    extent: AtomicU32,
    stock: Mutex<Stock>,
}

#[derive(Default)]
struct Stock {
    free: SlotSet,
    /// The reserved slots that are not hidden.
    listed: SlotSet,
}

impl<K, V> Slab<K, V> {
    /// An empty slab, which allocates nothing yet. Readers with numbers under `readers` get hazards.
    pub fn new(readers: usize) -> Self {
        let (nodes, hazards) = (Segments::default(), Hazards::new(readers));
        Self { nodes, hazards, extent: AtomicU32::new(FIRST_SLOT), stock: Mutex::default() }
    }

    /// The slots from this position on have never been in use.
    #[inline]
    pub fn extent(&self) -> u32 {
        // Pairs with the store in `reserve`.
        self.extent.load(SeqCst)
    }

    /// Adds from one to `count` free slots to `spares`, for the caller to [`fill`](Self::fill).
    ///
    /// # Panics
    ///
    /// If 2^32 slots are in use.
    pub fn reserve(&self, count: u32, spares: &mut Vec<Slot>) {
        let (Stock { free, listed }, before) = (&mut *lock(&self.stock), spares.len());
        let reusable = successors(free.next(Slot(0)), |&slot| free.next(Slot(slot.0 + 1)));
        spares.extend(reusable.take(count as usize));
        spares[before..].iter().for_each(|&slot| free.remove(slot));
        if spares.len() == before {
            let start = self.extent.load(Relaxed);
            let end = start.checked_add(count).expect("a slab has fewer than 2^32 slots");
            (start..end).for_each(|position| _ = self.nodes.get_or_make(position));
            // Sequential consistency lets callers order their own flags against the extent.
            self.extent.store(end, SeqCst);
            spares.extend((start..end).map(Slot));
        }
        spares[before..].iter().for_each(|&slot| listed.insert(slot));
        spares[before..].reverse();
    }

    /// How many calls of [`Pin::tally`] have given a number.
    pub fn tally(&self) -> u64 {
        self.hazards.tally()
    }

    /// How far a reader's [tally](Pin::tally) has risen since this was last called for that reader.
    #[inline(always)]
    pub fn recent_tally(&self, reader: usize) -> u64 {
        self.hazards.of(reader).map_or(0, |hazard| {
            let (tally, seen) = (hazard.tally.load(Relaxed), hazard.tally_seen.load(Relaxed));
            hazard.tally_seen.store(tally, Relaxed);
            tally.wrapping_sub(seen)
        })
    }

    /// Takes back free slots that the caller will not fill.
    pub fn release(&self, spares: impl IntoIterator<Item = Slot>) {
        let mut stock = lock(&self.stock);
        for slot in spares {
            stock.free.insert(slot);
            stock.listed.remove(slot);
        }
    }

    /// The first reserved slot from `from` on, found in a few steps however many free ones lie between.
    pub fn next_reserved(&self, from: Slot) -> Option<Slot> {
        lock(&self.stock).listed.next(from)
    }

    /// Keeps a slot from [`next_reserved`](Self::next_reserved) until it is released and reserved again.
    pub fn hide(&self, slot: Slot) {
        lock(&self.stock).listed.remove(slot);
    }

    #[inline(always)]
    fn node(&self, slot: Slot) -> &Node<K, V> {
        self.nodes.get(slot.0).expect("the slot is this slab's")
    }

    /// A slot's word at this moment.
    #[inline(always)]
    pub fn state(&self, slot: Slot) -> State {
        // Pairs with the release that unlocks a slot.
        self.nodes.get(slot.0).map_or(State(0), |node| State(node.state.load(Acquire)))
    }

    /// A slot's word once the slot is not locked.
    #[inline(always)]
    pub fn unlocked_state(&self, slot: Slot) -> State {
        let backoff = Backoff::new();
        loop {
            match self.state(slot) {
                state if state.phase() == Phase::Locked => backoff.snooze(),
                state => return state,
            }
        }
    }

    /// Changes a slot's marks if its word is still `seen`, and not locked. Says whether it did.
    #[inline(always)]
    pub fn remark(&self, slot: Slot, seen: State, marks: u16) -> bool {
        let (state, marked) = (&self.node(slot).state, seen.with_marks(marks));
        seen.phase() != Phase::Locked
            && state.compare_exchange(seen.0, marked.0, Relaxed, Relaxed).is_ok()
    }

    /// Starts to load a slot.
    #[inline(always)]
    pub fn prefetch(&self, slot: Slot) {
        if let Some(node) = self.nodes.get(slot.0) {
            prefetch::line(node);
            if !64usize.is_multiple_of(size_of::<Node<K, V>>()) {
                let last = size_of::<Node<K, V>>().min(64) - 1;
                prefetch::line(std::ptr::from_ref(node).wrapping_byte_add(last));
            }
        }
    }

    /// Starts to load what a slot's key and value point to, so that comparing, cloning or dropping them
    /// need not wait. The slot itself should have been [prefetched](Self::prefetch) a while before.
    #[inline(always)]
    pub fn prefetch_pointees(&self, slot: Slot) {
        if let Some(node) = self.nodes.get(slot.0).filter(|_| !cfg!(loom)) {
            let entry = (&raw const node.entry).cast::<(K, V)>();
            // SAFETY: outside loom the cell is transparent, so both places lie within the node.
            unsafe {
                prefetch::pointees(&raw const (*entry).0);
                prefetch::pointees(&raw const (*entry).1);
            }
        }
    }

    pub(crate) fn hash(&self, slot: Slot) -> KeyHash {
        self.state(slot).hash()
    }
}

impl<K, V> Drop for Slab<K, V> {
    fn drop(&mut self) {
        const AHEAD: u32 = 8;
        for position in (0..self.extent()).take_while(|_| std::mem::needs_drop::<(K, V)>()) {
            self.prefetch_pointees(Slot(position.wrapping_add(AHEAD)));
            if self.state(Slot(position)).phase() != Phase::Free {
                // SAFETY: a slot that is not free is initialised, and no pin or lock can be used again.
                let (key, value) = unsafe { self.node(Slot(position)).take() };
                dispose(key);
                dispose(value);
            }
        }
    }
}
