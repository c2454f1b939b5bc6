//! The storage behind [`ObjectCache`](crate::ObjectCache). It is given hashes, and never hashes a key.
//!
//! Entries lie in a slab and are found through an index; `cmap-hazard` has both, and all the `unsafe`.
//! Locks are taken in the order: the expiry's hand, a lane, a chain, a slot. The queues, the lists and
//! the loads have leaf locks. No user's code runs under any: what leaves waits in [`Departures`].

#[cfg(feature = "audit")]
mod audit;
mod backend;
mod bound;
mod deadlines;
mod departures;
mod displace;
mod evict;
mod lanes;
mod marks;
mod queues;
mod read;
mod remove;
mod sweep;
mod write;

use std::convert::Infallible;
use std::num::NonZero;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use cmap_hazard::{Column, Index, KeyHash, Slab, Slot, Walk};
use policy_arc::Replacer;

use self::backend::Handed;
pub use self::backend::ObjectKey;
use self::bound::Bound;
use self::deadlines::Deadlines;
pub use self::departures::{Departures, ObjectListener};
use self::lanes::Lanes;
use self::queues::Ghosts;
pub use self::write::Cargo;
use crate::ObjectStats;
use crate::core::Core;
use crate::core::counters::{Counter, Counters};
use crate::core::expiry::{Expiry, ExpirySettings};
use crate::core::load::Loads;
use crate::core::policy::{Eviction, Policy};

// Services make hundreds of tiny caches.
const _: () = assert!(size_of::<Store<String, String>>() <= 4096);

/// Asking takes several system calls, which would be most of the cost of an empty cache.
static CPUS: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZero::get));

/// The most memory that the table of loads takes.
const LOADS_BYTES: u64 = 2048;

/// Scores decide nothing until the cache is full, and changing one makes a read several times slower. So
/// until it is three quarters full, one hit in this many is scored, which still finds the popular keys.
const ROOMY_SAMPLE: u64 = 16;
/// But every hit is scored while there are no more slots than this. A small cache has little else from
/// which to learn that its keys are read once.
const FULLY_SCORED_SLOTS: u32 = 4096;
/// A mask that says "roomy", and that no hit's number meets.
const UNSAMPLED: u64 = 1 << 63;

/// How many threads get a hazard and counters of their own. Any others share.
fn favoured_threads() -> usize {
    2 * *CPUS + 16
}

/// A hash as the policies and the loads take it. They use both ends.
#[inline(always)]
fn wide(hash: KeyHash) -> u64 {
    u64::from(hash.0) << 32 | u64::from(hash.0)
}

/// A user's function of an entry.
pub type EntryFn<K, V, R> = Box<dyn Fn(&K, &V) -> R + Send + Sync>;

/// What a store is built from. The calls of [`ObjectBuilder`](crate::ObjectBuilder) explain each field.
pub struct Settings<K, V> {
    pub capacity: u64,
    pub initial_entries: usize,
    pub policy: Policy,
    pub expiry: ExpirySettings,
    pub weigher: Option<EntryFn<K, V, u64>>,
    pub lifetime: Option<EntryFn<K, V, Duration>>,
    pub listener: Option<ObjectListener<K, V>>,
}

pub struct Store<K, V> {
    index: Index<K, V>,
    slab: Arc<Slab<K, V>>,
    pub core: Core<Handed<K, V>>,
    policy: Eviction<Vec<u64>>,
    /// A hit is scored unless its number has one of these bits.
    unscored: AtomicU64,
    pub bound: Bound,
    lanes: Lanes,
    ghosts: Ghosts,
    deadlines: Deadlines,
    /// Unused without a weigher.
    weights: Column,
    weigher: Option<EntryFn<K, V, u64>>,
    lifetime: Option<EntryFn<K, V, Duration>>,
    listener: Option<ObjectListener<K, V>>,
    /// Made on first use, since their size follows the number of CPUs.
    counters: OnceLock<Counters>,
}

