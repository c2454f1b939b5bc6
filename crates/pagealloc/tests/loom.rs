//! Every interleaving of a reader that pins or shares a record and a thread that reuses its page.
#![cfg(loom)]

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use loom::sync::atomic::AtomicBool;
use loom::thread;
use pagealloc::{Budget, Heap, Location, Pins, PoolId, Priority, Shareable, WORD, os_page_bytes};

const POOL: PoolId = PoolId::FIRST;

/// Writes a record on one of the heap's few pages, if any is free.
fn write(heap: &Heap<()>, value: u64) -> Option<Location> {
    let mut page = heap.open(POOL, WORD, Priority::Ordinary).ok()?;
    let location = page.bump(WORD)?;
    heap.pool(POOL).words(location)[0].store(value, Relaxed);
    heap.seal(page);
    Some(location)
}

#[test]
fn a_page_is_not_reused_under_a_pin_that_found_it_reachable() {
    loom::model(|| {
        let heap = Arc::new(Heap::new(Budget::new(1 << 20), os_page_bytes(), &[None], 1).unwrap());
        let (location, reachable) = (write(&heap, 1).unwrap(), Arc::new(AtomicBool::new(true)));
        let reader = thread::spawn({
            let (heap, reachable) = (heap.clone(), reachable.clone());
            move || {
                let _pin = heap.pin(0, POOL, location).unwrap();
                if reachable.load(Relaxed) {
                    assert_eq!(heap.pool(POOL).words(location)[0].load(Relaxed), 1);
                }
            }
        });
        reachable.store(false, Relaxed);
        heap.free(heap.pool(POOL).page_of(location));
        let reused = write(&heap, 2);
        reader.join().unwrap();
        assert!(reused == Some(location) || write(&heap, 2) == Some(location), "the page was lost");
    });
}

#[test]
fn a_pin_is_counted_or_obeys_the_new_limit() {
    a_pin_is_seen_or_refused(|heap| heap.limit_pins(0));
}

#[test]
fn a_pin_is_counted_or_obeys_a_bar() {
    a_pin_is_seen_or_refused(|heap| std::mem::forget(heap.bar_pins()));
}

fn a_pin_is_seen_or_refused(refuse_pins: fn(&Heap<()>)) {
    loom::model(move || {
        let heap = Arc::new(Heap::new(Budget::new(1 << 24), os_page_bytes(), &[None], 1).unwrap());
        let location = write(&heap, 1).unwrap();
        let reader = thread::spawn({
            let heap = heap.clone();
            move || heap.pin(0, POOL, location).map(std::mem::forget).is_some()
        });
        refuse_pins(&heap);
        let counted = heap.pinned_bytes() > 0;
        assert!(!reader.join().unwrap() || counted);
    });
}

/// Two readers, with these numbers, borrow a record while its owner reuses it. Loom reports an access to
/// its cell that is not ordered with the others.
fn lend_beside_the_owner(readers: [usize; 2]) {
    struct Shared(Pins, AtomicBool, loom::cell::UnsafeCell<()>);
    loom::model(move || {
        #[expect(clippy::arc_with_non_send_sync, reason = "loom's threads share one real thread")]
        let shared = Arc::new(Shared(Pins::new(4), AtomicBool::new(true), ().into()));
        let readers = readers.map(|reader| {
            let shared = shared.clone();
            thread::spawn(move || {
                let Shared(pins, reachable, record) = &*shared;
                let _pin = pins.pin(reader, (POOL, Location::default()), 0, 0).unwrap();
                if reachable.load(Relaxed) {
                    record.with(|_| ());
                }
            })
        });
        let Shared(pins, reachable, record) = &*shared;
        reachable.store(false, Relaxed);
        if !pins.any(|_, _| true) {
            record.with_mut(|_| ());
        }
        readers.into_iter().for_each(|reader| reader.join().unwrap());
    });
}

#[test]
fn a_finished_loan_happens_before_the_reuse() {
    lend_beside_the_owner([0, 0]);
}

/// The readers race to raise the count of used slots, and the first may rely on the second's raise.
#[test]
fn no_pin_lies_beyond_the_used_slots() {
    lend_beside_the_owner([0, 1]);
}

/// A reader trades its pin for a share while the owner overwrites the record, or else retires it, reuses
/// its room and frees its page. Loom's cell stands for the bytes.
#[allow(unsafe_code)]
fn share_beside_the_owner(overwrites: bool) {
    loom::model(move || {
        let heap = Heap::new(Budget::new(1 << 20), os_page_bytes(), &[None], 1).unwrap();
        let (location, empty) = (write(&heap, 0).unwrap(), heap.bookkeeping_bytes());
        #[expect(clippy::arc_with_non_send_sync, reason = "loom's threads share one real thread")]
        let shared = Arc::new((heap, AtomicBool::new(true), loom::cell::UnsafeCell::new(())));
        fn part(heap: &Heap<()>, location: Location) -> Shareable<'_> {
            Shareable::new(heap.pool(POOL).words(location), WORD).unwrap()
        }
        let reader = thread::spawn({
            let shared = shared.clone();
            move || {
                let (heap, reachable, bytes) = &*shared;
                let pin = heap.pin_briefly(0, POOL, location).unwrap();
                // SAFETY: the record is pinned and reachable, and the owner below keeps the rules.
                let share = || unsafe { heap.share(0, location, part(heap, location)) };
                let share = reachable.load(Relaxed).then(share).flatten();
                drop(pin);
                share.iter().cloned().for_each(|_clone| bytes.with(|_| ()));
            }
        });
        let (heap, reachable, bytes) = &*shared;
        let page = heap.pool(POOL).page_of(location);
        reachable.store(false, Relaxed);
        if overwrites {
            if !heap.is_pinned(page) && part(heap, location).is_unshared() {
                bytes.with_mut(|_| ());
            }
            reader.join().unwrap();
            return heap.retire(POOL, location, part(heap, location));
        }
        heap.retire(POOL, location, part(heap, location));
        if part(heap, location).is_unshared() && !heap.is_pinned(page) {
            bytes.with_mut(|_| ());
        }
        heap.free(page);
        let is_spare = heap.budget().in_use() == empty && heap.budget().resident() > empty;
        if is_spare {
            bytes.with_mut(|_| ());
        }
        reader.join().unwrap();
        heap.unpark();
        assert_eq!(heap.budget().in_use(), empty);
        assert_eq!(write(heap, 0), Some(location), "the page was lost");
    });
}

#[test]
fn a_shared_record_is_not_overwritten() {
    share_beside_the_owner(true);
}

#[test]
fn a_shared_record_is_not_reused_and_its_page_comes_back() {
    share_beside_the_owner(false);
}
