//! The races between nodes, each played out on one thread.
//!
//! One side stops at a failpoint or between two of the store's
//! steps, and the other side runs there.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use cmap_seqlock::Glance;
use policy_remarc::{Queue, Score};
use topology::Topology;

use super::holes::sweep_in_place;
use crate::bytes::entries::Move;
use crate::bytes::failpoint::{race, stop_at};
use crate::bytes::layout::{NodeIndex, Validate};
use crate::bytes::nodes::{Numa, ProbeStats, Unvalidated, Validator};
use crate::bytes::pages::GarbageRatio;
use crate::bytes::sweeps::Effort;
use crate::{Builder, Cache};

const KEY: &[u8] = b"the key.";

#[derive(Clone)]
struct Rig([Cache; 3]);

impl Rig {
    fn new() -> Self {
        Self::with(|settings| settings)
    }

    fn with(change: impl FnOnce(Builder) -> Builder) -> Self {
        let settings = Cache::builder(1 << 20).topology(Topology::simulated(3)).seed(1);
        let cache = change(settings.annex(true).filters(true)).build().unwrap();
        Self([0, 1, 2].map(|node| cache.on_node(node).unwrap()))
    }

    fn numa(&self) -> &Numa {
        self.0[0].store.nodes().numa.as_ref().unwrap()
    }

    fn sight(&self, node: usize) -> Unvalidated<'_> {
        let (cache, stats) = (&self.0[node], &mut ProbeStats::default());
        cache
            .store
            .nodes()
            .probe_nodes(self.numa(), cache.reader().home.owner, &cache.key(KEY), stats)
            .unwrap()
    }

    /// Stores the key on node 0, and leaves node 2 with a hint.
    fn hinted(self, value: &[u8]) -> Self {
        self.0[0].insert(KEY, value).unwrap();
        self.0[2].get(KEY).unwrap();
        assert!(matches!(self.sight(2).validator, Validator::Hint(_)));
        self
    }

    fn plan_move(&self, to: usize) -> Move<'_> {
        let (Unvalidated { owner, location, entry, .. }, pages) =
            (self.sight(0), self.0[0].store.pages());
        let generation = pages.heap.page(pages.pool(owner).page_of(location)).generation();
        let (hash, to, queue, score) =
            (self.0[0].key(KEY).hash, NodeIndex::new(to), Queue::Main, Score::default());
        Move { hash, from: owner, location, generation, entry, to, queue, score }
    }

    fn carry_out(&self, planned: Move) -> bool {
        self.0[0].store.entries().migrate(self.numa(), planned).is_ok()
    }

    fn move_to(&self, node: usize) {
        assert!(self.carry_out(self.plan_move(node)));
    }

    /// Removes the key, and frees the page that it had to itself.
    fn free_page(&self) {
        assert!(self.0[0].remove(KEY));
        self.0[0].store.reclaimer.maintain_fully();
    }

    /// Stores the key second on its page, then reuses the page for a value that has a forged copy
    /// of the entry at the same place. `before` runs while the entry is genuine.
    fn forge<'a, T>(&'a self, before: impl FnOnce(&'a Self) -> T) -> T {
        let owner = &self.0[0];
        owner.insert("filler 1", "12345678").unwrap();
        owner.insert(KEY, "genuine.").unwrap();
        let (genuine, result) = (self.sight(0), before(self));
        let words = owner.store.pages().pool(genuine.owner).words(genuine.location);
        let header = words[0].load(std::sync::atomic::Ordering::Relaxed).to_ne_bytes();
        owner.remove("filler 1");
        self.free_page();
        owner.insert("filler 2", [b"12345678", &header, KEY, b"forgery."].concat()).unwrap();
        let forgery = owner.store.pages().entry_at(genuine.owner, genuine.location);
        assert!(forgery.has_key(&owner.key(KEY)) && forgery.has_value(b"forgery."));
        result
    }
}

#[test]
fn a_key_that_moves_behind_a_walk_is_not_missed() {
    let rig = Rig::new();
    rig.0[1].insert(KEY, "value").unwrap();
    let mover = rig.clone();
    assert!(race("left home", || rig.0[0].get(KEY), move || mover.move_to(0)).is_some());
}

