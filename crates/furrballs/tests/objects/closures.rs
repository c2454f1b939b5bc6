//! Prompt drops, and users' code that is slow, panics or calls the cache.

use std::cell::{Cell, RefCell};
use std::hash::{Hash, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Barrier, OnceLock};
use std::thread;

use furrballs::{Cause, ObjectCache, Update};

use crate::support::*;

#[test]
fn a_borrowed_value_is_dropped_when_its_reader_ends() {
    // Earlier reads change how the entry is pinned.
    for (earlier_reads, removal) in
        [0, 10].into_iter().flat_map(|reads| (0..4).map(move |it| (reads, it)))
    {
        let (cache, census, gate) = (Objects::new(1), Census::default(), Barrier::new(2));
        cache.insert(Key(0), census.value(7));
        thread::scope(|scope| {
            scope.spawn(|| {
                (0..earlier_reads).for_each(|_| assert_eq!(read(&cache, 0), Some(7)));
                let borrow = |value: &Counted| (gate.wait(), gate.wait(), value.number()).2;
                assert_eq!(cache.get_with(&Key(0), borrow), Some(7));
                assert_eq!(census.alive(), cache.len());
            });
            gate.wait();
            match removal {
                0 => assert_eq!(cache.remove(&Key(0)).unwrap().number(), 7),
                1 => cache.insert(Key(0), census.value(8)),
                2 => cache.insert(Key(1), census.value(8)),
                _ => cache.clear(),
            }
            let (seen, borrowed) = (read(&cache, 0), census.alive() - cache.len());
            gate.wait();
            assert!(seen != Some(7) && borrowed == 1);
        });
        cache.audit();
    }
}

#[test]
fn a_reader_may_replace_what_it_is_reading() {
    fn nest(cache: &Objects, census: &Census, depth: u64) {
        cache.insert(Key(0), census.value(depth));
        (0..3).for_each(|_| assert_eq!(read(cache, 0), Some(depth)));
        cache.get_with(&Key(0), |value| {
            if depth < 50 {
                nest(cache, census, depth + 1);
            }
            assert_eq!((value.number(), census.alive() as u64), (depth, (depth + 2).min(51)));
        });
    }
    let (cache, census) = (Objects::new(1), Census::default());
    nest(&cache, &census, 0);
    assert_eq!(census.alive(), 1);
    cache.audit();
}

#[test]
fn a_listeners_own_removals_follow_it() {
    let (own, census) = (Arc::new(OnceLock::<Objects>::new()), Census::default());
    let (weak, values, order) =
        (Arc::downgrade(&own), census.clone(), Arc::new(std::sync::Mutex::new(Vec::new())));
    let heard = order.clone();
    let listener = move |key: &Key, _: &Counted, cause| {
        // This would deadlock if the listener were called from within itself.
        let mut heard = heard.lock().unwrap();
        heard.push((key.0, cause));
        if key.0 < 10_000 {
            let own = weak.upgrade().unwrap();
            let cache = own.get().unwrap();
            cache.get_with(&Key(key.0 + 1), |_| cache.insert(Key(key.0 + 2), values.value(0)));
        }
    };
    let cache = own.get_or_init(|| Objects::builder(1).removal_listener(listener).build());
    (0..2).for_each(|id| cache.insert(Key(id), census.value(0)));
    assert!(order.lock().unwrap().iter().copied().eq((0..=10_000).map(|id| (id, Cause::Evicted))));
    assert_eq!(census.alive(), 1);
    cache.audit();
}

type Unruly = ObjectCache<Hostile, Hostile>;

thread_local! {
    static VICTIM: RefCell<Option<(Unruly, Census)>> = const { RefCell::new(None) };
    static IS_NESTED: Cell<bool> = const { Cell::new(false) };
}

