use leafcache_delta::*;

use crate::support::*;

fn both(rig: &Rig) -> Vec<Option<String>> {
    rig.mirror.get_many(&["a", "z"]).unwrap().into_iter().map(text).collect()
}

#[test]
fn keys_of_a_batch_in_flight_are_read_at_the_primary() {
    let rig = Rig::local();
    rig.store.split_at("m");
    rig.store.put("a", "old");
    let mut batch = rig.store.prepare([("a", None), ("z", Some("new"))]);
    assert_eq!((rig.get("a"), rig.get("z"), rig.reads()), (some("old"), None, 2));
    batch.commit();
    assert!(rig.mirror.exists("z").unwrap());
    while batch.settle_one() {
        assert_eq!(both(&rig), [None, some("new")]);
    }
    let reads = rig.reads();
    assert_eq!((rig.get("z"), rig.reads()), (some("new"), reads));
}

#[test]
fn an_abandoned_batch_changes_nothing() {
    let rig = Rig::local();
    drop(rig.store.prepare([("a", Some("new"))]));
    assert_eq!((rig.get("a"), rig.reads()), (None, 0));
}

#[test]
fn get_many_shows_a_batch_whole_though_one_leaf_is_inside_its_window() {
    let rig = Rig::remote().within(2 * SECOND);
    rig.store.split_at("m");
    rig.get("a");
    rig.clock.advance(SECOND);
    rig.get("z");
    rig.store.prepare([("a", Some("new")), ("z", Some("new"))]).commit();
    assert_eq!(both(&rig), [None, None]);
    rig.clock.advance(SECOND);
    assert_eq!((both(&rig), rig.reads()), (vec![some("new"), some("new")], 0));
}

#[test]
fn a_migrated_row_is_read_at_the_primary_until_a_write_supersedes_it() {
    let rig = Rig::local();
    rig.store.resize(2).unwrap();
    rig.store.put("key", "copied");
    let mut migration = rig.move_away("key");
    rig.store.put("key", "written after the copy");
    migration.switch();
    assert_eq!((rig.get("key"), rig.reads()), (some("written after the copy"), 1));
    drop(migration);
    assert_eq!((rig.get("key"), rig.reads()), (some("written after the copy"), 2));
    rig.store.put("key", "at home");
    assert_eq!((rig.get("key"), rig.reads()), (some("at home"), 2));
}

#[test]
fn a_versioned_read_bypasses_the_mirror() {
    let rig = Rig::remote();
    let timestamp = rig.store.put("key", "1");
    let versioned = rig.mirror.get_versioned("key").unwrap().unwrap();
    assert_eq!((&*versioned.value, versioned.timestamp), (&b"1"[..], timestamp));
    assert_eq!((rig.pulls(), rig.hits_and_misses()), (0, (0, 0)));
}

#[test]
fn no_read_goes_back_behind_an_answer_from_the_primary() {
    let rig = Rig::remote().within(SECOND);
    assert_eq!(rig.get("key"), None);
    rig.store.put("key", "1");
    assert!(rig.mirror.get_versioned("key").unwrap().is_some());
    assert_eq!(rig.get("key"), some("1"));
}

fn optimistic() -> Rig {
    let rig = Rig::new(None, |builder| builder.optimistic_reads(true));
    rig.store.put("key", "1");
    rig
}

#[test]
fn a_validated_optimistic_read_neither_consults_the_mirror_nor_counts() {
    let rig = optimistic();
    assert_eq!((rig.get("key"), rig.reads(), rig.hits_and_misses()), (some("1"), 1, (1, 0)));
    rig.store.put("key", "2");
    assert_eq!((rig.get("key"), rig.pulls(), rig.hits_and_misses()), (some("2"), 1, (1, 0)));
}

#[test]
fn an_optimistic_read_falls_back_to_the_mirror_when_the_proof_has_changed() {
    let rig = optimistic();
    rig.get("key");
    rig.store.split_at("z");
    assert_eq!((rig.get("key"), rig.hits_and_misses()), (some("1"), (2, 0)));
    assert_eq!((rig.get("key"), rig.hits_and_misses()), (some("1"), (2, 0)));
}

#[test]
fn a_leaf_that_gives_no_proof_is_not_asked_again_for_thirty_seconds() {
    let rig = optimistic();
    rig.link.line().edit_replies = Some(|replies| replies[0].proof = None);
    for (wait, reads) in [(0, 1), (29, 1), (1, 2)] {
        rig.clock.advance(wait * SECOND);
        assert_eq!((rig.get("key"), rig.reads()), (some("1"), reads));
    }
}

#[test]
fn a_store_being_reshaped_refuses_what_it_cannot_do() {
    let store = Embedded::new();
    assert_eq!(store.undo_resize(), Err(ReshapeError::NothingToUndo));
    assert_eq!(store.resize(0), Err(ReshapeError::ShardCount(0)));
    assert_eq!(store.move_slots([], 0, 1).err(), Some(ReshapeError::NoSuchShard(1)));
    let _migration = store.move_slots(Slot::all(), 0, 0).unwrap();
    assert_eq!(store.resize(2), Err(ReshapeError::Busy));
}
