//! A map of plain data on top of the index.

use std::hash::BuildHasher;
use std::hash::Hasher;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytemuck::Pod;
use crossbeam_utils::CachePadded;
use foldhash::quality::RandomState;
use pagealloc::{Budget, Error, Location, WORD, Words, racy};

use crate::{Glance, Index, Records};

const STRIPES: usize = 16;
/// The records that a stripe takes from the slab at once.
const BATCH: usize = 64;
/// The largest key or value, in words.
const MAX_WORDS: usize = 32;

/// The records of one share of the hashes.
#[derive(Debug, Default)]
struct Stripe {
    free: Vec<Location>,
    len: usize,
}

/// A concurrent map of small `Copy` keys and values. Reads take no lock and write nothing shared.
///
/// Keys and values are plain data of up to 256 bytes, and keys are compared by their bytes. The
/// memory of removed entries is reused, and returned when the map is dropped.
#[derive(Debug)]
pub struct Map<K, V> {
    index: Index,
    /// Each record is a key and then a value, both padded to words.
    slab: Words,
    hasher: RandomState,
    max_entries: usize,
    stripes: [CachePadded<Mutex<Stripe>>; STRIPES],
    /// The records handed to stripes so far.
    allocated: Mutex<usize>,
    peak: AtomicUsize,
    types: PhantomData<fn() -> (K, V)>,
}

impl<K: Pod, V: Pod> Map<K, V> {
    const KEY_WORDS: usize = racy::words_for(size_of::<K>());
    const RECORD_WORDS: usize = Self::KEY_WORDS + racy::words_for(size_of::<V>());

    /// An empty map with address space for at least `max_entries`. Memory is taken as it fills.
    pub fn new(max_entries: usize) -> Result<Self, Error> {
        const { assert!(size_of::<K>() <= MAX_WORDS * WORD && size_of::<V>() <= MAX_WORDS * WORD) };
        let limit = i32::MAX as usize;
        if max_entries > limit {
            return Err(Error::Limit { requested: max_entries, limit, unit: "entries in a map" });
        }
        let budget = Budget::new(usize::MAX);
        let records = max_entries + STRIPES * BATCH;
        Ok(Self {
            index: Index::new(2 * records, false, &budget, None)?,
            slab: Words::reserve(records * Self::RECORD_WORDS, &budget, None)?,
            hasher: RandomState::default(),
            max_entries,
            stripes: Default::default(),
            allocated: Mutex::new(0),
            peak: 0.into(),
            types: PhantomData,
        })
    }

    /// The value of a key.
    #[inline]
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
    #[inline]
    pub fn insert(&self, key: K, value: V) -> Result<Option<V>, Error> {
        let hash = self.hash_of(&key);
        loop {
            let mut entry = self.index.lock(hash, |location| self.holds(location, &key));
            if let Some(location) = entry.location() {
                let before = self.value_at(location);
                racy::store(&self.record(location)[Self::KEY_WORDS..], bytemuck::bytes_of(&value));
                return Ok(Some(before));
            }
            if entry.reserve().is_err() {
                drop(entry);
                self.index.extend(hash)?;
                continue;
            }
            let location = self.allocate(hash)?;
            racy::store(self.record(location), bytemuck::bytes_of(&key));
            racy::store(&self.record(location)[Self::KEY_WORDS..], bytemuck::bytes_of(&value));
            entry.set(location, 0);
            drop(entry);
            self.grow()?;
            return Ok(None);
        }
    }

    /// Removes a key, and returns its value.
    #[inline]
    pub fn remove(&self, key: &K) -> Option<V> {
        let hash = self.hash_of(key);
        let mut entry = self.index.lock(hash, |location| self.holds(location, key));
        let location = entry.location()?;
        let value = self.value_at(location);
        entry.remove();
        drop(entry);
        let mut stripe = self.stripe(hash);
        stripe.free.push(location);
        stripe.len = stripe.len.wrapping_sub(1);
        Some(value)
    }

    /// The number of entries. It is exact while no one writes.
    pub fn len(&self) -> usize {
        self.stripes.iter().map(|stripe| lock(stripe).len).sum()
    }

    /// Whether [`len`](Self::len) is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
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
    #[inline]
    fn record(&self, location: Location) -> &[AtomicU64] {
        &self.slab.reserved()[location.bits() as usize * Self::RECORD_WORDS..][..Self::RECORD_WORDS]
    }

    #[inline]
    fn holds(&self, location: Location, key: &K) -> bool {
        racy::equals(self.record(location), bytemuck::bytes_of(key))
    }

    #[inline]
    fn value_at(&self, location: Location) -> V {
        read(&self.record(location)[Self::KEY_WORDS..])
    }

    fn stripe(&self, hash: u64) -> MutexGuard<'_, Stripe> {
        lock(&self.stripes[(hash >> 8) as usize % STRIPES])
    }

    fn allocate(&self, hash: u64) -> Result<Location, Error> {
        let mut stripe = self.stripe(hash);
        let location = match stripe.free.pop() {
            Some(location) => location,
            None => {
                drop(stripe);
                let mut records = self.more_records()?;
                let location = records.pop().expect("there is at least one");
                stripe = self.stripe(hash);
                stripe.free.append(&mut records);
                location
            }
        };
        stripe.len += 1;
        Ok(location)
    }

    /// Takes new records from the slab or, once it is used up, free ones from any stripe.
    #[cold]
    fn more_records(&self) -> Result<Vec<Location>, Error> {
        let mut allocated = lock(&self.allocated);
        let (end, limit) = (*allocated + BATCH, self.max_entries + STRIPES * BATCH);
        if end <= limit {
            self.slab
                .grow_toward(end * Self::RECORD_WORDS, limit.min(2 * end) * Self::RECORD_WORDS)?;
            self.peak.store(end, Relaxed);
            let records = std::mem::replace(&mut *allocated, end)..end;
            return Ok(records.rev().map(|record| Location::from_bits(record as u32)).collect());
        }
        let (requested, limit) = (*allocated + 1, self.max_entries);
        (self.stripes.iter().find_map(|stripe| lock(stripe).free.pop()))
            .map(|location| vec![location])
            .ok_or(Error::Limit { requested, limit, unit: "entries in this map" })
    }

    #[inline]
    fn grow(&self) -> Result<(), Error> {
        let (peak, homes) = (self.peak.load(Relaxed), self.index.homes());
        if peak > 6 * homes {
            self.index.begin_resize(Index::<()>::homes_for(2 * peak));
            self.index.step(self, peak > 8 * homes)?;
        }
        Ok(())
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

#[inline]
fn read<T: Pod>(words: &[AtomicU64]) -> T {
    let mut buffer = [std::mem::MaybeUninit::uninit(); MAX_WORDS];
    bytemuck::pod_read_unaligned(racy::load(words, size_of::<T>(), &mut buffer))
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
