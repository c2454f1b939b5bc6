//! Workloads on which LRU is close to the optimum.

use fastrand::Rng;

use crate::*;

#[test]
fn recent_keys_are_likelier() {
    let mut rng = Rng::with_seed(3);
    let recent = |now: u64| (1 << 20) + now / 3 - (rng.f64().ln() * -1200.0) as u64;
    after_other_traffic(&loads((0..200_000).map(recent))).assert_avoids(-6.0);
}

#[test]
fn a_window_that_slides() {
    for case @ (width, reads_a_key) in [(0.5, 3), (0.8, 10), (0.95, 5), (1.2, 5)] {
        let mut rng = Rng::with_seed(4);
        let key = |now| now / reads_a_key + rng.u64(..room(width));
        let requests = loads((0..reads_a_key * room(12.0)).map(key));
        after_other_traffic(&requests).assert_within(2.0, case);
    }
}

#[test]
fn a_skewed_working_set_that_switches() {
    let phase = |n| skewed(n).take(30_000).map(move |key| n << 32 | key);
    after_other_traffic(&loads((2..10).flat_map(phase))).assert_avoids(-5.0);
}

#[test]
fn an_even_working_set_that_switches() {
    for case @ (size, sets) in [(0.5, 10), (0.9, 10), (0.7, 3)] {
        let mut rng = Rng::with_seed(5);
        let key = |now| (now / room(6.0) % sets) << 32 | rng.u64(..room(size));
        after_other_traffic(&loads((0..room(60.0)).map(key))).assert_within(3.0, case);
    }
}

/// A loop that nearly fills the cache looks like a scan until its second round.
#[test]
fn loops_that_fit_and_are_replaced() {
    for case @ (length, rounds, points) in [(0.4, 2, 3.0), (0.8, 3, 15.0), (0.8, 8, 10.0)] {
        let phase =
            |n: u64| (0..rounds * room(length)).map(move |now| (n << 32) | (now % room(length)));
        after_other_traffic(&loads((0..16).flat_map(phase))).assert_within(points, case);
    }
}

/// The worst case known: the keys that were used last are used next, and hits say nothing.
#[test]
fn a_scan_that_turns_back() {
    let keys = (0..room(1.5)).chain((0..room(1.5)).rev()).cycle().take(180_000);
    after_other_traffic(&loads(keys)).assert_within(25.0, "there and back");
}
