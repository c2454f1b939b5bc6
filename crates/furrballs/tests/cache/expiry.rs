//! Deadlines, and the room that expired entries give back.

use std::thread;
use std::time::{Duration, Instant};

use furrballs::{Builder, Cache, ManualClock};

use crate::support::*;

const TICK: Duration = Duration::from_nanos(1);
const SECOND: Duration = Duration::from_secs(1);
/// Written in place, lent from a page, and lent from an extent.
const LENS: [usize; 3] = [40, 3 * KIB, 200 * KIB];

fn timed(
    capacity: usize,
    settings: impl Fn(Builder) -> Builder,
) -> impl Iterator<Item = (Cache, ManualClock)> {
    setups(capacity).map(move |setup| {
        let clock = ManualClock::new();
        (settings(setup).clock(clock.clone()).build().unwrap(), clock)
    })
}

/// Whether a key is served, on which every kind of read on every node must agree.
fn is_served(cache: &Cache, key: [u8; 8]) -> bool {
    let mut answers = vec![cache.iter().any(|(other, _)| other == key)];
    for home in handles(cache) {
        let mut in_batch = false;
        home.get_many(&[key], |_, _| in_batch = true);
        answers.extend([in_batch, home.contains_key(key), home.time_left(key).is_some()]);
        answers.push(home.get(key).is_some());
    }
    assert!(answers.iter().all(|&answer| answer == answers[0]), "{answers:?}");
    answers[0]
}

#[test]
fn an_entry_is_served_until_its_deadline_and_not_at_it() {
    for (cache, clock) in timed(4 * MIB, |setup| setup.time_to_live(SECOND)) {
        for len in LENS {
            cache.insert(key(1), value(1, 0, len)).unwrap();
            cache.insert_with_ttl(key(2), value(2, 0, len), 2 * SECOND).unwrap();
            clock.advance(SECOND - TICK);
            assert!(is_served(&cache, key(1)) && cache.time_left(key(1)) == Some(TICK));
            clock.advance(TICK);
            assert!(!is_served(&cache, key(1)) && is_served(&cache, key(2)));
            clock.advance(SECOND);
            assert!(!is_served(&cache, key(2)) && !cache.remove(key(2)));
        }
    }
}

#[test]
fn the_longest_time_to_live_is_for_ever_and_the_shortest_is_never() {
    for (cache, clock) in timed(MIB, |setup| setup.time_to_live(SECOND)) {
        cache.insert_with_ttl(key(1), "for ever", Duration::MAX).unwrap();
        cache.insert_with_ttl(key(2), "nearly", Duration::MAX - TICK).unwrap();
        cache.insert(key(3), "older").unwrap();
        cache.insert_with_ttl(key(3), "never", Duration::ZERO).unwrap();
        assert!(!is_served(&cache, key(3)));
        clock.advance(Duration::MAX);
        while cache.maintain() {}
        assert!(is_served(&cache, key(1)) && is_served(&cache, key(2)));
        assert_eq!(cache.time_left(key(1)), Some(Duration::MAX));
    }
}

#[test]
fn a_later_insert_replaces_the_deadline() {
    let ttls = [SECOND, 5 * SECOND, Duration::MAX];
    for (cache, clock) in timed(4 * MIB, |setup| setup) {
        for (len, first, second) in
            LENS.into_iter().flat_map(|len| (0..9).map(move |n| (len, ttls[n / 3], ttls[n % 3])))
        {
            cache.remove(key(1));
            cache.insert_with_ttl(key(1), value(1, 0, len), first).unwrap();
            cache.insert_with_ttl(key(1), value(1, 1, len), second).unwrap();
            assert_eq!(cache.time_left(key(1)), Some(second));
            clock.advance(2 * SECOND);
            while cache.maintain() {}
            assert_eq!(
                (cache.len() == 1, is_served(&cache, key(1))),
                (second > SECOND, second > SECOND)
            );
        }
    }
}

#[test]
fn a_rewrite_exactly_at_the_deadline_survives_the_sweep() {
    for (cache, clock) in timed(MIB, |setup| setup.time_to_live(SECOND)) {
        let elsewhere = handles(&cache).pop().unwrap();
        for version in 0..20 {
            thread::scope(|scope| {
                scope.spawn(|| while cache.maintain() {});
                for id in 0..1000 {
                    elsewhere.insert(key(id), value(id, version, 40)).unwrap();
                }
            });
            assert!((0..1000).all(|id| version_of(id, &cache.get(key(id)).unwrap()) == version));
            assert_eq!(cache.stats().expirations, 1000 * version);
            clock.advance(SECOND);
        }
    }
}

#[test]
fn reads_put_off_the_time_to_idle_but_not_the_time_to_live() {
    let settings = |setup: Builder| setup.time_to_idle(2 * SECOND).time_to_live(5 * SECOND);
    for (cache, clock) in timed(4 * MIB, settings) {
        for len in LENS {
            (1..=2).for_each(|id| cache.insert(key(id), value(id, 0, len)).unwrap());
            for (second, home) in (1..5).zip(handles(&cache).iter().cycle()) {
                clock.advance(SECOND);
                while cache.maintain() {}
                assert!(home.get(key(1)).is_some());
                assert_eq!(home.time_left(key(1)), Some(2.min(5 - second) * SECOND));
                // None of these is an access.
                let seen = (home.contains_key(key(2)), home.time_left(key(2)), home.iter().count());
                assert_eq!(
                    seen,
                    if second < 2 { (true, Some(SECOND), 2) } else { (false, None, 1) }
                );
            }
            clock.advance(SECOND);
            assert!(!is_served(&cache, key(1)));
        }
    }
}