/// Now and then panics, or makes a call that needs locks.
fn misbehave() {
    let Ok(Some((cache, census))) = VICTIM.try_with(|victim| victim.borrow().clone()) else {
        return;
    };
    match fastrand::u8(..40) {
        _ if thread::panicking() || IS_NESTED.get() => {}
        0 => resume_unwind(Box::new(())),
        1..5 => {
            IS_NESTED.set(true);
            call_at_random(&cache, &census);
            IS_NESTED.set(false);
        }
        _ => {}
    }
}

struct Hostile(Counted);

impl Hash for Hostile {
    fn hash<H: Hasher>(&self, state: &mut H) {
        misbehave();
        state.write_u64(self.0.number() / 2);
    }
}

impl PartialEq for Hostile {
    fn eq(&self, other: &Self) -> bool {
        misbehave();
        self.0.number() == other.0.number()
    }
}

impl Eq for Hostile {}

impl Clone for Hostile {
    fn clone(&self) -> Self {
        misbehave();
        Self(self.0.clone())
    }
}

impl Drop for Hostile {
    fn drop(&mut self) {
        misbehave();
    }
}

/// A value's number is its key's.
fn call_at_random(cache: &Unruly, census: &Census) {
    let id = fastrand::u64(..24);
    let item = || Hostile(census.value(id));
    // Never dropped as a `Hostile`: Rust leaks a result if a temporary's drop panics during the return.
    let key = std::mem::ManuallyDrop::new(item());
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        let found = match fastrand::u8(..8) {
            0..3 => return cache.insert(item(), item()),
            3 => cache.get(&*key),
            4 => cache.remove(&*key),
            5 => Some(cache.get_or_insert_with(&*key, item)),
            6 => cache.compute(&*key, |_| Update::Insert(item())),
            _ => return cache.retain(|key, _| key.0.number() != id),
        };
        assert!(found.is_none_or(|value| value.0.number() == id));
    }));
    let was_nested = IS_NESTED.replace(true);
    drop(std::mem::ManuallyDrop::into_inner(key));
    IS_NESTED.set(was_nested);
    assert!(outcome.is_ok() || outcome.is_err_and(|panic| panic.is::<()>()));
}

#[test]
fn hostile_keys_values_weighers_and_listeners_break_nothing_and_leak_nothing() {
    fastrand::seed(1);
    let census = Census::default();
    let cache = Unruly::builder(16)
        .weigher(|key, _| (misbehave(), 1 + key.0.number() % 3).1)
        .time_to_live_with(|_, _| (misbehave(), 3600 * SECOND).1)
        .removal_listener(|_, _, _| misbehave())
        .build();
    VICTIM.set(Some((cache.clone(), census.clone())));
    for step in 0..30_000 {
        call_at_random(&cache, &census);
        assert_eq!(census.alive(), 2 * cache.len(), "after step {step}");
    }
    VICTIM.set(None);
    cache.audit();
    drop(cache);
    assert_eq!(census.alive(), 0);
}

#[test]
fn an_update_beside_a_clear_carries_no_old_value_past_it() {
    let own = Arc::new(OnceLock::<ObjectCache<u32, u64>>::new());
    let (weak, has_run) = (Arc::downgrade(&own), OnceLock::new());
    // The listener stands for a rival thread. A change of weight moves an entry to another slot.
    let listener = move |_: &u32, _: &u64, _| {
        if has_run.set(()).is_ok() {
            let own = weak.upgrade().unwrap();
            let increment =
                |old: Option<&u64>| old.map_or(Update::Keep, |old| Update::Insert(old + 1));
            (0..1000).for_each(|key| _ = own.get().unwrap().compute(&key, increment));
        }
    };
    let setup = ObjectCache::builder(10_000).weigher(|_, &count| count);
    let cache = own.get_or_init(|| setup.removal_listener(listener).build());
    (0..1000).for_each(|key| cache.insert(key, 1));
    cache.clear();
    assert_eq!(cache.len(), 0);
    cache.audit();
}
