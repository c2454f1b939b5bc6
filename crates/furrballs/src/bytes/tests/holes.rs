//! Pages that are swept in place at a moment of the test's choosing, and then refilled.

use pagealloc::{Location, PageId};
use policy_remarc::Queue;
use topology::Topology;

use crate::Cache;
use crate::bytes::layout::NodeIndex;
use crate::bytes::pages::GarbageRatio;
use crate::bytes::sweeps::{Sweep, SweepKind};

const HOME: NodeIndex = NodeIndex::new(0);

fn one_node(capacity: usize) -> Cache {
    Cache::builder(capacity).topology(Topology::simulated(1)).build().unwrap()
}

fn location_of(cache: &Cache, key: &[u8]) -> Location {
    cache.store.nodes().find_in(HOME, &cache.key(key)).unwrap().location
}

fn page_of(cache: &Cache, key: &[u8]) -> PageId {
    cache.store.pages().pool(HOME).page_of(location_of(cache, key))
}

/// Stores an entry that the next sweep will keep.
fn insert_hot(cache: &Cache, key: &[u8], len: usize) {
    cache.insert(key, vec![0; len]).unwrap();
    (0..8).for_each(|_| assert!(cache.get(key).is_some()));
}

/// Evicts from a page as if it were the oldest of the main queue.
pub fn sweep_in_place(cache: &Cache, page: PageId) {
    let pages = cache.store.pages();
    pages
        .seal_early(GarbageRatio::NONE, |_| pages.lists().all(&pages.heap).all(|it| it.id != page));
    let page = pages.listed(page);
    pages.lists().requeue(page, Queue::Main);
    pages.lists().take_for_sweep(page).unwrap();
    let mut sweep = Some(Sweep::new(pages, page, SweepKind::Evict));
    let _ =
        cache.store.sweeps().complete(&mut sweep, &mut Default::default(), &mut Default::default());
}

#[test]
fn no_hole_is_filled_under_a_loan_or_a_share() {
    const LEN: usize = 5000;
    let [free, lent, shared] = [(); 3].map(|()| {
        let cache = one_node(16 << 20);
        cache.insert("old", [1; LEN]).unwrap();
        insert_hot(&cache, b"new", 0);
        cache
    });
    // A value that outgrows its entry stays in its queue, so this one goes to a hole if there is one.
    let is_refilled = |cache: &Cache| {
        let (location, page) = (location_of(cache, b"old"), page_of(cache, b"old"));
        assert!(cache.remove("old"));
        sweep_in_place(cache, page);
        cache.insert("new", [2; LEN]).unwrap();
        cache.audit();
        location_of(cache, b"new") == location
    };
    assert!(is_refilled(&free));
    assert!(lent.get_with("old", |bytes| !is_refilled(&lent) && bytes == [1; LEN]).unwrap());
    let held = shared.get("old").unwrap();
    assert!(!is_refilled(&shared) && held == [1; LEN]);
}

#[test]
fn a_shrink_does_not_take_the_holes_in_a_lane_for_entries() {
    let cache = one_node(128 << 20);
    // Four pages of 256 KiB, of which three become nearly all a hole.
    for page in 0..4u8 {
        (0..8u8).for_each(|id| cache.insert([page, id], [0; 30_000]).unwrap());
        insert_hot(&cache, &[page], 0);
    }
    for page in 0..3u8 {
        (0..8u8).for_each(|id| assert!(cache.remove([page, id])));
        sweep_in_place(&cache, page_of(&cache, &[page]));
    }
    assert_eq!(cache.store.pages().lists().refilling_pages, 3);
    cache.resize(900 << 10).unwrap();
    assert_eq!(cache.len(), 4 + 8);
    cache.audit();
}
