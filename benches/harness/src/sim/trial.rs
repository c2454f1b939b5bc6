//! Giving each policy the same room.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use furrballs_peers::{Contender, Room, Setup, Side};
use indicatif::ProgressBar;

use super::belady::Belady;
use super::replay::{Outcome, Real, replay};
use super::{Options, Policy};
use crate::bench::overhead;
use crate::trace::{Access, Trace};

const USUAL_VALUE: usize = 100;
/// A cache bounded in bytes has a least capacity, so a few entries get values that add up to this.
const LEAST_PAYLOAD: usize = 128 << 10;
/// A peer's overhead is measured with values no larger than this, since that takes hundreds of them.
const LARGEST_WEIGHED: usize = 256 << 10;

/// A capacity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Size {
    Entries(u64),
    Bytes(u64),
}

/// What each peer spends on an entry with values of given sizes, measured once.
pub(super) type Overheads = HashMap<(&'static str, Vec<usize>), usize>;

/// The replays of one trace.
pub(super) struct Trial<'a> {
    trace: &'a mut Trace,
    key_bytes: usize,
    /// `None` stands for the trace's own sizes.
    value_bytes: Option<usize>,
    nodes: Option<usize>,
    overheads: &'a mut Overheads,
    bar: &'a ProgressBar,
}

impl<'a> Trial<'a> {
    pub fn new(
        trace: &'a mut Trace,
        options: &Options,
        overheads: &'a mut Overheads,
        bar: &'a ProgressBar,
    ) -> Self {
        let own_sizes = options.needs_sizes() && !trace.sizes.is_empty();
        let value_bytes = options.value_size.or((!own_sizes).then_some(USUAL_VALUE));
        Self {
            trace,
            key_bytes: options.key_size,
            value_bytes,
            nodes: options.nodes,
            overheads,
            bar,
        }
    }

    /// The capacities that the options ask for, in rising order.
    pub fn sizes(&self, options: &Options) -> Vec<Size> {
        let keys = u64::from(self.trace.keys);
        let values = self.value_bytes.map_or(self.trace.bytes, |bytes| keys * bytes as u64);
        let entries = options.entries().into_iter().map(|amount| Size::Entries(amount.of(keys)));
        let bytes = options
            .bytes
            .iter()
            .map(|amount| Size::Bytes(amount.of(keys * self.key_bytes as u64 + values)));
        let mut sizes: Vec<Size> = entries
            .chain(bytes)
            .filter(|&size| self.ideal_entries(size) >= options.at_least)
            .collect();
        sizes.sort_unstable();
        sizes.dedup();
        sizes
    }

    /// The entries that would fit if keys and values were all that took memory.
    pub fn ideal_entries(&self, size: Size) -> u64 {
        match size {
            Size::Entries(entries) => entries,
            Size::Bytes(bytes) => bytes / (self.key_bytes + self.mean_value()) as u64,
        }
    }

    fn mean_value(&self) -> usize {
        self.value_bytes.unwrap_or((self.trace.bytes / u64::from(self.trace.keys)) as usize)
    }

    /// `None` means that the policy cannot be built at this size.
    pub fn run(&mut self, policy: &Policy, size: Size) -> Result<Option<Outcome>> {
        let (key_bytes, value_bytes) = (self.key_bytes as u32, self.value_bytes);
        let (mut model, weighted) = match (policy, size) {
            (Policy::Cache(cache), Size::Entries(entries)) => {
                return self.by_entries(cache, entries as usize);
            }
            (Policy::Cache(cache), Size::Bytes(bytes)) => {
                return self.by_bytes(cache, bytes as usize);
            }
            (Policy::Exact(build), Size::Bytes(bytes)) if value_bytes.is_none() => {
                (build(bytes), true)
            }
            (Policy::Exact(build), _) => (build(self.ideal_entries(size)), false),
            (Policy::Belady, _) => {
                ensure!(
                    value_bytes.is_some(),
                    "belady is optimal only for equal sizes; give --value-size or --entries"
                );
                let capacity = self.ideal_entries(size) as usize;
                (Box::new(Belady::new(self.trace, capacity)?) as _, false)
            }
        };
        let weight =
            |access: Access| if weighted { access.size.saturating_add(key_bytes) } else { 1 };
        replay(self.trace, &mut *model, weight, usize::MAX, self.bar).map(Some)
    }

    fn pass(
        &mut self,
        cache: &Contender,
        setup: &Setup,
        fixed: Option<usize>,
        limit: usize,
    ) -> Result<Option<Outcome>> {
        let Some(cache) = (cache.build)(&Setup { nodes: self.nodes, ..*setup }) else {
            return Ok(None);
        };
        let weight = |access: Access| fixed.map_or(access.size, |bytes| bytes as u32);
        replay(self.trace, &mut Real::new(cache, setup), weight, limit, self.bar).map(Some)
    }

