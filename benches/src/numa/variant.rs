//! The settings that are compared.

use furrballs::{Builder, Cache, Error, Placement, Policy, Topology};
use itertools::Itertools;

/// One setting that differs from the default.
#[derive(Clone, Copy)]
struct Change(&'static str, fn(Builder) -> Builder);

/// At most one change along each axis applies at once.
const AXES: [&[Change]; 5] = [
    &[Change("no gravity", |cache| cache.gravity(false))],
    &[Change("filters", |cache| cache.filters(true))],
    &[Change("annex", |cache| cache.annex(true)), Change("no annex", |cache| cache.annex(false))],
    &[
        Change("round-robin", |cache| cache.placement(Placement::RoundRobin)),
        Change("by hash", |cache| cache.placement(Placement::Hash)),
    ],
    &[
        Change("arc", |cache| cache.policy(Policy::Arc)),
        Change("lru", |cache| cache.policy(Policy::Lru)),
    ],
];

/// The default settings with some changes.
#[derive(Clone, Default)]
pub struct Variant(Vec<Change>);

impl Variant {
    /// The default first, and then each single change or every combination.
    pub fn list(combined: bool) -> Vec<Self> {
        let choices = |axis: &[Change]| {
            std::iter::once(None).chain(axis.iter().copied().map(Some)).collect_vec()
        };
        let all = AXES.into_iter().map(choices).multi_cartesian_product();
        let all = all.map(|changes| Self(changes.into_iter().flatten().collect()));
        let singles = AXES.into_iter().flatten().map(|&change| Self(vec![change]));
        if combined {
            all.collect()
        } else {
            [Self::default()].into_iter().chain(singles).collect()
        }
    }

    pub fn name(&self) -> String {
        if self.0.is_empty() {
            "default".to_owned()
        } else {
            self.0.iter().map(|it| it.0).join(", ")
        }
    }

    /// Without filters, only the Annex takes memory for several nodes.
    pub fn has_annex(&self, machine: &Topology) -> Result<bool, Error> {
        let probe = self.apply(Cache::builder(1 << 30).topology(machine.clone())).filters(false);
        Ok(probe.build()?.stats().numa_bytes > 0)
    }

    pub fn apply(&self, cache: Builder) -> Builder {
        self.0.iter().fold(cache, |cache, change| change.1(cache))
    }
}
