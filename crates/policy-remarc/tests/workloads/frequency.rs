//! Workloads on which LRU is poor.

use crate::*;

#[test]
fn skewed_requests() {
    after_other_traffic(&loads(skewed(2).take(200_000))).assert_avoids(14.0);
}

#[test]
fn scans_between_skewed_requests() {
    let round = |n| skewed(n).take(15_000).chain((0..2 * ENTRIES).map(move |key| n << 32 | key));
    after_other_traffic(&loads((2..12).flat_map(round))).assert_avoids(8.0);
}

#[test]
fn loops_longer_than_the_cache() {
    // The optimum avoids a share of one over the length.
    for (length, least) in [(1.1, 70.0), (1.3, 50.0), (2.0, 30.0), (5.0, 5.0)] {
        after_other_traffic(&loads((0..room(length)).cycle().take(300_000))).assert_avoids(least);
    }
}

/// Each entry kept costs the cache a visit, and each one kept from probation costs a copy.
#[test]
fn sweeps_keep_few_entries_for_each_insert() {
    for (exponent, rooms, most_visits) in [(0.9, 10.0, 1.3), (0.9, 4.0, 2.7), (1.1, 2.0, 6.0)] {
        let requests = loads(zipf(exponent, rooms, 2).take(500_000));
        let outcome = compare(&requests[..200_000], &requests[200_000..]);
        outcome.assert_avoids(14.0);
        let [copies, visits] =
            outcome.work.kept.map(|kept| f64::from(kept) / f64::from(outcome.work.inserts));
        assert!(copies < 0.1 && visits < most_visits, "{copies:.2} copies, {visits:.2} visits");
    }
}
