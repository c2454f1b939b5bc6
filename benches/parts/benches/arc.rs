//! Flat ARC and LRU beside the `lru` crate, on one thread at Zipf 0.99.

mod interleave;

use std::hint::black_box;
use std::time::Instant;

use furrballs_harness::stream::Zipf;
use interleave::{Comparison, Sampler};
use policy_arc::{Replacer, Rule};

const REQUESTS: usize = 1 << 22;
const SAMPLE: usize = 1 << 19;

/// Goes round `requests`, having first served them all so that the lists are full.
fn sampler<'a>(requests: &'a [u64], mut serve: impl FnMut(u64) + 'a) -> Sampler<'a> {
    requests.iter().for_each(|&hash| serve(hash));
    let mut samples = requests.chunks(SAMPLE).cycle();
    Box::new(move || {
        let start = Instant::now();
        samples.next().expect("a cycle has no end").iter().for_each(|&hash| serve(hash));
        start.elapsed().as_nanos() as f64 / SAMPLE as f64
    })
}

fn replacer(rule: Rule, room: usize) -> impl FnMut(u64) {
    let mut replacer = Replacer::new(rule, room as u64);
    move |hash| {
        if !replacer.access(hash) {
            replacer.insert(hash, 1).unwrap();
            black_box(replacer.next_victim());
        }
    }
}

fn lru(room: usize) -> impl FnMut(u64) {
    let mut peer = lru::LruCache::new(room.try_into().unwrap());
    move |hash| {
        if peer.get(&hash).is_none() {
            black_box(peer.push(hash, ()));
        }
    }
}

fn main() {
    Comparison::run(&["Nanoseconds a request"], ["`Replacer`", "`lru`"], |comparison| {
        for (keys, room) in [(10_000, 1000), (1_000_000, 100_000), (1_000_000, 1_000_000)] {
            let mut ranks = Zipf::new(keys, 0.99, 1);
            let hash = |_| fastrand::Rng::with_seed(ranks.draw().into()).u64(..);
            let requests: Vec<u64> = (0..REQUESTS).map(hash).collect();
            for (name, rule) in [("ARC", Rule::Arc), ("LRU", Rule::Lru)] {
                comparison.row(&[&format!("{name}, {keys} keys, room for {room}")], || {
                    [sampler(&requests, replacer(rule, room)), sampler(&requests, lru(room))]
                });
            }
        }
    });
}
