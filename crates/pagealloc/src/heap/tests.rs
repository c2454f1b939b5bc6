//! Races that only code inside the heap can stage.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use super::*;
use crate::WORD;

#[test]
fn a_slow_huge_page_holds_up_no_writer_that_can_reuse_a_page() {
    let heap = &Heap::<()>::new(Budget::new(256 << 20), 256 << 20, &[None], 1).unwrap();
    let open = || heap.open(PoolId::FIRST, WORD, Priority::Ordinary).unwrap();
    // The page after these begins the second huge page, which is faulted in whole.
    let mut pages = Vec::from_iter((0..HUGE_PAGE / heap.page_bytes()).map(|_| open()));
    let (before, (sender, reused)) = (heap.budget.resident(), mpsc::channel());
    thread::scope(|scope| {
        let stall = heap.region(PoolId::FIRST, PageId::SHARED).mapping.stall_huge_pages();
        scope.spawn(open);
        while heap.budget.resident() < before + HUGE_PAGE {
            thread::yield_now();
        }
        scope.spawn(move || {
            let mut page = pages.remove(0);
            page.bump(page.remaining());
            heap.free(heap.seal(page));
            sender.send(open()).unwrap();
        });
        let reused = reused.recv_timeout(Duration::from_secs(30));
        drop(stall);
        assert!(reused.is_ok(), "the writer waited for the fault");
    });
}

#[test]
fn one_call_takes_back_only_a_few_orphans_and_none_is_lost() {
    let heap = Heap::<()>::new(Budget::new(4 << 20), 4 << 20, &[None], 1).unwrap();
    let open = |bytes| heap.open(PoolId::FIRST, bytes, Priority::Ordinary);
    let orphan = |mut page: OpenPage| {
        let address = heap.pool(PoolId::FIRST).words(page.bump(WORD).unwrap()).as_ptr().addr();
        let id = heap.seal_untrimmed(page);
        heap.orphanage.add(address..address + WORD, id, heap.memory_of(id).0);
        heap.free(id);
        address
    };
    // Every slot of one class, and then so many shared pages that the slots are taken back last.
    let extents = std::iter::from_fn(|| open(HUGE_PAGE).ok());
    let pages = std::iter::from_fn(|| open(WORD).ok()).take(200);
    let records = Vec::from_iter(extents.chain(pages).map(orphan));
    records.into_iter().for_each(|address| heap.orphanage.remove(address, || ()));
    assert!(open(WORD).is_ok() && heap.reuse_vacated());
    assert!(open(HUGE_PAGE).is_ok());
}

#[test]
fn the_end_of_a_page_stays_for_a_share_and_keeps_the_slot_from_reuse() {
    let heap = Heap::<()>::new(Budget::new(64 << 20), 64 << 20, &[None], 1).unwrap();
    let (pool, unit) = (heap.pool(PoolId::FIRST), crate::os_page_bytes());
    let open = || heap.open(PoolId::FIRST, WORD, Priority::Ordinary).unwrap();
    let mut page = open();
    let [_, shared] = [(); 2].map(|()| &pool.words(page.bump(unit).unwrap())[0]);
    let (address, source) = (shared.as_ptr().addr(), heap.seal(page));
    shared.store(7, Relaxed);
    let mut target = heap.open_empty(PoolId::FIRST).unwrap();
    let retire = || heap.orphanage.add(address..address + WORD, source, heap.memory_of(source).0);
    heap.hand_over((source, unit), (&mut target, unit), retire).unwrap();
    assert_eq!((heap.page(source).bytes(), shared.load(Relaxed)), (unit, 7));
    heap.free(source);
    assert!(open().id() != source && shared.load(Relaxed) == 7);
    heap.orphanage.remove(address, || ());
    assert!(heap.reuse_vacated());
}
