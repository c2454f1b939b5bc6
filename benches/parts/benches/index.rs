//! The index beside shards of hashbrown's tables. Both are sized beforehand, and lead from a hash to the
//! place of a record that holds the key.

mod calls;
mod interleave;

use std::hash::BuildHasher;
use std::hint::black_box;

use calls::{Call, Subject, among, steady};
use cmap_seqlock::{Glance, Index, Location};
use crossbeam_utils::CachePadded;
use foldhash::quality::RandomState;
use hashbrown::HashTable;
use interleave::Comparison;
use pagealloc::Budget;
use parking_lot::RwLock;

const SHARDS: usize = 128;

/// Each key's record, at the place that has the key's number.
struct Records {
    keys: Vec<u64>,
    hasher: RandomState,
}

impl Records {
    fn new(keys: u64) -> Self {
        Self { keys: (0..2 * keys).collect(), hasher: RandomState::default() }
    }

    fn has(&self, place: u32, key: u64) -> bool {
        self.keys.get(place as usize) == Some(&key)
    }
}

impl cmap_seqlock::Records for Records {
    fn hash(&self, location: Location) -> u64 {
        self.hasher.hash_one(self.keys[location.bits() as usize])
    }

    fn prefetch(&self, _: Location) {}
}

struct Ours(Index<()>, Records);

impl Ours {
    #[inline]
    fn find(&self, key: u64) -> Option<u32> {
        let Self(index, records) = self;
        let (hash, is_key) =
            (records.hasher.hash_one(key), |it: Location| records.has(it.bits(), key));
        let mut slot = match index.glance(hash) {
            Glance::Absent => return None,
            Glance::Maybe(slot) if is_key(slot.location()) => slot,
            _ => index.find(hash, is_key)?,
        };
        while !slot.is_current() {
            slot = index.find(hash, is_key)?;
        }
        Some(slot.location().bits())
    }
}

impl Subject for Ours {
    fn empty(keys: u64) -> Self {
        let (records, budget) = (Records::new(keys), Budget::new(usize::MAX));
        let index = Index::new(4 * keys as usize, false, &budget, None).expect("there is memory");
        index.begin_resize(Index::<()>::homes_for(keys as usize));
        while index.is_resizing() {
            index.step(&records, true).expect("the budget has no limit");
        }
        Self(index, records)
    }

    fn run(&self, calls: impl Iterator<Item = Call>) {
        let Self(index, records) = self;
        let lock = |key| index.lock(records.hasher.hash_one(key), |it| records.has(it.bits(), key));
        for call in calls {
            match call {
                Call::Get(key) => _ = black_box(self.find(key)),
                Call::Insert(key) => loop {
                    let mut entry = lock(key);
                    if entry.reserve().is_ok() {
                        break entry.set(Location::from_bits(key as u32), 0);
                    }
                    drop(entry);
                    index.extend(records.hasher.hash_one(key)).expect("the budget has no limit");
                },
                Call::Remove(key) => lock(key).remove(),
            }
        }
    }
}

struct Shards(Box<[CachePadded<RwLock<HashTable<u32>>>]>, Records);

impl Subject for Shards {
    fn empty(keys: u64) -> Self {
        let shard = |_| RwLock::new(HashTable::with_capacity(keys as usize / SHARDS)).into();
        Self((0..SHARDS).map(shard).collect(), Records::new(keys))
    }

    fn run(&self, calls: impl Iterator<Item = Call>) {
        let Self(shards, records) = self;
        let rehash = |&place: &u32| records.hasher.hash_one(records.keys[place as usize]);
        for call in calls {
            let (Call::Get(key) | Call::Insert(key) | Call::Remove(key)) = call;
            let (hash, is_key) = (records.hasher.hash_one(key), |&it: &u32| records.has(it, key));
            // Bits that a table uses neither for its buckets nor for its tags.
            let shard = &shards[(hash >> 40) as usize % SHARDS];
            match call {
                Call::Get(_) => _ = black_box(shard.read().find(hash, is_key).copied()),
                Call::Insert(_) => _ = shard.write().entry(hash, is_key, rehash).insert(key as u32),
                Call::Remove(_) => {
                    _ = shard.write().find_entry(hash, is_key).map(|it| it.remove().0)
                }
            }
        }
    }
}

fn main() {
    Comparison::run(&["Nanoseconds a call", "Keys, threads"], ["Ours", "hashbrown"], rows);
}

fn rows(comparison: &mut Comparison<2>) {
    for (name, keys) in [("1k", 1000), ("1M", 1_000_000)] {
        for threads in [1, 2, 64] {
            macro_rules! row {
                ($work:literal, $kind:ident, $call:expr) => {
                    comparison.row(&[$work, &format!("{name}, {threads}")], || {
                        [
                            $kind::<Ours>((keys, threads), $call),
                            $kind::<Shards>((keys, threads), $call),
                        ]
                    })
                };
            }
            calls::steady_rows!(row, keys);
        }
    }
}