#[test]
fn a_walk_that_ends_in_the_middle_of_a_move_is_not_a_miss() {
    let rig = Rig::new();
    rig.0[1].insert(KEY, "value").unwrap();
    let (reader, (resume, resumed), (left, has_left)) =
        (rig.0[0].clone(), mpsc::channel(), mpsc::channel());
    let read = thread::spawn(move || {
        let pause = move || {
            left.send(()).unwrap();
            resumed.recv().unwrap()
        };
        race("left home", || reader.get(KEY), pause)
    });
    has_left.recv().unwrap();
    race_thread(
        "filtered out",
        || rig.move_to(0),
        move || {
            resume.send(()).unwrap();
            assert!(read.join().unwrap().is_some());
        },
    );
}

/// A move that held a later lock while it waited for an earlier one could deadlock.
#[test]
fn a_move_takes_its_stripe_and_then_its_buckets_by_node() {
    for (from, to, holds_stripe) in [(0, 1, true), (0, 1, false), (1, 0, false)] {
        let rig = Rig::new();
        rig.0[from].insert(KEY, "value").unwrap();
        let (nodes, key, planned) = (rig.0[0].store.nodes(), rig.0[0].key(KEY), rig.plan_move(to));
        let (copied, has_copied) = mpsc::channel();
        thread::scope(|scope| {
            let _stripe = holds_stripe.then(|| rig.numa().key_locks.lock(key.hash));
            let _bucket = (!holds_stripe).then(|| nodes.node(NodeIndex::new(0)).lock(&key));
            let signal = move || copied.send(()).unwrap();
            scope.spawn(|| assert!(race("copied", || rig.carry_out(planned), signal)));
            has_copied.recv().unwrap();
            thread::sleep(Duration::from_millis(50));
            match nodes.node(NodeIndex::new(1)).index.glance(key.hash) {
                Glance::Maybe(_) => assert_eq!(from, 1, "the key has moved"),
                Glance::Absent => assert_eq!(from, 0, "the key has moved"),
                Glance::Unsure => panic!("the later bucket is locked"),
            }
        });
    }
}

#[test]
fn a_hint_does_not_lead_to_a_copy_that_a_sweep_has_left_behind() {
    let rig = Rig::new().hinted(b"old");
    let (owner, before) = (&rig.0[0], rig.sight(0).location);
    // They keep the sweep from finishing, and the page from being freed.
    (0..100u8).for_each(|id| owner.insert([id], "").unwrap());
    owner.store.pages().seal_early(GarbageRatio::MOSTLY, |_| true);
    let mut sweep = owner.store.sweeps().plan(&mut Effort::default());
    while rig.sight(0).location == before {
        assert!(sweep.is_some());
        let _ =
            owner.store.sweeps().step(&mut sweep, &mut Effort::default(), &mut Default::default());
    }
    owner.insert(KEY, "new").unwrap();
    assert!(sweep.is_some() && rig.0[2].get(KEY).unwrap() == "new");
}

#[test]
fn a_hint_does_not_lead_to_a_copy_that_was_moved_replaced_or_removed() {
    let changes: [(fn(&Rig), _); 3] = [
        (
            |rig| {
                rig.move_to(1);
                rig.0[1].insert(KEY, "new").unwrap();
            },
            Some("new"),
        ),
        (|rig| rig.0[1].insert(KEY, "new and longer").unwrap(), Some("new and longer")),
        (|rig| assert!(rig.0[1].remove(KEY)), None),
    ];
    for (change, expected) in changes {
        let rig = Rig::new().hinted(b"old");
        let begun = rig.sight(2);
        change(&rig);
        assert!(!begun.validate());
        assert_eq!(rig.0[2].get(KEY).as_deref(), expected.map(str::as_bytes));
    }
}

#[test]
fn a_directed_read_notices_a_write_in_place() {
    // From the owner's node and from another; a value that is copied and one that is lent.
    for (writer, len) in [(0, 64), (1, 64), (0, 4000), (1, 4000)] {
        let rig = Rig::new().hinted(&vec![1; len]);
        let begun = rig.sight(2);
        rig.0[writer].insert(KEY, vec![2; len]).unwrap();
        assert!(!begun.validate());
        let next = rig.sight(2);
        rig.0[writer].insert(KEY, vec![3; len]).unwrap();
        assert!(!next.validate());
        assert_eq!(*rig.0[2].get(KEY).unwrap(), vec![3; len]);
    }
}

