//! Every interleaving, up to a few preemptions, of readers, writers and resizes.
//!
//! Under loom an index starts with one home and no tail, and a step moves one home.
#![cfg(loom)]

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use cmap_seqlock::{Glance, Index, Location, Map, Records};
use loom::sync::atomic::AtomicU64;
use loom::thread::{self, JoinHandle};
use pagealloc::Budget;

/// Keys are their own hashes. These have the first, a middle and the last home.
const LOW: u64 = 1;
const MIDDLE: u64 = 0x9000_0000_0000_0002;
const HIGH: u64 = 0xffff_ffff_0000_0003;

/// Each record is a key and two copies of its value.
struct Table {
    index: Index,
    records: [[AtomicU64; 3]; 13],
}

impl Records for Table {
    fn hash(&self, location: Location) -> u64 {
        self.record(location)[0].load(Relaxed)
    }

    fn prefetch(&self, _: Location) {}
}

impl Table {
    fn record(&self, location: Location) -> &[AtomicU64; 3] {
        &self.records[location.bits() as usize]
    }

    fn lock(&self, key: u64) -> cmap_seqlock::Entry<'_, ()> {
        self.index.lock(key, |location| self.hash(location) == key)
    }

    /// Writes a key to an unused record, and defaces the one that it had.
    fn put(&self, key: u64, record: u32, value: u64) {
        let mut entry = self.lock(key);
        while entry.reserve().is_err() {
            drop(entry);
            self.index.extend(key).unwrap();
            entry = self.lock(key);
        }
        let (old, new) = (entry.location(), Location::from_bits(record));
        (self.record(new).iter().zip([key, value, value]))
            .for_each(|(to, it)| to.store(it, Relaxed));
        entry.set(new, 0);
        old.into_iter().for_each(|old| self.record(old)[0].store(0, Relaxed));
    }

    /// Adds one to a value in place.
    fn increment(&self, key: u64) {
        let entry = self.lock(key);
        for word in &self.record(entry.location().expect("a writer missed a key"))[1..] {
            word.store(word.load(Relaxed) + 1, Relaxed);
        }
    }

    fn get(&self, key: u64) -> Option<u64> {
        let holds = |location| self.hash(location) == key;
        let mut glanced = match self.index.glance(key) {
            Glance::Absent => return None,
            Glance::Maybe(candidate) => Some(candidate).filter(|it| holds(it.location())),
            Glance::Unsure => None,
        };
        loop {
            let candidate = glanced.take().or_else(|| self.index.find(key, holds))?;
            let [_, first, second] = self.record(candidate.location());
            let (first, second) = (first.load(Relaxed), second.load(Relaxed));
            if candidate.is_current() {
                assert_eq!(first, second, "a torn value");
                return Some(first);
            }
            thread::yield_now();
        }
    }

    fn resize(&self, homes: usize) {
        self.index.begin_resize(homes);
        while self.index.is_resizing() {
            self.index.step(self, true).unwrap();
        }
    }
}

/// Checks a table of `homes` homes in which each of `keys` has the value 1.
fn model(homes: usize, keys: impl Into<Vec<u64>>, check: fn(&Arc<Table>)) {
    let (mut builder, keys) = (loom::model::Builder::new(), keys.into());
    (builder.preemption_bound, builder.max_branches) = (Some(2), 10_000);
    builder.check(move || {
        let index = Index::new(21, false, &Budget::new(1 << 20), None).unwrap();
        let table = Arc::new(Table { index, records: Default::default() });
        table.resize(homes);
        keys.iter().zip(0..).for_each(|(&key, record)| table.put(key, record, 1));
        check(&table);
    });
}

/// Ten keys that fill the first home, and then `LOW`, which is displaced.
fn crowd() -> Vec<u64> {
    (10..20).chain([LOW]).collect()
}

fn spawn(table: &Arc<Table>, work: fn(&Table)) -> JoinHandle<()> {
    let table = table.clone();
    thread::spawn(move || work(&table))
}

/// Reads `LOW` beside something that takes it from 1 to `after`.
fn read_beside(table: &Arc<Table>, after: Option<u64>, write: fn(&Table)) {
    let writer = spawn(table, write);
    let read = table.get(LOW);
    assert!(read == Some(1) || read == after, "read {read:?}");
    writer.join().unwrap();
    assert_eq!(table.get(LOW), after);
}

#[test]
fn a_write_in_place_is_never_seen_in_part() {
    for keys in [vec![LOW], crowd()] {
        model(1, keys, |table| read_beside(table, Some(2), |table| table.increment(LOW)));
    }
}

#[test]
fn a_key_that_is_repointed_is_never_missed() {
    for keys in [vec![LOW], crowd()] {
        model(1, keys, |table| read_beside(table, Some(2), |table| table.put(LOW, 12, 2)));
    }
}

