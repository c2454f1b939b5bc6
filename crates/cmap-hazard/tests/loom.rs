//! Interleavings, up to a few preemptions, of readers, writers, splits and walks.
//!
//! Loom checks each access to an entry against the others, and a bucket has two slots here.
#![cfg(loom)]

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cmap_hazard::{Hint, Index, KeyHash, Pin, Reader, Removed, Slab};
use loom::cell::UnsafeCell;
use loom::thread::{self, JoinHandle};

/// Reading it beside its drop is a race that loom reports.
struct Value {
    number: UnsafeCell<u32>,
    alive: Arc<AtomicUsize>,
}

// SAFETY: it is written only as it is dropped.
#[allow(unsafe_code)]
unsafe impl Sync for Value {}

#[allow(unsafe_code)]
impl Value {
    fn number(&self) -> u32 {
        // SAFETY: loom checks the access.
        self.number.with(|number| unsafe { *number })
    }
}

impl Drop for Value {
    fn drop(&mut self) {
        self.number.with_mut(|_| ());
        self.alive.fetch_sub(1, Relaxed);
    }
}

struct Table {
    index: Index<u32, Value>,
    slab: Slab<u32, Value>,
    alive: Arc<AtomicUsize>,
}

/// Keys share a tag, and differ in the bits that choose a home.
fn hash(key: u32) -> KeyHash {
    KeyHash(1 << 24 | key)
}

impl Table {
    fn with(keys: &[u32], is_hot: bool) -> Arc<Self> {
        let table = Self { index: Index::new(0), slab: Slab::new(4), alive: Arc::default() };
        keys.iter().for_each(|&key| table.put(key, 1));
        for _ in (0..3).filter(|_| is_hot) {
            keys.iter().for_each(|&key| assert_eq!(table.get(key), Some(1)));
        }
        Arc::new(table)
    }

    fn get(&self, key: u32) -> Option<u32> {
        let Self { index, slab, .. } = self;
        let thoroughly = || index.find(slab, hash(key), Reader::Thread(0), |&it| it == key).ok();
        let pin = index.glance(slab, hash(key), 0, |&it| it == key).or_else(thoroughly)?;
        Some(pin.entry().1.number())
    }

    fn put(&self, key: u32, number: u32) {
        let Self { index, slab, alive } = self;
        alive.fetch_add(1, Relaxed);
        let mut entry = (key, Value { number: UnsafeCell::new(number), alive: alive.clone() });
        let mut spares = Vec::new();
        slab.reserve(1, &mut spares);
        loop {
            match index.find(slab, hash(key), Reader::Rare, |&it| it == key) {
                Err(absence) => {
                    if let Some(chain) = absence.lock() {
                        return chain.insert(
                            hash(key),
                            slab.fill(spares[0], hash(key), entry).slot(),
                            Hint::default(),
                        );
                    }
                }
                Ok(pin) => {
                    let Ok(mut locked) = pin.lock() else { continue };
                    if locked.swap(&mut entry) {
                        return;
                    }
                    let pin = locked.into_pin();
                    let chain = index.lock(hash(key));
                    let Ok(old) = pin.lock() else { continue };
                    let new = slab.fill(spares[0], hash(key), entry);
                    chain.replace(hash(key), old.slot(), new.slot(), Hint::default());
                    let removed = old.remove();
                    return drop((new, chain, removed));
                }
            }
        }
    }

    fn remove(&self, key: u32) {
        let Self { index, slab, .. } = self;
        while let Ok(pin) = index.find(slab, hash(key), Reader::Rare, |&it| it == key) {
            let chain = index.lock(hash(key));
            let Ok(locked) = pin.lock() else { continue };
            let slot = locked.slot();
            chain.remove(hash(key), slot);
            let removed = locked.remove();
            drop(chain);
            if let Removed::Taken(..) = removed {
                slab.release([slot]);
            }
            return;
        }
    }

    fn spawn<R: 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> R + 'static,
    ) -> JoinHandle<R> {
        let table = self.clone();
        thread::spawn(move || work(&table))
    }

    /// Reads the slot that a key has now. Loom cannot exhaust the retries of a whole look-up that misses.
    fn spawn_reader(self: &Arc<Self>, key: u32) -> JoinHandle<Option<u32>> {
        let slot = self.index.guess(hash(key)).unwrap();
        let number = |pin: Pin<u32, Value>| pin.entry().1.number();
        self.spawn(move |table| table.slab.pin(slot, hash(key), Reader::Thread(0)).map(number))
    }

    fn alive(&self) -> usize {
        self.alive.load(Relaxed)
    }
}

