//! Furrballs as a subject of the benchmarks.

use furrballs::Cache;
use furrballs_peers::{Call, Contender, Driver, Room, Setup, Side, Subject, Types, boxed, touch};

/// The default cache.
pub const DEFAULT: Contender =
    Contender { name: "furrballs", side: Side::Ours, bounds_memory: true, build };

const ENTRY_HEADER: usize = 8;
/// About what the index, the ghosts and the open pages add to an entry.
const ENTRY_UPKEEP: usize = 16;
const LEAST_CAPACITY: usize = 64 << 10;

/// The bytes that give the set-up its room. The harness corrects this where the count matters.
fn capacity(setup: &Setup) -> usize {
    let entry = (ENTRY_HEADER + setup.key_bytes + setup.value_bytes).next_multiple_of(8);
    match setup.room {
        Room::Entries(entries) => (entries * (entry + ENTRY_UPKEEP)).max(LEAST_CAPACITY),
        Room::Bytes { capacity, .. } => capacity,
    }
}

fn build(setup: &Setup) -> Option<Box<dyn Driver>> {
    let loads = matches!(setup.call, Call::Load | Call::LoadAsync);
    if loads || setup.types != Types::Bytes || setup.time_to_live.is_some() {
        return None;
    }
    Some(boxed(Bytes(Cache::new(capacity(setup)).ok()?)))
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