    /// A cache that only sums weights is charged what it was measured to spend on an entry.
    fn by_bytes(&mut self, cache: &Contender, bytes: usize) -> Result<Option<Outcome>> {
        let largest = self.value_bytes.unwrap_or(self.trace.largest);
        let mut sizes =
            self.value_bytes.map_or_else(|| self.trace.sizes.clone(), |bytes| vec![bytes]);
        // A value that cannot be cached says nothing of those that can.
        sizes.retain(|&size| size <= bytes);
        if sizes.is_empty() {
            sizes.push(USUAL_VALUE);
        }
        let mean_value = match largest <= bytes {
            true => self.mean_value(),
            false => sizes.iter().sum::<usize>() / sizes.len(),
        };
        let key = (cache.name, sizes.iter().map(|&size| size.min(LARGEST_WEIGHED)).collect());
        if !cache.bounds_memory && !self.overheads.contains_key(&key) {
            self.overheads.insert(key.clone(), overhead(cache, self.key_bytes, &key.1)?);
        }
        let overhead = self.overheads.get(&key).copied().unwrap_or(0);
        let capacity =
            bytes.min(self.ample_entries() * (self.key_bytes + largest + overhead + USUAL_VALUE));
        let setup = Setup {
            largest_value: largest.min(capacity),
            ..Setup::new(Room::Bytes { capacity, overhead }, self.key_bytes, mean_value)
        };
        self.pass(cache, &setup, self.value_bytes, usize::MAX)
    }

    /// More room than this changes no result, and a peer would allocate tables for it.
    fn ample_entries(&self) -> usize {
        4 * self.trace.keys as usize + 4096
    }

    fn by_entries(&mut self, cache: &Contender, entries: usize) -> Result<Option<Outcome>> {
        let entries = entries.min(self.ample_entries());
        let (key_bytes, value_bytes) =
            (self.key_bytes, self.mean_value().max(LEAST_PAYLOAD / entries));
        let keys = self.trace.keys as usize;
        let mut pass = |room, limit| {
            self.pass(
                cache,
                &Setup::new(Room::Entries(room), key_bytes, value_bytes),
                Some(value_bytes),
                limit,
            )
        };
        if cache.side == Side::Ours && cache.bounds_memory {
            fit(entries, keys, pass)
        } else {
            pass(entries, usize::MAX)
        }
    }
}

/// Finds the room with which a cache bounded in bytes comes nearest to `entries` and never passes it.
///
/// Passes are chosen by their capacity alone, never by their hits.
fn fit(
    entries: usize,
    keys: usize,
    mut pass: impl FnMut(usize, usize) -> Result<Option<Outcome>>,
) -> Result<Option<Outcome>> {
    const MOST_PASSES: usize = 16;
    let tolerance = entries / 400;
    let (mut fits, mut overflows) = (0, usize::MAX);
    let mut best = None;
    let mut room = entries;
    for attempt in 0..MOST_PASSES {
        // The first pass runs to its end, because how far it overshoots says where to try next.
        let limit = if attempt == 0 { usize::MAX } else { entries };
        let Some(outcome) = pass(room, limit)? else { break };
        let most = outcome.most_held.unwrap_or(0);
        if most > entries {
            overflows = room;
        } else {
            fits = room;
            best = (most > 0).then_some(outcome);
            if most + tolerance >= entries || most == keys {
                break;
            }
        }
        if overflows - fits <= tolerance.max(1) {
            break;
        }
        let scaled = (room as f64 * entries as f64 / most.max(1) as f64) as usize;
        let stride = (tolerance + 1) << attempt;
        room = match (fits, overflows) {
            (0, _) => scaled.min(room.saturating_sub(stride)).max(room / 2),
            (_, usize::MAX) => scaled.max(room + stride).min(2 * room),
            _ => fits.midpoint(overflows),
        };
    }
    Ok(best)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The most entries held by the pass chosen for a cache that holds `holds(room)`.
    fn fitted(entries: usize, holds: impl Fn(usize) -> usize) -> Option<usize> {
        let pass =
            |room, _| Ok(Some(Outcome { most_held: Some(holds(room)), ..Outcome::default() }));
        fit(entries, usize::MAX, pass).unwrap().and_then(|outcome| outcome.most_held)
    }

    #[test]
    fn fitting_finds_the_last_page_that_stays_within_the_count() {
        for percent in [70, 97, 100, 104, 140] {
            for (entries, best) in [(2000, 1980), (90, 90), (1019, 990)] {
                assert_eq!(
                    fitted(entries, |room| room * percent / 100 / 30 * 30),
                    Some(best),
                    "{percent}%"
                );
            }
        }
        assert_eq!(fitted(3, |room| room.max(4)), None);
    }
}
