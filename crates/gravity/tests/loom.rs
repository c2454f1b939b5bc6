//! A reader of the filter beside a writer of other keys with the same fingerprint.
#![cfg(loom)]

use gravity::Filter;
use loom::{
    sync::{Arc, atomic::AtomicU64},
    thread,
};

const KEY: u64 = 0x8000_0000;
const OTHER: u64 = 0x1000_0000;

/// Adds `before` other keys, the key, `after` others, and removes `freed` others. Then a twin of the
/// key comes and goes while the key is looked up.
fn twin_passes_through(before: usize, after: usize, freed: usize) {
    loom::model(move || {
        let block = Arc::new([AtomicU64::new(0), AtomicU64::new(0)]);
        (0..before).for_each(|_| Filter::add(&block, OTHER));
        Filter::add(&block, KEY);
        (0..after).for_each(|_| Filter::add(&block, OTHER));
        (0..freed).for_each(|_| Filter::remove(&block, OTHER));

        let reader = thread::spawn({
            let block = block.clone();
            move || assert!(Filter::may_contain(&block, KEY))
        });
        Filter::add(&block, KEY);
        Filter::remove(&block, KEY);
        reader.join().unwrap();
    });
}

#[test]
fn a_record_passes_to_the_second_word() {
    twin_passes_through(0, 7, 0);
}

#[test]
fn a_record_passes_to_the_spill_count() {
    twin_passes_through(0, 14, 0);
}

#[test]
fn a_record_never_passes_to_the_first_word() {
    twin_passes_through(8, 0, 1);
    twin_passes_through(15, 0, 1);
}
