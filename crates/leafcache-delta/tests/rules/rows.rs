use std::collections::HashMap;
use std::time::SystemTime;

use leafcache_delta::*;

use crate::support::*;

#[test]
fn the_last_writer_wins_in_whatever_order_writes_arrive() {
    let rig = Rig::local();
    assert!(rig.store.merge("key", Row::new("later", Timestamp(9))));
    assert!(!rig.store.merge("key", Row::new("earlier", Timestamp(8))));
    assert_eq!(rig.get("key"), some("later"));
}

#[test]
fn the_hybrid_clock_follows_the_wall_but_never_goes_back() {
    let mut clock = HybridClock::default();
    let first = clock.tick(SystemTime::UNIX_EPOCH + SECOND);
    assert_eq!(first, Timestamp(1000 << 16));
    assert_eq!(clock.tick(SystemTime::UNIX_EPOCH), Timestamp(first.0 + 1));
    clock.observe(Timestamp(1 << 60));
    assert_eq!(clock.tick(SystemTime::now()), Timestamp((1 << 60) + 1));
}

#[test]
fn a_tombstone_hides_its_key_and_outranks_older_writes() {
    let rig = Rig::local();
    rig.store.put("key", "1");
    assert_eq!(rig.get("key"), some("1"));
    rig.store.delete("key");
    assert!(!rig.store.merge("key", Row::new("late", Timestamp(1))));
    assert_eq!((rig.get("key"), rig.mirror.stats().rows), (None, 1));

    rig.store.purge(rig.clock.wall()).unwrap();
    assert!(rig.store.merge("key", Row::new("late", Timestamp(1))));
    assert_eq!(rig.get("key"), some("late"));
}

#[test]
fn a_row_expires_without_a_refresh() {
    let rig = Rig::local();
    rig.store.put_until("key", "1", rig.clock.wall() + SECOND);
    assert_eq!(rig.get("key"), some("1"));
    rig.clock.advance(SECOND);
    assert_eq!((rig.get("key"), rig.mirror.exists("key").unwrap(), rig.pulls()), (None, false, 1));
    assert_eq!(rig.mirror.get_versioned("key").unwrap(), None);
}

#[test]
fn an_empty_value_is_not_an_absent_one() {
    let rig = Rig::local();
    rig.store.put("", "");
    assert_eq!((rig.get(""), rig.get("other")), (some(""), None));
    assert_eq!((rig.mirror.exists("").unwrap(), rig.reads()), (true, 0));
}

#[test]
fn rows_agree_with_a_map_under_churn_with_keys_of_any_length() {
    let mut random = fastrand::Rng::with_seed(1);
    let store = Embedded::with_leaf_rows(700);
    let mirror = Mirror::new(store.clone(), Lru::unbounded());
    // Runs of zeros differ only in length, which the padding of stored keys must not hide.
    let mut keys: Vec<_> = (0..40).chain([70_000, 600_000]).map(|length| vec![0; length]).collect();
    keys.extend((0..2000).map(|_| (0..random.usize(..40)).map(|_| random.u8(..3)).collect()));
    let mut model = HashMap::new();
    for round in 0..300_u32 {
        for _ in 0..[1, 10, 500][random.usize(..3)] {
            let key = random.choice(&keys).unwrap();
            if random.u32(..100) < round % 100 {
                store.delete(key);
                model.remove(key);
            } else {
                store.put(key, round.to_le_bytes());
                model.insert(key, round.to_le_bytes());
            }
        }
        if round % 7 == 0 {
            store.purge(SystemTime::now()).unwrap();
        }
        for (key, value) in keys.iter().zip(mirror.get_many(&keys).unwrap()) {
            assert_eq!(value.as_deref(), model.get(key).map(|it| &it[..]), "round {round}");
        }
        assert_eq!(mirror.payloads().resident_bytes(), 4 * model.len());
    }
}

#[test]
fn a_row_takes_at_most_64_bytes_beyond_its_key() {
    let store = Embedded::with_leaf_rows(usize::MAX);
    let mirror = Mirror::new(store.clone(), Lru::unbounded());
    let mut random = fastrand::Rng::with_seed(2);
    // The store grows, and then its keys are overwritten.
    for step in 1..=150_u128 {
        for key in 0..200 {
            let key = if step <= 100 { step * 200 + key } else { random.u128(200..20_200) };
            store.put(key.to_le_bytes(), "");
        }
        mirror.refresh().unwrap();
        let Stats { rows, row_bytes, .. } = mirror.stats();
        assert!(rows < 1000 || row_bytes <= rows * (16 + 64), "{row_bytes} bytes, {rows} rows");
    }
}