impl<K, V> Store<K, V> {
    pub fn new(settings: Settings<K, V>) -> Self {
        let Settings { capacity, initial_entries, policy, expiry, weigher, lifetime, listener } =
            settings;
        let lists = |rule| Ok::<_, Infallible>(Replacer::new(rule, 0));
        let stripes = (capacity / 256).clamp(1, 4 * *CPUS as u64).next_power_of_two();
        let Ok(policy) = Eviction::new(policy, stripes as usize, lists);
        let loads_bytes = capacity.clamp(LOADS_BYTES / 8, LOADS_BYTES) as usize;
        let loads = Loads::new(loads_bytes, *CPUS, Loads::<()>::DEFAULT_TIMEOUT);
        let initial_entries = (initial_entries as u64).min(capacity);
        let store = Self {
            index: Index::new(initial_entries.try_into().unwrap_or(u32::MAX)),
            slab: Arc::new(Slab::new(favoured_threads())),
            core: Core { expiry: Expiry::new(&expiry), loads },
            unscored: if policy.lists().is_none() { UNSAMPLED } else { 0 }.into(),
            policy,
            bound: Bound::new(capacity),
            lanes: Lanes::new(*CPUS),
            ghosts: Ghosts::default(),
            deadlines: Deadlines::new(),
            weights: Column::default(),
            weigher,
            lifetime,
            listener,
            counters: OnceLock::new(),
        };
        store.fit_lists();
        store
    }

    /// The time to live that the user's function gives an entry, if there is such a function.
    #[inline(always)]
    fn lifetime(&self, key: &K, value: &V) -> Option<Duration> {
        self.lifetime.as_ref().map(|lifetime| lifetime(key, value))
    }

    /// The weight of a slot's entry, or of its last one.
    #[inline(always)]
    fn weight(&self, slot: Slot) -> u64 {
        if self.weigher.is_some() { self.weights.word(slot).load(Relaxed) } else { 1 }
    }

    /// The slot is locked.
    #[inline]
    fn set_weight(&self, slot: Slot, weight: u64) {
        self.weights.word(slot).store(weight, Relaxed);
    }

    #[inline(always)]
    fn count(&self, counter: Counter, amount: u64) -> u64 {
        self.counters.get_or_init(|| Counters::new(favoured_threads())).add(counter, amount)
    }

    #[inline]
    fn sum(&self, counter: Counter) -> u64 {
        self.counters.get().map_or(0, |counters| counters.sum(counter))
    }

    /// Whether the cache has never been near its bound.
    #[inline(always)]
    fn is_roomy(&self) -> bool {
        self.unscored.load(Relaxed) != 0
    }

    #[inline(always)]
    fn review_room(&self) {
        if self.is_roomy() && self.bound.weight() >= self.bound.limit() / 4 * 3 {
            self.unscored.store(0, Relaxed);
        }
    }

    /// Call this when the slab has grown.
    fn review_sampling(&self) {
        if self.slab.extent() > FULLY_SCORED_SLOTS && self.unscored.load(Relaxed) == UNSAMPLED {
            let _ = self.unscored.compare_exchange(UNSAMPLED, ROOMY_SAMPLE - 1, Relaxed, Relaxed);
        }
    }

    /// Without a weigher the weight is the count.
    #[inline(always)]
    fn count_entries(&self, change: i64) {
        if self.weigher.is_some() {
            self.count(Counter::UserEntries, change.cast_unsigned());
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        let len = if self.weigher.is_some() {
            self.sum(Counter::UserEntries)
        } else {
            self.bound.weight()
        };
        len as usize
    }

    /// A pin of each entry, expired or not.
    pub fn walk(&self) -> Walk<'_, K, V> {
        self.index.walk(&self.slab)
    }

    pub fn stats(&self) -> ObjectStats {
        ObjectStats {
            hits: self.sum(Counter::LocalHits) + self.slab.tally(),
            misses: self.sum(Counter::Misses),
            evictions: self.sum(Counter::Evictions),
            expirations: self.sum(Counter::Expirations),
            entries: self.len() as u64,
            weight: self.bound.weight(),
            capacity: self.bound.capacity(),
        }
    }
}
