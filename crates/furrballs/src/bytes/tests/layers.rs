//! Each layer alone, and the rule that none names a layer above it.

use pagealloc::Priority;
use policy_remarc::{Queue, Score};
use topology::Topology;

use crate::Cause;
use crate::bytes::Settings;
use crate::bytes::entries::{Departure, Entries, Placed, Remains};
use crate::bytes::layout::{Namespace, NewEntry, NodeIndex, Validate};
use crate::bytes::pages::Pages;
use crate::core::counters::Counter;
use crate::core::expiry::Expiration;

use std::path::Path;

fn settings() -> Settings {
    Settings { topology: Some(Topology::simulated(1)), ..Settings::new(1 << 20) }
}

fn assert_names_none(folder: &Path, forbidden: &[&str]) {
    for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            assert_names_none(&path, forbidden);
            continue;
        }
        let text = std::fs::read_to_string(&path).unwrap();
        for line in text.lines().filter(|line| !line.trim_start().starts_with("//")) {
            let words = line.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
            let above: Vec<_> = words.filter(|word| forbidden.contains(word)).collect();
            assert!(above.is_empty(), "{path:?} names {above:?}");
        }
    }
}

#[test]
fn no_layer_names_one_above_it() {
    const LAYERS: [(&str, &str); 8] = [
        ("core", "Core"),
        ("bytes/layout", "EntryRef"),
        ("bytes/pages", "Pages"),
        ("bytes/nodes", "Nodes"),
        ("bytes/entries", "Entries"),
        ("bytes/sweeps", "Sweeps"),
        ("bytes/reclaim", "Reclaimer"),
        ("bytes", "ByteStore"),
    ];
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for (level, (folder, _)) in LAYERS[..LAYERS.len() - 1].iter().enumerate() {
        let above = LAYERS[level + 1..].iter().map(|layer| layer.1);
        let forbidden: Vec<_> = above.chain(["Reader", "Writer", "Cache", "Builder"]).collect();
        assert_names_none(&source.join(folder), &forbidden);
    }
}

#[test]
fn pages_refuse_what_the_budget_cannot_cover_and_take_back_what_is_freed() {
    let pages = Pages::new(&settings(), false, &[None], 1).unwrap();
    let allocate = || {
        let lane = pages.by_node[0].lanes.lock();
        pages
            .try_allocate(lane, Queue::Main, 100_000, Priority::Ordinary)
            .map(|mut it| it.bump(100_000))
    };
    assert_eq!(std::iter::from_fn(|| allocate().ok()).count(), 10);
    let oldest = pages.lists().oldest(&pages.heap, Queue::Main).unwrap();
    pages.lists().take_for_sweep(oldest).unwrap();
    pages.free(oldest);
    assert!(allocate().is_ok() && allocate().is_err());
}

#[test]
fn an_entry_is_found_from_its_publication_until_it_is_retired() {
    let entries = Entries::new(&settings(), None).unwrap();
    let (nodes, home) = (&entries.nodes, NodeIndex::new(0));
    let (node, key) = (nodes.node(home), nodes.hasher.key(b"key", Namespace::USER));
    let new = NewEntry::new(key, b"value", Expiration::NEVER);
    let lane = node.pages.lanes.lock();
    let mut allocation =
        nodes.pages.try_allocate(lane, Queue::Main, new.bytes, Priority::Ordinary).unwrap();
    let location = allocation.bump(new.bytes);
    entries.create(&new, node, location);
    assert!(nodes.find_in(home, &key).is_none());

    let departure =
        || Departure { cause: Some(Cause::Evicted), remains: Remains::Garbage, removals: None };
    let mut locked = nodes.lock_key(home, &key, || home);
    locked.slot.reserve().unwrap();
    entries.replace(&mut locked, (location, Score::default()), key.namespace, departure());
    drop(locked);
    let seen = nodes.find_in(home, &key).unwrap();
    assert_eq!(seen.read(|| Some(seen.entry.value())).unwrap(), "value");

    let mut locked = nodes.lock_key(home, &key, || home);
    entries.retire(Placed::of(&locked).unwrap(), Some(&mut locked.slot), departure());
    drop(locked);
    assert!(!seen.validate() && nodes.find_in(home, &key).is_none());
    assert_eq!((node.entry_count(), node.counters.sum(Counter::Evictions)), (0, 1));
    assert_eq!(nodes.pages.page_at(home, location).1.garbage(), new.bytes);
}

/// A thread without a number would take the last slot, and every later look would read them all.
#[test]
fn a_threads_first_loan_or_share_takes_its_own_pin_slot() {
    for len in [2 << 10, 8 << 10] {
        let cache =
            crate::Cache::builder(256 << 20).topology(Topology::simulated(1)).build().unwrap();
        cache.insert("key", vec![0; len]).unwrap();
        let read = || cache.get("key").map(|_| crate::core::thread_id::get()).unwrap();
        let reader = std::thread::scope(|scope| scope.spawn(read).join().unwrap());
        let pins = cache.store.pages().heap.pins();
        assert_eq!(pins.used_slots(), reader % pins.slots() + 1);
    }
}