/// The writer has the first thread. Loom forgets a load once another thread has loaded the same word,
/// and the other way round would never put the writer's store before the reader's look at the tags.
#[test]
fn a_glance_does_not_miss_a_key_whose_tag_is_gone_under_the_lock() {
    model(1, [LOW], |table| {
        let reader =
            spawn(table, |table| assert!(!matches!(table.index.glance(LOW), Glance::Absent)));
        let mut entry = table.lock(LOW);
        entry.remove();
        entry.set(Location::from_bits(0), 0);
        drop(entry);
        reader.join().unwrap();
    });
}

#[test]
fn a_record_that_is_removed_and_reused_is_not_served() {
    model(1, [LOW], |table| {
        read_beside(table, None, |table| {
            table.lock(LOW).remove();
            table.put(HIGH, 0, 9);
        });
    });
}

#[test]
fn a_displaced_key_survives_changes_to_its_neighbours() {
    model(2, crowd(), |table| read_beside(table, Some(1), |table| table.put(HIGH, 12, 9)));
    model(2, crowd(), |table| {
        read_beside(table, Some(1), |table| {
            table.put(20, 12, 9);
            table.lock(20).remove();
        });
    });
}

#[test]
fn writers_of_one_key_exclude_each_other() {
    for keys in [vec![LOW], crowd()] {
        model(1, keys, |table| {
            let other = spawn(table, |table| table.increment(LOW));
            table.increment(LOW);
            other.join().unwrap();
            assert_eq!(table.get(LOW), Some(3));
        });
    }
}

#[test]
fn a_displaced_key_and_a_native_one_do_not_take_one_slot() {
    model(2, &crowd()[..10], |table| {
        let other = spawn(table, |table| table.put(LOW, 11, 2));
        table.put(HIGH, 12, 3);
        other.join().unwrap();
        assert_eq!([LOW, HIGH].map(|key| table.get(key)), [Some(2), Some(3)]);
    });
}

#[test]
fn growth_and_shrinking_hide_no_key() {
    model(1, [HIGH, LOW], |table| read_beside(table, Some(1), |table| table.resize(2)));
    model(2, [HIGH, LOW], |table| read_beside(table, Some(1), |table| table.resize(1)));
    model(2, crowd(), |table| read_beside(table, Some(1), |table| table.resize(3)));
}

#[test]
fn a_write_beside_a_resize_is_not_lost() {
    for homes in [1, 3] {
        model(homes, [LOW], |table| {
            let resizer = spawn(table, |table| table.resize(2));
            table.put(HIGH, 12, 3);
            table.increment(LOW);
            resizer.join().unwrap();
            assert_eq!([LOW, HIGH].map(|key| table.get(key)), [Some(2), Some(3)]);
        });
    }
}

/// After two resizes the first table is live again, and `MIDDLE` has another home in it.
fn reuse_first_table(table: &Table) {
    table.resize(3);
    table.resize(2);
}

#[test]
fn a_reader_is_not_fooled_by_a_table_that_was_reused() {
    model(1, [MIDDLE], |table| {
        let resizer = spawn(table, reuse_first_table);
        assert_eq!(table.get(MIDDLE), Some(1));
        resizer.join().unwrap();
    });
}

#[test]
fn a_writer_is_not_fooled_by_a_table_that_was_reused() {
    model(1, [MIDDLE], |table| {
        let resizer = spawn(table, reuse_first_table);
        table.increment(MIDDLE);
        resizer.join().unwrap();
        assert_eq!(table.get(MIDDLE), Some(2));
    });
}

/// Under loom a segment of the map holds two keys, so further ones split it.
fn map_model(check: fn(Arc<Map<u64, [u64; 2]>>)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(1);
    // A search beside a split can see too many mixes of old and new words to try them all.
    (builder.max_permutations, builder.checkpoint_interval) = (Some(4000), 1000);
    builder.check(move || {
        let map = Map::new();
        (0..2).for_each(|key| _ = map.insert(key, [key; 2]));
        check(Arc::new(map));
    });
}

/// The writer runs first. From a reader that has finished, loom would try no other order.
#[test]
fn a_value_of_the_map_is_never_torn() {
    map_model(|map| {
        let shared = map.clone();
        let reader = thread::spawn(move || shared.get(&0));
        map.insert(0, [7; 2]);
        assert!(matches!(reader.join().unwrap(), Some([0, 0] | [7, 7])));
    });
}

#[test]
fn a_split_of_the_map_hides_no_key_and_loses_no_write() {
    map_model(|map| {
        let shared = map.clone();
        let other = thread::spawn(move || [shared.get(&0), shared.insert(1, [7; 2])]);
        (2..4).for_each(|key| _ = map.insert(key, [key; 2]));
        assert_eq!(other.join().unwrap(), [Some([0; 2]), Some([1; 2])]);
        assert_eq!([0, 1, 2, 3].map(|key| map.get(&key)), [0, 7, 2, 3].map(|it| Some([it; 2])));
    });
}