#[test]
fn a_write_that_has_found_no_loan_stops_a_directed_read_from_taking_one() {
    let rig = Rig::new().hinted(&[1; 4000]);
    let reader = rig.clone();
    let place = rig.sight(0);
    let (owner, location) = (place.owner, place.location);
    race(
        "unborrowed",
        || rig.0[0].insert(KEY, [2; 4000]).unwrap(),
        move || {
            assert!(!reader.0[0].store.pages().entry_at(owner, location).header.is_original());
        },
    );
}

#[test]
fn a_write_that_passes_a_departing_key_by_is_not_undone_by_a_hint() {
    let departures: [fn(&Cache); 2] = [
        |owner| assert!(owner.remove(KEY)),
        |owner| (0..20_000u32).for_each(|id| owner.insert(id.to_le_bytes(), [0; 100]).unwrap()),
    ];
    for depart in departures {
        let rig = Rig::new().hinted(b"old");
        let (other, begun) = (rig.clone(), rig.sight(2));
        let (owner, location) = (begun.owner, begun.location);
        // With its read forgotten, the key is the first to be evicted.
        let (index, hash) = (&rig.0[0].store.nodes().node(owner).index, rig.0[0].key(KEY).hash);
        index.lock(hash, |found| found == location).set_score(Score::default().bits());
        race(
            "filtered out",
            || depart(&rig.0[0]),
            move || {
                assert!(!other.0[1].remove(KEY));
                assert!(other.0[2].store.pages().entry_at(owner, location).header.is_dead());
            },
        );
    }
}

#[test]
fn a_hint_does_not_lead_into_a_value_that_imitates_an_entry() {
    let rig = Rig::new();
    let begun = rig.forge(|rig| {
        rig.0[2].get(KEY).unwrap();
        rig.sight(2)
    });
    assert!(matches!(begun.validator, Validator::Hint(_)) && !begun.validate());
    assert_eq!(rig.0[2].get(KEY), None);
}

#[test]
fn a_hint_does_not_lead_into_a_hole_that_was_refilled() {
    let rig = Rig::new();
    let (owner, other) = (&rig.0[0], rig.clone());
    for (key, value) in [(&b"filler 1"[..], "12345678"), (KEY, "genuine."), (b"survivor", "")] {
        owner.insert(key, value).unwrap();
        (0..8).for_each(|_| assert!(owner.get(key).is_some()));
    }
    let (genuine, pages) = (rig.sight(0), owner.store.pages());
    let pool = pages.pool(genuine.owner);
    let header = pool.words(genuine.location)[0].load(std::sync::atomic::Ordering::Relaxed);
    owner.remove("filler 1");
    // The hint is as late as one can be, if its entry is to become part of a hole.
    race(
        "swept in place",
        || sweep_in_place(owner, pool.page_of(genuine.location)),
        move || {
            other.0[2].get(KEY).unwrap();
            assert!(matches!(other.sight(2).validator, Validator::Hint(_)));
            assert!(other.0[0].remove(KEY));
        },
    );
    let imitation = [b"12345678", &header.to_ne_bytes(), KEY, b"forgery."].concat();
    owner.insert("survivor", imitation).unwrap();
    let forgery = pages.entry_at(genuine.owner, genuine.location);
    assert!(forgery.has_key(&owner.key(KEY)) && forgery.has_value(b"forgery."));
    assert_eq!(rig.0[2].get(KEY), None);
}

#[test]
fn a_slow_walk_does_not_pair_its_location_with_the_next_generation() {
    let rig = Rig::new();
    let walked = rig.forge(|rig| rig.sight(2));
    let reader = &rig.0[2];
    reader.store.nodes().learn(
        reader.reader().home.owner,
        reader.key(KEY).hash,
        &walked,
        false,
        true,
    );
    assert_eq!(reader.get(KEY), None);
}

#[test]
fn a_move_does_not_bring_back_a_value_whose_place_was_reused() {
    let (rig, len) = (Rig::new(), 50_000);
    rig.0[0].insert(KEY, vec![1; len]).unwrap();
    let (planned, writer) = (rig.plan_move(1), rig.clone());
    let moved = race(
        "copied",
        || rig.carry_out(planned),
        move || {
            writer.free_page();
            writer.0[0].insert(KEY, vec![2; len]).unwrap();
        },
    );
    assert_eq!(rig.sight(0).location, planned.location);
    assert!(!moved && *rig.0[2].get(KEY).unwrap() == *vec![2; len]);
}

