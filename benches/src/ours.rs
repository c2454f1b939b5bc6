//! Furrballs as a subject of the benchmarks.

use furrballs::{Cache, Policy};
use furrballs_peers::{Call, Contender, Driver, Room, Setup, Side, Subject, Types, boxed, touch};

/// The default cache.
pub const DEFAULT: Contender = contender("furrballs", |setup| build(setup, Policy::default()));
/// The cache with exact ARC.
pub const ARC: Contender = contender("furrballs-arc", |setup| build(setup, Policy::Arc));
/// The cache with exact LRU.
pub const LRU: Contender = contender("furrballs-lru", |setup| build(setup, Policy::Lru));

const fn contender(name: &'static str, build: fn(&Setup) -> Option<Box<dyn Driver>>) -> Contender {
    Contender { name, side: Side::Ours, bounds_memory: true, build }
}

const ENTRY_HEADER: usize = 8;
/// About what the index, the ghosts and the open pages add to an entry.
const ENTRY_UPKEEP: usize = 16;
/// What the lists of the exact policies add to that.
const LIST_UPKEEP: usize = 64;
const LEAST_CAPACITY: usize = 64 << 10;

/// The bytes that give the set-up its room. The harness corrects this where the count matters.
fn capacity(setup: &Setup, policy: Policy) -> usize {
    let upkeep = ENTRY_UPKEEP + if policy == Policy::default() { 0 } else { LIST_UPKEEP };
    let entry = (ENTRY_HEADER + setup.key_bytes + setup.value_bytes).next_multiple_of(8);
    match setup.room {
        Room::Entries(entries) => (entries * (entry + upkeep)).max(LEAST_CAPACITY),
        Room::Bytes { capacity, .. } => capacity,
    }
}

fn build(setup: &Setup, policy: Policy) -> Option<Box<dyn Driver>> {
    if matches!(setup.call, Call::Load | Call::LoadAsync) || setup.types != Types::Bytes {
        return None;
    }
    let mut builder = Cache::builder(capacity(setup, policy)).policy(policy);
    if let Some(lifetime) = setup.time_to_live {
        builder = builder.time_to_live(lifetime);
    }
    if !setup.timed {
        // Hit counts then repeat from one replay to the next.
        builder = builder.seed(0);
    }
    Some(boxed(Bytes(builder.build().ok()?)))
}

struct Bytes(Cache);

impl Subject for Bytes {
    #[inline]
    fn read(&self, key: &[u8]) -> Option<u64> {
        self.0.get_with(key, touch)
    }

    #[inline]
    fn write(&self, key: &[u8], value: &[u8]) {
        let _ = self.0.insert(key, value);
    }

    #[inline]
    fn remove(&self, key: &[u8]) {
        self.0.remove(key);
    }

    fn entries(&self) -> Option<usize> {
        Some(self.0.len())
    }

    #[inline]
    fn read_owned(&self, key: &[u8]) -> Option<u64> {
        self.0.get(key).map(|value| touch(&value))
    }

    #[inline]
    fn read_many(&self, keys: &[&[u8]], mut hit: impl FnMut(usize, u64)) {
        self.0.get_many(keys, |position, value| hit(position, touch(value)));
    }

    fn contains(&self, key: &[u8]) -> bool {
        self.0.contains_key(key)
    }
}