fn model(preemptions: usize, run: impl Fn(bool) + Send + Sync + Copy + 'static) {
    for is_hot in [false, true] {
        let mut model = loom::model::Builder::new();
        (model.preemption_bound, model.max_branches) = (Some(preemptions), 20_000);
        // The models with one preemption are those whose look-ups retry, which have no practical end.
        model.max_permutations = (preemptions == 1).then_some(8000);
        model.checkpoint_interval = 1000;
        model.check(move || run(is_hot));
    }
}

#[test]
fn a_removed_value_is_dropped_once_and_by_the_last_to_leave() {
    model(2, |is_hot| {
        let table = Table::with(&[0], is_hot);
        let reader = table.spawn_reader(0);
        table.remove(0);
        assert!(matches!(reader.join().unwrap(), None | Some(1)));
        assert_eq!((table.alive(), table.get(0)), (0, None));
    });
}

/// The reader has its pin before the removal starts, so only the hand-over is explored, and all of it.
#[test]
fn a_value_is_gone_once_its_reader_and_its_remover_have_both_returned() {
    model(4, |is_hot| {
        let table = Table::with(&[0], is_hot);
        let slot = table.index.guess(hash(0)).unwrap();
        let pin = table.slab.pin(slot, hash(0), Reader::Thread(0)).unwrap();
        let remover = table.spawn(|table| table.remove(0));
        assert_eq!(pin.entry().1.number(), 1);
        drop(pin);
        remover.join().unwrap();
        assert_eq!(table.alive(), 0);
    });
}

#[test]
fn a_clear_beside_a_split_finds_each_key() {
    model(2, |is_hot| {
        let table = Table::with(&[0, 1], is_hot);
        let splitter = table.spawn(|table| table.index.grow(&table.slab, 1));
        let mut drained = 0;
        table.index.chains(&table.slab).for_each(|chain| chain.drain(|_, _| drained += 1));
        splitter.join().unwrap();
        assert_eq!(drained, 2);
    });
}

#[test]
fn an_overwritten_key_is_never_missed_and_never_goes_back() {
    model(2, |is_hot| {
        let table = Table::with(&[0], is_hot);
        let reader = table.spawn(|table| [table.get(0), table.get(0)]);
        table.put(0, 2);
        let [first, second] = reader.join().unwrap();
        assert!(Some(1) <= first && first <= second);
        assert_eq!((table.alive(), table.get(0)), (1, Some(2)));
    });
}

#[test]
fn a_reused_slot_never_gives_another_keys_value() {
    model(2, |is_hot| {
        let table = Table::with(&[0], is_hot);
        let reader = table.spawn_reader(0);
        table.remove(0);
        table.put(1, 7);
        assert!(matches!(reader.join().unwrap(), None | Some(1)));
        assert_eq!(table.alive(), 1);
    });
}

#[test]
fn a_reassigned_slot_never_gives_another_keys_value() {
    model(2, |is_hot| {
        let table = Table::with(&[0], is_hot);
        let reader = table.spawn_reader(0);
        let Table { index, slab, alive } = &*table;
        let (slot, chain) = (index.guess(hash(0)).unwrap(), index.lock(hash(0)));
        alive.fetch_add(1, Relaxed);
        let mut entry = (1, Value { number: UnsafeCell::new(7), alive: alive.clone() });
        let mut locked = slab.lock(slot, hash(0)).unwrap();
        let _ = locked.reassign(hash(1), &mut entry);
        drop((locked, chain, entry));
        assert!(matches!(reader.join().unwrap(), None | Some(1)));
        assert_eq!(table.alive(), 1);
    });
}

#[test]
fn rival_inserts_leave_one_entry() {
    model(1, |is_hot| {
        let table = Table::with(&[1], is_hot);
        let rival = table.spawn(|table| table.put(0, 2));
        table.put(0, 3);
        rival.join().unwrap();
        assert_eq!((table.alive(), table.index.walk(&table.slab).count()), (2, 2));
    });
}

#[test]
fn neither_a_split_nor_a_shorter_chain_hides_a_key() {
    for change in
        [|table: &Table| table.index.grow(&table.slab, 1), |table: &Table| table.remove(0)]
    {
        model(1, move |is_hot| {
            let table = Table::with(&[0, 2, 1], is_hot);
            let reader = table.spawn(|table| table.get(1));
            change(&table);
            assert_eq!(reader.join().unwrap(), Some(1));
        });
    }
}

#[test]
fn a_walk_beside_a_split_sees_each_key_once() {
    model(2, |is_hot| {
        let table = Table::with(&[0, 1], is_hot);
        let splitter = table.spawn(|table| table.index.grow(&table.slab, 1));
        let mut seen: Vec<_> = table.index.walk(&table.slab).map(|pin| pin.entry().0).collect();
        splitter.join().unwrap();
        seen.sort_unstable();
        assert_eq!(seen, [0, 1]);
    });
}
