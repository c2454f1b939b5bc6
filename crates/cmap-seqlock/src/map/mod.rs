//! A map of plain data on top of the index.

use std::hash::BuildHasher;
use std::hash::Hasher;
use std::marker::PhantomData;
use std::sync::atomic::AtomicU64;

use bytemuck::Pod;
use foldhash::quality::RandomState;
use pagealloc::{Budget, Error, Location, WORD, racy};

use crate::slab::Slab;
use crate::{Entry, Glance, Index, Records};

/// The entries to a home at which the index grows.
const MAX_LOAD: usize = 7;
const RESERVED: &str = "the budget has no limit, and the index has address space for every record";
/// The largest key or value, in words.
const MAX_WORDS: usize = 32;

/// A concurrent map of small `Copy` keys and values. Reads take no lock and write nothing shared.
///
/// Keys and values are plain data of up to 256 bytes, and keys are compared by their bytes. The
/// memory of removed entries is reused, and returned when the map is dropped.
#[derive(Debug)]
pub struct Map<K, V> {
    index: Index,
    /// Each record is a key and then a value, both padded to words.
    slab: Slab,
    hasher: RandomState,
    max_entries: usize,
    types: PhantomData<fn() -> (K, V)>,
}

impl<K: Pod, V: Pod> Map<K, V> {
    const KEY_WORDS: usize = racy::words_for(size_of::<K>());
    const RECORD_WORDS: usize = match Self::KEY_WORDS + racy::words_for(size_of::<V>()) {
        0 => 1,
        words => words,
    };

    /// An empty map with address space for at least `max_entries`. Memory is taken as it fills.
    pub fn new(max_entries: usize) -> Result<Self, Error> {
        const { assert!(size_of::<K>() <= MAX_WORDS * WORD && size_of::<V>() <= MAX_WORDS * WORD) };
        let limit = i32::MAX as usize;
        if max_entries > limit {
            return Err(Error::Limit { requested: max_entries, limit, unit: "entries in a map" });
        }
        let budget = Budget::new(usize::MAX);
        Ok(Self {
            index: Index::new(2 * max_entries.max(1 << 12), false, &budget, None)?,
            slab: Slab::reserve(max_entries, Self::RECORD_WORDS, &budget)?,
            hasher: RandomState::default(),
            max_entries,
            types: PhantomData,
        })
    }

    /// The value of a key.
    #[inline(always)]
    pub fn get(&self, key: &K) -> Option<V> {
        let hash = self.hash_of(key);
        match self.index.glance(hash) {
            Glance::Absent => return None,
            Glance::Maybe(candidate) if self.holds(candidate.location(), key) => {
                let value = self.value_at(candidate.location());
                if candidate.is_current() {
                    return Some(value);
                }
            }
            _ => {}
        }
        self.search(hash, key)
    }

    #[inline(never)]
    fn search(&self, hash: u64, key: &K) -> Option<V> {
        loop {
            let candidate = self.index.find(hash, |location| self.holds(location, key))?;
            let value = self.value_at(candidate.location());
            if candidate.is_current() {
                return Some(value);
            }
        }
    }

    /// Sets the value of a key, and returns the one before. It fails only when the map is full.
    #[inline(always)]
    pub fn insert(&self, key: K, value: V) -> Result<Option<V>, Error> {
        let hash = self.hash_of(&key);
        let mut entry = loop {
            let mut entry = self.lock(hash, key);
            if let Some(location) = entry.location() {
                let before = self.value_at(location);
                racy::store(&self.record(location)[Self::KEY_WORDS..], bytemuck::bytes_of(&value));
                return Ok(Some(before));
            }
            if entry.reserve().is_ok() {
                break entry;
            }
            drop(entry);
            self.extend(hash);
        };
        let Some(location) = self.slab.allocate() else { return Err(self.full()) };
        racy::store(self.record(location), bytemuck::bytes_of(&key));
        racy::store(&self.record(location)[Self::KEY_WORDS..], bytemuck::bytes_of(&value));
        entry.set(location, 0);
        drop(entry);
        if self.slab.peak() > MAX_LOAD * self.index.homes() {
            self.grow();
        }
        Ok(None)
    }

    /// Removes a key, and returns its value.
    #[inline(always)]
    pub fn remove(&self, key: &K) -> Option<V> {
        let hash = self.hash_of(key);
        let mut entry = self.lock(hash, *key);
        let location = entry.location()?;
        let value = self.value_at(location);
        entry.remove();
        drop(entry);
        self.slab.free(location);
        Some(value)
    }

    /// The number of entries. It is exact while no one writes.
    pub fn len(&self) -> usize {
        self.slab.len()
    }

    /// Whether [`len`](Self::len) is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline(always)]
    fn hash_of(&self, key: &K) -> u64 {
        let mut hasher = self.hasher.build_hasher();
        match *bytemuck::bytes_of(key) {
            [a, b, c, d, e, f, g, h] => {
                hasher.write_u64(u64::from_ne_bytes([a, b, c, d, e, f, g, h]))
            }
            ref bytes => hasher.write(bytes),
        }
        hasher.finish()
    }

    /// Any location that the index ever held is within the slab.
    #[inline(always)]
    fn record(&self, location: Location) -> &[AtomicU64] {
        &self.slab.words()[location.bits() as usize * Self::RECORD_WORDS..][..Self::RECORD_WORDS]
    }

    #[inline(always)]
    fn holds(&self, location: Location, key: &K) -> bool {
        racy::equals(self.record(location), bytemuck::bytes_of(key))
    }

    #[inline(always)]
    fn value_at(&self, location: Location) -> V {
        read(&self.record(location)[Self::KEY_WORDS..])
    }

    #[cold]
    fn full(&self) -> Error {
        Error::Limit {
            requested: self.slab.peak() + 1,
            limit: self.max_entries,
            unit: "entries in this map",
        }
    }

    /// The key is moved in, so that it stays in a register.
    #[inline(always)]
    fn lock(&self, hash: u64, key: K) -> Entry<'_, ()> {
        self.index.lock(hash, move |location| self.holds(location, &key))
    }

    #[cold]
    fn extend(&self, hash: u64) {
        self.index.extend(hash).expect(RESERVED);
    }

    #[cold]
    fn grow(&self) {
        let (peak, homes) = (self.slab.peak(), self.index.homes());
        if peak > MAX_LOAD * homes {
            // A small index costs next to nothing, and its resizes are mostly system calls.
            let growth = if peak < 1 << 14 { 4 } else { 2 };
            self.index.begin_resize(Index::<()>::homes_for(growth * peak));
            // Writers wait only if the resize has fallen behind.
            self.index.step(self, peak > (MAX_LOAD + 1) * homes).expect(RESERVED);
        }
    }
}

impl<K: Pod, V: Pod> Records for Map<K, V> {
    fn hash(&self, location: Location) -> u64 {
        self.hash_of(&read(self.record(location)))
    }

    fn prefetch(&self, location: Location) {
        self.record(location).first().into_iter().for_each(racy::prefetch);
    }
}

#[inline(always)]
fn read<T: Pod>(words: &[AtomicU64]) -> T {
    let mut buffer = [std::mem::MaybeUninit::uninit(); MAX_WORDS];
    bytemuck::pod_read_unaligned(racy::load(words, size_of::<T>(), &mut buffer))
}
