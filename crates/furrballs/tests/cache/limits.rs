//! Input at and beyond the limits.

use furrballs::{Cache, Error};

use crate::support::*;

#[test]
fn capacities_outside_the_limits_are_refused() {
    for capacity in [0, 64 * KIB - 1, (16 << 40) + 1, usize::MAX] {
        assert!(
            matches!(Cache::new(capacity), Err(Error::Capacity { requested, .. }) if requested == capacity)
        );
    }
    assert!(matches!(
        Cache::builder(2 * MIB).max_capacity(MIB).build(),
        Err(Error::Capacity { max: MIB, .. })
    ));
}

#[test]
fn a_cache_of_terabytes_works_and_starts_small() {
    for capacity in [64 << 30, 2 << 40] {
        let cache = Cache::new(capacity).unwrap();
        assert!(cache.stats().resident_bytes < 4 * MIB as u64);
        for version in 0..3 {
            for id in 0..2000 {
                cache
                    .insert(key(id), value(id, version, (id * 7 + version * 500) as usize))
                    .unwrap();
            }
        }
        cache.insert("large", vec![7; 5 * MIB]).unwrap();
        cache.retain(|key, _| key[0] % 2 == 0);
        while cache.maintain() {}
        assert!((0..2000).step_by(2).all(|id| version_of(id, &cache.get(key(id)).unwrap()) == 2));
        assert_eq!(cache.get("large").unwrap(), vec![7; 5 * MIB]);
    }
}

#[test]
fn entries_at_the_limits_are_stored() {
    for capacity in [64 * KIB, MIB, 8 * MIB] {
        for cache in caches(capacity) {
            let longest_key = (64 * KIB).min(capacity / 4);
            for round in 0..12u8 {
                for (key_len, value_len) in
                    [(0, 0), (0, capacity / 4), (longest_key, 0), (9, capacity / 4 - 9)]
                {
                    let (key, value) = (vec![round; key_len], vec![!round; value_len]);
                    cache.insert(&key, &value).unwrap();
                    assert_eq!(cache.get(&key).unwrap(), value);
                }
            }
            assert_within_bound(&cache);
        }
    }
}

#[test]
fn a_refused_insert_removes_the_older_value_and_nothing_else() {
    for cache in caches(MIB) {
        cache.insert("key", "old").unwrap();
        cache.insert("other", "kept").unwrap();
        let refused = cache.insert("key", vec![0; MIB / 4 - 2]);
        assert!(matches!(refused, Err(Error::EntryTooLarge { limit, .. }) if limit == MIB / 4));
        let long = vec![0; 64 * KIB + 1];
        assert!(matches!(cache.insert(&long, ""), Err(Error::KeyTooLong { limit: 65536, .. })));
        assert!(cache.get(&long).is_none() && !cache.remove(&long));
        assert_eq!((cache.get("key"), cache.len()), (None, 1));
        assert_eq!(cache.get("other").unwrap(), "kept");
    }
}

#[test]
fn a_node_that_does_not_exist_is_an_error() {
    // The smaller cache keeps one store for all four nodes.
    for capacity in [64 * KIB, 4 * MIB] {
        let cache = Cache::builder(capacity).topology(simulated(4)).build().unwrap();
        cache.on_node(3).unwrap().insert("key", "value").unwrap();
        assert_eq!(cache.on_node(0).unwrap().get("key").unwrap(), "value");
        assert!(matches!(cache.on_node(4), Err(Error::NoSuchNode(node)) if node.get() == 4));
    }
}
