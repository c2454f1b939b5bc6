use crate::support::*;

/// Holds `b` and `c`; the payload of `a` has been evicted.
fn over_budget() -> Rig {
    let rig = Rig::local();
    rig.mirror.payloads().set_budget(8);
    for key in ["a", "b", "c"] {
        rig.store.put(key, key.repeat(4));
    }
    rig.mirror.refresh().unwrap();
    rig
}

#[test]
fn the_budget_evicts_payloads_and_never_rows() {
    let rig = over_budget();
    assert_eq!((rig.mirror.stats().rows, rig.mirror.payloads().resident_bytes()), (3, 8));
    assert_eq!((rig.get("a"), rig.reads()), (some("aaaa"), 1));
    assert!(rig.link.line().reads[0][0].at.is_some());
}

#[test]
fn the_least_recently_used_payload_goes_first() {
    let rig = over_budget();
    rig.get("b");
    rig.store.put("d", "dddd");
    assert_eq!((rig.get("b"), rig.get("d"), rig.reads()), (some("bbbb"), some("dddd"), 0));
    assert_eq!((rig.get("c"), rig.reads()), (some("cccc"), 1));
}

#[test]
fn existence_is_answered_from_rows() {
    let rig = over_budget();
    assert_eq!((rig.mirror.exists("a").unwrap(), rig.reads()), (true, 0));
}

#[test]
fn a_single_read_of_an_evicted_payload_is_a_miss_and_refills_it() {
    let rig = over_budget();
    assert_eq!(rig.mirror.get_with("a", <[u8]>::len).unwrap(), Some(4));
    assert_eq!(rig.hits_and_misses(), (0, 1));
    assert_eq!((rig.get("a"), rig.reads(), rig.hits_and_misses()), (some("aaaa"), 1, (1, 1)));
}

#[test]
fn get_many_leaves_delegated_keys_out_of_its_counts() {
    let rig = over_budget();
    let values = rig.mirror.get_many(&["a", "b", "absent", "b"]).unwrap();
    let values: Vec<_> = values.into_iter().map(text).collect();
    assert_eq!(values, [some("aaaa"), some("bbbb"), None, some("bbbb")]);
    assert_eq!((rig.hits_and_misses(), rig.mirror.stats().delegated), ((2, 1), 1));
}

#[test]
fn a_later_write_makes_an_evicted_key_resident() {
    let rig = over_budget();
    rig.store.put("a", "new");
    assert_eq!((rig.get("a"), rig.reads()), (some("new"), 0));
}

#[test]
fn a_lowered_budget_evicts_at_the_next_merge() {
    let rig = over_budget();
    rig.mirror.payloads().set_budget(2);
    assert_eq!((rig.get("b"), rig.mirror.payloads().resident_bytes()), (some("bbbb"), 8));
    rig.store.put("d", "d");
    assert_eq!((rig.get("d"), rig.mirror.payloads().resident_bytes()), (some("d"), 1));
}

#[test]
fn a_value_above_the_budget_is_served_and_evicts_nothing() {
    let rig = over_budget();
    rig.store.put("d", "far too large");
    assert_eq!((rig.get("d"), rig.mirror.payloads().resident_bytes()), (some("far too large"), 8));
}

#[test]
fn a_closure_may_read_the_mirror_while_it_changes() {
    let rig = Rig::local();
    rig.store.put("key", "first");
    let held = rig.mirror.get_with("key", |bytes| {
        for round in 0..2000 {
            rig.store.put("key", round.to_string());
            assert_eq!(rig.get("key"), Some(round.to_string()));
        }
        bytes.to_vec()
    });
    assert_eq!(held.unwrap().unwrap(), b"first");
    rig.store.put("key", "last");
    assert_eq!((rig.get("key"), rig.mirror.payloads().resident_bytes()), (some("last"), 4));
}

#[test]
fn a_closure_may_panic() {
    let rig = over_budget();
    let read = || rig.mirror.get_with("b", |_| panic!("on purpose"));
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(read)).is_err());
    rig.store.put("b", "new");
    assert_eq!(rig.get("b"), some("new"));
}