#[test]
fn deadlines_follow_entries_that_move() {
    for (cache, clock) in timed(MIB, |setup| setup) {
        let (cache, reader) = (cache.on_node(0).unwrap(), handles(&cache).pop().unwrap());
        for id in 0..2000 {
            cache.insert_with_ttl(key(id), [0; 100], (id as u32 + 1) * SECOND).unwrap();
        }
        // Removals call for compaction, and remote reads for migration.
        (0..2000).filter(|id| id % 10 != 0).for_each(|id| assert!(cache.remove(key(id))));
        let left = || (0..2000).step_by(10);
        for id in left().cycle().take(60_000) {
            reader.get(key(id)).unwrap();
        }
        while cache.maintain() {}
        assert_eq!(cache.stats().migrations > 0, handles(&cache).len() > 1);
        assert!(left().all(|id| cache.time_left(key(id)) == Some((id as u32 + 1) * SECOND)));
        clock.advance(1000 * SECOND);
        while cache.maintain() {}
        assert_eq!(cache.len(), 100);
    }
}

#[test]
fn expired_entries_make_room_before_live_ones_are_evicted() {
    // The mortal entries are the newest, or lie thickly or thinly among the others.
    let layouts: [fn(u64, u64) -> bool; 3] =
        [|id, count| id >= count / 3, |id, _| id % 3 != 0, |id, _| id % 8 == 0];
    for (is_mortal, len) in layouts.into_iter().flat_map(|it| [(it, 200), (it, 5 * KIB)]) {
        for (cache, clock) in timed(4 * MIB, |setup| setup) {
            let (homes, count) = (handles(&cache), (4 * MIB * 7 / 10 / (len + 100)) as u64);
            let write = |id: u64, ttl| {
                homes[id as usize % homes.len()]
                    .insert_with_ttl(key(id), vec![0; len], ttl)
                    .unwrap()
            };
            let mortals = (0..count).filter(|&id| is_mortal(id, count)).count() as u64;
            for id in 0..count {
                write(id, if is_mortal(id, count) { SECOND } else { Duration::MAX });
            }
            // Each generation fits only where the one before it has expired.
            for id in count..count + 3 * count {
                if (id - count) % mortals == 0 {
                    clock.advance(SECOND);
                }
                write(id, SECOND);
            }
            assert_eq!(cache.stats().evictions, 0, "{len} bytes, {mortals} of {count} mortal");
            assert!((0..count).all(|id| cache.contains_key(key(id)) != is_mortal(id, count)));
        }
    }
}

#[test]
fn a_full_cache_replaces_its_expired_entries_first() {
    for (cache, clock) in timed(4 * MIB, |setup| setup) {
        let ttl = |id| if id % 2 == 0 { SECOND } else { 100 * SECOND };
        let mut ids = 0..;
        for id in ids.by_ref().take(40_000) {
            cache.insert_with_ttl(key(id), [0; 200], ttl(id)).unwrap();
        }
        clock.advance(SECOND);
        // A sweep that was under way may finish its page.
        let (live, grace) = (cache.iter().count(), 100);
        let before = cache.stats().evictions;
        for id in ids.take((cache.len() - live) * 3 / 4) {
            cache.insert_with_ttl(key(id), [0; 200], 100 * SECOND).unwrap();
        }
        let evicted = cache.stats().evictions - before;
        assert!(evicted <= grace, "{evicted} of {live} live entries were evicted");
    }
}

#[test]
fn maintain_empties_an_idle_cache_a_slice_at_a_time() {
    for (cache, clock) in timed(16 * MIB, |setup| setup.time_to_live(SECOND)) {
        (0..20_000).for_each(|id| cache.insert(key(id), [0; 400]).unwrap());
        let full = cache.stats().resident_bytes;
        clock.advance(SECOND);
        assert!(cache.maintain() && (10_000..20_000).contains(&cache.len()));
        assert!((0..100).any(|_| !cache.maintain()));
        let stats = cache.stats();
        assert_eq!((stats.entries, stats.expirations, stats.evictions), (0, 20_000, 0));
        assert!(stats.resident_bytes < full / 4, "{stats:?}");
    }
}

#[test]
fn the_real_clock_is_exact_near_a_deadline() {
    let cache = Cache::new(MIB).unwrap();
    // They fall all over a coarse clock's tick, and the last starts beyond the precise range.
    for micros in (0..40).map(|step| 100 + step * 270).chain([600_000]) {
        let (ttl, before) = (Duration::from_micros(micros), Instant::now());
        cache.insert_with_ttl("key", "value", ttl).unwrap();
        let after = Instant::now();
        loop {
            let asked = Instant::now();
            if cache.get("key").is_none() {
                break assert!(Instant::now() >= before + ttl, "gone before its deadline");
            }
            assert!(asked < after + ttl, "served after its deadline");
            thread::sleep((before + ttl).duration_since(asked) / 2);
        }
    }
}

#[test]
fn one_insert_does_not_walk_the_whole_cache_for_expired_entries() {
    let clock = ManualClock::new();
    let cache = Cache::builder(16 * MIB).clock(clock.clone()).build().unwrap();
    let mut ids = 0u64..;
    for id in ids.by_ref().take(20_000) {
        let ttl = if id.is_multiple_of(40) { SECOND } else { Duration::MAX };
        cache.insert_with_ttl(key(id), [0; 1000], ttl).unwrap();
    }
    clock.advance(SECOND);
    let mortal = (cache.len() - cache.iter().count()) as u64;
    for id in ids.take(100) {
        let before = cache.stats().expirations;
        cache.insert(key(id), [0; 60 * KIB]).unwrap();
        assert!(cache.stats().expirations - before < mortal / 2);
    }
}
