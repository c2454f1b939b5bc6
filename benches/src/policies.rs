//! The policies that `sim` can replay.

use furrballs_harness::sim::{Model, Policy};
use furrballs_peers::Contender;
use policy_arc::{Replacer, Rule};

/// The policies by their own names, then every cache under its name in `bench`.
pub fn all(contenders: &[Contender]) -> Vec<(&'static str, Policy)> {
    let named = [
        ("remarc", Policy::Cache(crate::ours::DEFAULT)),
        ("arc", Policy::Exact(|capacity| Box::new(Exact(Replacer::new(Rule::Arc, capacity))))),
        ("lru", Policy::Exact(|capacity| Box::new(Exact(Replacer::new(Rule::Lru, capacity))))),
        ("belady", Policy::Belady),
    ];
    let caches = contenders.iter().map(|&contender| (contender.name, Policy::Cache(contender)));
    named.into_iter().chain(caches).collect()
}

struct Exact(Replacer);

impl Model for Exact {
    fn access(&mut self, key: u32, weight: u32) -> bool {
        let hit = self.0.access(key.into());
        if !hit {
            self.reweigh(key, weight);
        }
        hit
    }

    fn reweigh(&mut self, key: u32, weight: u32) {
        // An entry that cannot fit is refused, rather than left to flush all the others.
        if u64::from(weight) <= self.0.capacity() {
            self.0.insert(key.into(), weight).expect("the heap has room for the lists");
            while self.0.next_victim().is_some() {}
        } else {
            self.0.remove(key.into());
        }
    }

    fn entries(&self) -> Option<usize> {
        Some(self.0.len())
    }
}
