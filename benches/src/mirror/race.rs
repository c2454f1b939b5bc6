//! What the comparisons of reads have in common.

use std::hash::Hash;
use std::hint::black_box;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use foldhash::fast::RandomState;
use furrballs_harness::figures::median;
use furrballs_harness::timing::race;
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{OptionsBuilder, UnitWeighter};

use super::Options;

/// Reads each key of a batch, and sums what it touched.
pub type Reader<'a, K> = &'a (dyn Fn(&[K]) -> u64 + Sync);

pub type Quick<K> = Cache<K, Arc<[u8]>, UnitWeighter, RandomState>;

/// Set up as in the main benchmark: many shards and a fast hasher.
pub fn quick_with_room_for<K: Eq + Hash>(keys: u32, options: &Options) -> Result<Quick<K>> {
    let settings = OptionsBuilder::new()
        .shards(64 * usize::from(options.threads))
        .estimated_items_capacity(keys as usize)
        .weight_capacity(u64::MAX / 2)
        .build()?;
    let (hasher, lifecycle) = (RandomState::default(), DefaultLifecycle::default());
    Ok(Cache::with_options(settings, UnitWeighter, hasher, lifecycle))
}

/// Millions of reads a second, with a thread for each stream.
pub fn speed<K: Sync>(options: &Options, streams: &[Vec<K>], read: Reader<'_, K>) -> f64 {
    let mut batches: Vec<_> = streams.iter().map(|keys| keys.chunks(256).cycle()).collect();
    let step = |keys: &[K]| black_box((read(keys), keys.len())).1;
    let duration = Duration::from_millis(options.millis);
    race(&mut batches, duration, |batches| batches.next().map_or(0, step)) / 1e6
}

/// The median of one figure over the runs.
pub fn middle<T>(runs: &[T], figure: impl Fn(&T) -> f64) -> Option<f64> {
    median(runs.iter().map(figure))
}