#[test]
fn a_move_carries_a_write_that_landed_just_before_it() {
    for len in [64, 4000] {
        let rig = Rig::new();
        rig.0[0].insert(KEY, vec![1; len]).unwrap();
        let writer = rig.clone();
        race(
            "copied",
            || rig.move_to(1),
            move || writer.0[2].insert(KEY, vec![2; len - 9]).unwrap(),
        );
        assert_eq!(*rig.0[1].get(KEY).unwrap(), vec![2; len - 9]);
    }
}

/// Starts `other_side` on a thread at `point`, and gives it time to finish if nothing stops it.
fn race_thread(
    point: &'static str,
    one_side: impl FnOnce(),
    other_side: impl FnOnce() + Send + 'static,
) {
    let ((done, touched), (started, thread)) = (mpsc::channel::<()>(), mpsc::channel());
    race(point, one_side, move || {
        let other_side = move || {
            other_side();
            drop(done);
        };
        started.send(thread::spawn(other_side)).unwrap();
        let _ = touched.recv_timeout(Duration::from_millis(200));
    });
    thread.recv().unwrap().join().unwrap();
}

#[test]
fn two_nodes_that_add_one_key_store_one_copy() {
    let rig = Rig::new();
    let other = rig.0[1].clone();
    // With an open page, a write needs only one attempt.
    rig.0[0].insert("filler", "").unwrap();
    race_thread(
        "searched",
        || rig.0[0].insert(KEY, "a").unwrap(),
        move || other.insert(KEY, "b").unwrap(),
    );
    assert_eq!(rig.0[0].len(), 2);
}

#[test]
fn a_load_does_not_overwrite_an_insert_that_it_just_missed() {
    let rig = Rig::new();
    let loader = rig.0[1].clone();
    rig.0[0].insert("filler", "").unwrap();
    race_thread(
        "noted",
        || rig.0[0].insert(KEY, "new").unwrap(),
        move || {
            loader.get_or_insert_with(KEY, || "old");
        },
    );
    assert_eq!(rig.0[2].get(KEY).unwrap(), "new");
}

#[test]
fn retain_does_not_remove_an_insert_that_it_just_missed() {
    let rig = Rig::new();
    // Another key, which is listed in the same batch and first.
    let range = |key: &[u8]| rig.0[0].key(key).hash >> 54;
    let other = (0..).map(u32::to_le_bytes).find(|other| range(other) == range(KEY)).unwrap();
    rig.0[0].insert(other, "").unwrap();
    let rig = rig.hinted(b"old");
    let (writer, mut writing) = (rig.0[0].clone(), None);
    rig.0[2].retain(|key, value| {
        if key != KEY {
            let (writer, (is_noted, noted)) = (writer.clone(), mpsc::channel());
            let pause = move || {
                is_noted.send(()).unwrap();
                thread::sleep(Duration::from_millis(50));
            };
            let insert = move || writer.insert(KEY, "new, and too long to go in place").unwrap();
            writing = Some(thread::spawn(|| race("noted", insert, pause)));
            noted.recv().unwrap();
        }
        assert!(writing.is_some(), "the keys came in the wrong order");
        value != b"old"
    });
    writing.unwrap().join().unwrap();
    assert!(rig.0[2].contains_key(KEY));
}

#[test]
fn an_update_does_not_go_before_an_insert_that_it_has_seen() {
    let increment = |count: Option<&[u8]>| crate::Update::Insert([count.unwrap()[0] + 1]);
    let rig = Rig::new().hinted(&[100]);
    let (rival, mut runs) = (rig.0[0].clone(), 0);
    let decide = |count: Option<&[u8]>| {
        runs += 1;
        if runs <= 9 {
            rival.compute(KEY, increment).unwrap();
        }
        if runs == 8 {
            // The next run is the first to be watched. A reset comes as it reads.
            let rival = rival.clone();
            stop_at("left home", move || rival.insert(KEY, [0]).unwrap());
        }
        increment(count)
    };
    rig.0[2].compute(KEY, decide).unwrap();
    assert_eq!(rig.0[0].get(KEY).unwrap(), [2]);
}
