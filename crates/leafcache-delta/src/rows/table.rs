//! The part of the rows that readers share with the writer: an index over chunks of records.

use std::hint::black_box;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

use super::filter::KeyFilter;
use super::order::{Order, SlotNumber};
use super::record::{Location, Meta, Record, State};
use crate::payloads::RowVersion;

pub(crate) const PREFETCH_BATCH: usize = 32;

/// Linear probing over slots of `hash (32 bits, odd) | location (32)`, zero when vacant. A slot
/// names the newest version of its key and is never vacated. At least one is always vacant.
pub(crate) struct Table {
    slots: Box<[AtomicU64]>,
    chunks: Box<[OnceLock<Arc<[AtomicU64]>>]>,
    filter: Arc<KeyFilter>,
    order: Order,
}

/// Where a search for a key ended.
pub(super) struct Probe<'a> {
    slot: usize,
    hash: u32,
    pub newest: Option<(Location, Record<'a>)>,
}

impl Table {
    pub(super) fn new(slots: usize, chunks: usize) -> Self {
        Self::with_filter(slots, chunks, KeyFilter::new(slots, Default::default()))
    }

    fn with_filter(slots: usize, chunks: usize, filter: KeyFilter) -> Self {
        Self {
            slots: (0..slots).map(|_| AtomicU64::new(0)).collect(),
            chunks: (0..chunks).map(|_| OnceLock::new()).collect(),
            filter: Arc::new(filter),
            order: Order::default(),
        }
    }

    /// The same records under another index or a larger directory. Readers of `self` are undisturbed.
    pub(super) fn grown(&self, slots: usize, chunks: usize) -> Self {
        let mut grown = Self::with_filter(slots, chunks, self.filter.resized(slots));
        grown.chunks[..self.chunks.len()].clone_from_slice(&self.chunks);
        for entry in entries(&self.slots) {
            let hash = (entry >> 32) as u32;
            grown.filter.add(hash);
            let mut slot = grown.first_slot(hash);
            while *grown.slots[slot].get_mut() != 0 {
                slot = grown.after(slot);
            }
            *grown.slots[slot].get_mut() = entry;
        }
        grown
    }

    /// The row of `key` for a reader who sees only versions below `version_limit`.
    #[inline]
    pub(crate) fn find(&self, key: &[u8], version_limit: RowVersion) -> Option<Meta> {
        let (_, mut record) = self.probe(key).newest?;
        while record.version() >= version_limit {
            record = self.record(record.previous()?);
        }
        Some(record.meta()).filter(|meta| meta.state != State::Removed)
    }

    #[inline]
    pub(super) fn probe(&self, key: &[u8]) -> Probe<'_> {
        let hash = self.filter.hash(key);
        let mut slot = self.first_slot(hash);
        loop {
            // Pairs with the release in `link`, which follows the writing of the record.
            let entry = self.slots[slot].load(Acquire);
            if (entry >> 32) as u32 == hash {
                let location = Location(entry as u32);
                let record = self.record(location);
                if record.has_key(key) {
                    return Probe { slot, hash, newest: Some((location, record)) };
                }
            } else if entry == 0 {
                return Probe { slot, hash, newest: None };
            }
            slot = self.after(slot);
        }
    }

    /// Loads what probes for the first [`PREFETCH_BATCH`] of `keys` will need, so that the cache misses
    /// overlap. For the writer only.
    pub(crate) fn prefetch<'a>(&self, keys: impl Iterator<Item = &'a [u8]>) {
        let hashes: SmallVec<[_; PREFETCH_BATCH]> =
            keys.take(PREFETCH_BATCH).map(|key| self.filter.hash(key)).collect();
        let entry = |&hash: &u32| self.slots[self.first_slot(hash)].load(Relaxed);
        let entries: SmallVec<[_; PREFETCH_BATCH]> = hashes.iter().map(entry).collect();
        for (hash, entry) in hashes.into_iter().zip(entries) {
            if (entry >> 32) as u32 == hash {
                black_box(self.record(Location(entry as u32)).version());
            }
        }
    }

    pub(crate) fn filter(&self) -> &Arc<KeyFilter> {
        &self.filter
    }

    pub(super) fn link(&self, probe: &Probe<'_>, location: Location) {
        self.slots[probe.slot].store(u64::from(probe.hash) << 32 | u64::from(location.0), Release);
        if probe.newest.is_none() {
            self.filter.add(probe.hash);
            self.order.add(probe.slot as SlotNumber);
        }
    }

    /// The keys that begin with `prefix`, in order. They include every key that has a row for the
    /// caller's view, which the caller must hold meanwhile, and may include others.
    pub(crate) fn keys_under(&self, prefix: &[u8]) -> impl Iterator<Item = Vec<u8>> + use<'_> {
        // Pairs with the release in `link`.
        let entry = |slot: SlotNumber| self.slots[slot as usize].load(Acquire);
        let key_of = move |slot| {
            let mut key = Vec::new();
            self.record(Location(entry(slot) as u32)).copy_key(&mut key);
            key
        };
        let occupied = (0..self.slots.len() as SlotNumber).filter(|&slot| entry(slot) != 0);
        self.order.under(prefix, occupied, key_of).into_iter().map(key_of)
    }

    /// The memory that listings have added to the table.
    pub(crate) fn order_bytes(&self) -> usize {
        self.order.bytes()
    }

    #[inline]
    pub(super) fn record(&self, location: Location) -> Record<'_> {
        let chunk = self.chunks[location.chunk()].get();
        Record(&chunk.expect("a chunk is added before its records")[location.word()..])
    }

    pub(super) fn add_chunk(&self, number: usize, words: usize) {
        self.chunks[number].get_or_init(|| (0..words).map(|_| AtomicU64::new(0)).collect());
    }

    /// The newest version of every key. For the writer only.
    pub(super) fn records(&self) -> impl Iterator<Item = Record<'_>> {
        self.slots.chunks(2 * PREFETCH_BATCH).flat_map(|slots| {
            let records = entries(slots).map(|entry| self.record(Location(entry as u32)));
            let records = SmallVec::<[_; 2 * PREFETCH_BATCH]>::from_iter(records);
            // The records are scattered, and this lets their cache misses overlap.
            black_box(records.iter().fold(0, |sum, record| sum ^ record.version().0));
            records
        })
    }

    pub(super) fn slots(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn chunks(&self) -> usize {
        self.chunks.len()
    }

    /// The size of the index, its filter and the directory.
    pub(super) fn bytes(&self) -> usize {
        size_of::<Self>()
            + size_of_val(&*self.slots)
            + size_of_val(&*self.chunks)
            + self.filter.bytes()
    }

    #[inline]
    fn first_slot(&self, hash: u32) -> usize {
        ((u64::from(hash) * self.slots.len() as u64) >> 32) as usize
    }

    #[inline]
    fn after(&self, slot: usize) -> usize {
        if slot + 1 == self.slots.len() { 0 } else { slot + 1 }
    }
}

fn entries(slots: &[AtomicU64]) -> impl Iterator<Item = u64> {
    slots.iter().map(|slot| slot.load(Relaxed)).filter(|&entry| entry != 0)
}
