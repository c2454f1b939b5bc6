//! Settings.

use std::sync::Arc;
use std::time::Duration;

use topology::Topology;

use crate::clock::{Clock, ManualClock};
use crate::removal::{Cause, Listener};
use crate::{Cache, Error};

/// How a full cache chooses what to drop.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Policy {
    /// Adapts to recency and frequency at a few bytes an entry, and lets reads share nothing.
    #[default]
    Remarc,
    /// The adaptive replacement cache of Megiddo and Modha, at up to 66 bytes an entry.
    Arc,
    /// Least recently used, at 33 bytes an entry.
    Lru,
}

/// Which node a new key goes to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Placement {
    /// The writer's.
    #[default]
    Local,
    /// Each in turn.
    RoundRobin,
    /// The one that its hash picks.
    Hash,
}

/// The settings of a [`Cache`] that is yet to be built.
#[derive(Clone)]
#[must_use]
pub struct Builder {
    pub(crate) capacity: usize,
    pub(crate) max_capacity: Option<usize>,
    pub(crate) policy: Policy,
    pub(crate) topology: Option<Topology>,
    pub(crate) placement: Placement,
    pub(crate) gravity: bool,
    pub(crate) filters: Option<bool>,
    pub(crate) annex: bool,
    pub(crate) time_to_live: Duration,
    pub(crate) time_to_idle: Duration,
    pub(crate) refresh_ahead: Option<Duration>,
    pub(crate) clock: Clock,
    pub(crate) listener: Option<Listener>,
    pub(crate) seed: Option<u64>,
    /// Lets tests make hashes collide.
    #[cfg(test)]
    pub(crate) fixed_hash: Option<u64>,
}

impl Builder {
    pub(crate) fn new(capacity: usize) -> Self {
        Self {
            capacity,
            max_capacity: None,
            policy: Policy::default(),
            topology: None,
            placement: Placement::default(),
            gravity: true,
            filters: None,
            annex: true,
            time_to_live: Duration::MAX,
            time_to_idle: Duration::MAX,
            refresh_ahead: None,
            clock: Clock::System,
            listener: None,
            seed: None,
            #[cfg(test)]
            fixed_hash: None,
        }
    }

    /// The most that [`Cache::resize`] may grow to. It costs address space, not memory. The default
    /// is the first capacity.
    pub fn max_capacity(self, bytes: usize) -> Self {
        Self { max_capacity: Some(bytes), ..self }
    }

    /// The eviction policy.
    pub fn policy(self, policy: Policy) -> Self {
        Self { policy, ..self }
    }

    /// The nodes to use, instead of those that the machine allows.
    pub fn topology(self, topology: Topology) -> Self {
        Self { topology: Some(topology), ..self }
    }

    /// Where new keys go when there are several nodes.
    pub fn placement(self, placement: Placement) -> Self {
        Self { placement, ..self }
    }

    /// Whether entries move to the node that reads them. On by default.
    pub fn gravity(self, on: bool) -> Self {
        Self { gravity: on, ..self }
    }

    /// Whether filters keep look-ups out of nodes that lack the key. By default they are on with
    /// more than two nodes: with two, asking the filter costs as much as asking the index.
    pub fn filters(self, on: bool) -> Self {
        Self { filters: Some(on), ..self }
    }

    pub(crate) fn has_filters(&self, nodes: usize) -> bool {
        nodes > 1 && self.filters.unwrap_or(nodes > 2)
    }

    /// Whether writes are announced to other nodes, which can then read them directly. On by default.
    pub fn annex(self, on: bool) -> Self {
        Self { annex: on, ..self }
    }

    /// How long an entry lives after it is written, unless [`Cache::insert_with_ttl`] says otherwise.
    /// The default, `Duration::MAX`, is for ever.
    pub fn time_to_live(self, time_to_live: Duration) -> Self {
        Self { time_to_live, ..self }
    }

    /// How long an entry lives after it is last read or written. The default, `Duration::MAX`, is
    /// for ever. So that hot reads need not write, an entry can expire early by 1/512 of this.
    pub fn time_to_idle(self, time_to_idle: Duration) -> Self {
        Self { time_to_idle, ..self }
    }

    /// Makes [`Cache::get_or_insert_with`] and its kin reload an entry once no more than `span` of its
    /// time to live is left. One caller reloads while the others get the current value, as it does
    /// too if its loader fails. Keep `span` well under the time to live, or every call reloads.
    pub fn refresh_ahead(self, span: Duration) -> Self {
        Self { refresh_ahead: Some(span), ..self }
    }

    /// Replaces the system's clock, for tests.
    pub fn clock(self, clock: ManualClock) -> Self {
        Self { clock: Clock::Manual(clock), ..self }
    }

    /// Calls `listener` with the key, value and cause of each entry that leaves the cache, once.
    ///
    /// It runs outside every lock, on the thread whose call removed the entry, and may use the cache.
    /// It is never called from within itself: what its own calls remove follows when it has returned.
    /// If it panics, that is logged and the call goes on. Dropping the cache does not call it.
    pub fn removal_listener(
        self,
        listener: impl Fn(&[u8], &[u8], Cause) + Send + Sync + 'static,
    ) -> Self {
        Self { listener: Some(Arc::new(listener)), ..self }
    }

    /// Fixes the hash function, so that a single-threaded run can be repeated. By default it is
    /// random, which keeps anyone from choosing keys that collide.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Builds the cache. It takes address space now, and memory as it fills.
    ///
    /// # Errors
    ///
    /// [`Error::Capacity`] outside 64 KiB (or sixteen OS pages) to 16 TiB, or above `max_capacity`;
    /// [`Error::Memory`] if the system refuses the address space.
    pub fn build(self) -> Result<Cache, Error> {
        Cache::from_builder(self)
    }
}

impl std::fmt::Debug for Builder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        (f.debug_struct("Builder").field("capacity", &self.capacity).field("policy", &self.policy))
            .finish_non_exhaustive()
    }
}
