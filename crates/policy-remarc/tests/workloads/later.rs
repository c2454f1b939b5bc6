//! Keys that are written and read a while later, as login states, tokens and job results are.

use fastrand::Rng;

use crate::*;

const READS: [Call; 3] = [Call::Get, Call::Load, Call::Take];
/// The keys that a workload writes, in rooms. Every miss while the policy learns is counted.
const LENGTH: f64 = 40.0;

/// Writes keys in turn, and reads each after its `delays`, in rooms of writes. Each write comes with
/// `others` requests of other traffic.
fn workload<D: IntoIterator<Item = f64>>(
    read: Call,
    others: usize,
    mut delays: impl FnMut(u64) -> D,
) -> Vec<Request> {
    let writes = room(LENGTH / (1.0 + others as f64 / 2.0));
    let (mut requests, mut due) = (Vec::new(), vec![Vec::new(); writes as usize]);
    let mut traffic = other_traffic(2);
    for key in 0..writes {
        for delay in delays(key) {
            if let Some(reads) = due.get_mut((key + room(delay)) as usize) {
                reads.push((read, key));
            }
        }
        requests.push((Call::Write, key));
        requests.append(&mut due[key as usize]);
        requests.extend(traffic.by_ref().take(others));
    }
    requests
}

#[test]
fn one_read() {
    for read in READS {
        for delay in [0.05, 0.1, 0.2, 0.3, 0.45, 0.6] {
            let requests = workload(read, 0, |_| [delay]);
            compare(&[], &requests).assert_within(5.0, (read, delay, "empty"));
            after_other_traffic(&requests).assert_within(5.0, (read, delay, "full"));
        }
    }
}

#[test]
fn one_read_among_skewed_requests() {
    for read in READS {
        for (others, delay) in [(1, 0.1), (1, 0.3), (4, 0.05), (4, 0.15)] {
            let requests = workload(read, others, |_| [delay]);
            after_other_traffic(&requests).assert_within(5.0, (read, others, delay));
        }
    }
}

#[test]
fn delays_that_vary() {
    for read in READS {
        let mut rng = Rng::with_seed(3);
        let shapes = [
            ("even", workload(read, 0, |_| [0.6 * rng.f64()])),
            ("exponential", workload(read, 0, |_| [-0.2 * rng.f64().ln()])),
            ("in steps", workload(read, 0, |key| [[0.1, 0.4][(key / room(10.0) % 2) as usize]])),
            ("among others", workload(read, 2, |_| [0.4 * rng.f64()])),
        ];
        for (shape, requests) in shapes {
            after_other_traffic(&requests).assert_within(5.0, (read, shape));
        }
    }
}

#[test]
fn most_keys_are_never_read() {
    for read in READS {
        let requests = workload(read, 0, |key| key.is_multiple_of(3).then_some(0.4));
        after_other_traffic(&requests).assert_within(10.0, read);
    }
}

#[test]
fn several_reads() {
    // The last two take longest to learn: they need most of the room, and one lap for each rank.
    let schedules: [(&[f64], f64); 6] = [
        (&[0.0, 0.3], 5.0),
        (&[0.05, 0.45], 5.0),
        (&[0.15, 0.5], 5.0),
        (&[0.3, 0.6], 5.0),
        (&[0.22, 0.44, 0.66], 10.0),
        (&[0.1, 0.2, 0.3, 0.4, 0.5, 0.6], 10.0),
    ];
    for read in [Call::Get, Call::Load] {
        for (delays, points) in schedules {
            let requests = workload(read, 0, |_| delays.iter().copied());
            after_other_traffic(&requests).assert_within(points, (read, delays));
        }
    }
}

#[test]
fn probation_gives_its_room_back() {
    for read in READS {
        let requests = loads(skewed(4).take(200_000).map(|key| 1 << 40 | key));
        let earlier = [&workload(read, 0, |_| [0.5]), &requests[..50_000]].concat();
        compare(&earlier, &requests[50_000..]).assert_avoids(14.0);
    }
}
