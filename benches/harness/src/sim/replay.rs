//! One pass of a trace through one policy.

use std::mem;
use std::ops::ControlFlow;

use anyhow::Result;
use furrballs_peers::{Driver, KeyId, Setup};
use indicatif::ProgressBar;

use crate::trace::{Access, Trace};

/// Something that decides which keys to hold.
pub trait Model {
    /// Looks a key up, inserts it after a miss, and tells whether it was a hit.
    fn access(&mut self, key: u32, weight: u32) -> bool;

    /// Stores a key again, whose weight has changed since it was last requested.
    fn reweigh(&mut self, key: u32, weight: u32);

    /// The entries held, if the model can tell.
    fn entries(&self) -> Option<usize>;
}

/// A real cache, in which a key's weight is the length of its value.
pub(super) struct Real {
    cache: Box<dyn Driver>,
    key: Vec<u8>,
    value: Vec<u8>,
}

impl Real {
    pub fn new(cache: Box<dyn Driver>, setup: &Setup) -> Self {
        Self { cache, key: KeyId::template(setup.key_bytes), value: vec![0; setup.largest_value] }
    }
}

impl Model for Real {
    fn access(&mut self, key: u32, weight: u32) -> bool {
        KeyId::new(key).stamp(&mut self.key);
        match self.value.get(..weight as usize) {
            Some(value) => self.cache.access(&self.key, value),
            // Larger than the whole cache, though an earlier, smaller value may be there.
            None => self.cache.contains(&self.key),
        }
    }

    fn reweigh(&mut self, key: u32, weight: u32) {
        KeyId::new(key).stamp(&mut self.key);
        match self.value.get(..weight as usize) {
            Some(value) => self.cache.write(&self.key, value),
            None => self.cache.remove(&self.key),
        }
    }

    fn entries(&self) -> Option<usize> {
        self.cache.entries()
    }
}

/// What a pass found.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Outcome {
    pub hits: u64,
    /// The mean number of entries from the first eviction on, or the final number without one.
    pub mean_held: Option<f64>,
    /// The most entries held after any request.
    pub most_held: Option<usize>,
}

/// Replays `trace`, giving up once more than `limit` entries are held.
pub(super) fn replay(
    trace: &mut Trace,
    model: &mut dyn Model,
    weight: impl Fn(Access) -> u32,
    limit: usize,
    bar: &ProgressBar,
) -> Result<Outcome> {
    let mut outcome = Outcome::default();
    let (mut misses, mut held) = (0, None);
    let (mut full_requests, mut held_sum) = (0u64, 0.0);
    // Each key's weight at its last request, if weights can change.
    let mut weights = vec![0; if trace.sizes.is_empty() { 0 } else { trace.keys as usize }];
    bar.set_position(0);
    trace.replay(|chunk| {
        for &access in chunk {
            let weight = weight(access);
            let earlier = weights.get_mut(access.key as usize).map(|it| mem::replace(it, weight));
            if model.access(access.key, weight) {
                outcome.hits += 1;
                if earlier.is_some_and(|earlier| earlier != weight) {
                    model.reweigh(access.key, weight);
                }
            } else {
                misses += 1;
                held = model.entries();
                outcome.most_held = outcome.most_held.max(held);
            }
            if let Some(held) = held.filter(|&held| held < misses) {
                full_requests += 1;
                held_sum += held as f64;
            }
        }
        bar.inc(chunk.len() as u64);
        if outcome.most_held > Some(limit) {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    })?;
    outcome.mean_held = held
        .map(|held| if full_requests == 0 { held as f64 } else { held_sum / full_requests as f64 });
    Ok(outcome)
}
