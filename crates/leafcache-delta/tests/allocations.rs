//! A hit allocates nothing. This is a binary of its own because it replaces the allocator.

use leafcache_delta::{Embedded, Lru, Mirror};

#[test]
fn a_hit_allocates_nothing() {
    let store = Embedded::with_leaf_rows(10);
    let mirror = Mirror::new(store.clone(), Lru::with_budget(1 << 20));
    let keys: Vec<_> = (0..1000_u32).map(u32::to_le_bytes).collect();
    for key in &keys {
        store.put(key, key);
    }
    let read_all = || {
        for key in &keys {
            assert_eq!(mirror.get(key).unwrap().as_deref(), Some(&key[..]));
            assert_eq!(mirror.get_with(key, <[u8]>::len).unwrap(), Some(4));
            assert!(mirror.exists(key).unwrap());
        }
    };
    assert!(allocation_counter::measure(read_all).count_total > 0);
    assert_eq!(allocation_counter::measure(read_all).count_total, 0);
}
