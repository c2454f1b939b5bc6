//! The public face. Each blocking call and its async twin run the same code.

mod builder;
mod direct;
mod many;
mod point;
mod router;
mod stats;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use arc_swap::ArcSwapOption;

pub use builder::Builder;
pub use stats::Stats;

use crate::flight::{Flight, block_on};
use crate::leaf::Context;
use crate::rules::Rule;
use crate::{Error, IntoPayloads, Lru, PayloadId, Payloads, Primary, Timestamp};
use builder::Settings;
use point::{Detour, Found};
use router::Routing;
use stats::{Counters, Event};

/// A read-through mirror of a [`Primary`]. Clones share one mirror.
///
/// A read reflects every write that finished before it began, or fails; [`Mirror::within`] trades
/// that for fewer round trips. No read of a key returns an older write than an earlier read did.
///
/// Calls that end in `_async` run on any executor and may be cancelled. The others block their
/// thread while they wait for the primary, so keep them out of async tasks.
pub struct Mirror<S: Payloads = Lru> {
    core: Arc<Core<S>>,
    window: Duration,
}

/// A value with its version, from [`Mirror::get_versioned`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Versioned<V> {
    /// The value.
    pub value: V,
    /// When it was written.
    pub timestamp: Timestamp,
    /// When it expires.
    pub expires: Option<SystemTime>,
}

struct Core<S: Payloads> {
    context: Arc<Context<S>>,
    settings: Settings,
    routing: ArcSwapOption<Routing<S>>,
    /// The tick at which the current routes were last asked for.
    resolved: AtomicU64,
    resolving: Flight,
    counters: Counters,
    /// On the clock, in nanoseconds.
    next_idle_check: AtomicU64,
}

impl<S: Payloads> Mirror<S> {
    /// A mirror of `primary` that keeps its values in `payloads`.
    pub fn new(primary: impl Primary, payloads: impl IntoPayloads<Store = S>) -> Self {
        Self::builder(primary, payloads).build()
    }

    /// As [`Mirror::new`], with settings.
    pub fn builder(primary: impl Primary, payloads: impl IntoPayloads<Store = S>) -> Builder<S> {
        Builder::new(Box::new(primary), payloads.into_payloads())
    }

    /// A handle on the same mirror whose reads may miss writes that finished less than `window`
    /// before them. Leaves in this process are always read fresh, as that costs nothing.
    #[must_use]
    pub fn within(&self, window: Duration) -> Self {
        let mut widest = self.core.context.widest_window.lock();
        *widest = window.max(*widest);
        Self { core: self.core.clone(), window }
    }

    /// The value of `key`, unless it is absent, deleted or expired.
    #[inline]
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<S::Value>, Error> {
        let key = key.as_ref();
        let take = |id| self.payloads().get(id);
        self.get_now(key, take).or_else(|detour| Ok(self.wait(key, detour, take)?.map(Self::own)))
    }

    /// [`Mirror::get`] for async tasks.
    pub async fn get_async(&self, key: impl AsRef<[u8]>) -> Result<Option<S::Value>, Error> {
        let key = key.as_ref();
        let take = |id| self.payloads().get(id);
        let detour = match self.get_now(key, take) {
            Ok(value) => return Ok(value),
            Err(detour) => detour,
        };
        // Boxed so that the future of a hit stays small.
        let later = Box::pin(self.core.read_later(key, self.window, detour, take));
        Ok(later.await?.map(Self::own))
    }

    /// Lends the value of `key` to `read`, which may call back into the mirror.
    #[inline]
    pub fn get_with<R>(
        &self,
        key: impl AsRef<[u8]>,
        read: impl FnOnce(&[u8]) -> R,
    ) -> Result<Option<R>, Error> {
        let key = key.as_ref();
        let mut read = Some(read);
        let mut lend = |bytes: &[u8]| read.take().map(|read| read(bytes));
        let mut take = |id| self.payloads().get_with(id, &mut lend).flatten();
        let detour = match self.get_now(key, &mut take) {
            Ok(value) => return Ok(value),
            Err(detour) => detour,
        };
        Ok(self.wait(key, detour, take)?.and_then(|found| match found {
            Found::Resident(result) => Some(result),
            Found::Fetched(bytes) => lend(&bytes),
        }))
    }

    /// The values of `keys`, in order. They show each atomic batch wholly or not at all.
    pub fn get_many<K: AsRef<[u8]>>(&self, keys: &[K]) -> Result<Vec<Option<S::Value>>, Error> {
        block_on(self.get_many_async(keys))
    }

    /// [`Mirror::get_many`] for async tasks.
    pub async fn get_many_async<K: AsRef<[u8]>>(
        &self,
        keys: &[K],
    ) -> Result<Vec<Option<S::Value>>, Error> {
        let keys: Vec<&[u8]> = keys.iter().map(K::as_ref).collect();
        self.core.read_many(&keys, self.window).await
    }

    /// Whether `key` has a value. The rows know, even if the value has been evicted.
    #[inline]
    pub fn exists(&self, key: impl AsRef<[u8]>) -> Result<bool, Error> {
        let key = key.as_ref();
        let take = |id| self.ignore_payload(id);
        match self.core.read_now(key, self.window, take) {
            Ok(found) => Ok(found.is_some()),
            Err(detour) => Ok(self.wait(key, detour, take)?.is_some()),
        }
    }

    /// [`Mirror::exists`] for async tasks.
    pub async fn exists_async(&self, key: impl AsRef<[u8]>) -> Result<bool, Error> {
        let key = key.as_ref();
        let take = |id| self.ignore_payload(id);
        let detour = match self.core.read_now(key, self.window, take) {
            Ok(found) => return Ok(found.is_some()),
            Err(detour) => detour,
        };
        Ok(Box::pin(self.core.read_later(key, self.window, detour, take)).await?.is_some())
    }

    /// The current value of `key` and its version, from the primary whatever the window.
    pub fn get_versioned(
        &self,
        key: impl AsRef<[u8]>,
    ) -> Result<Option<Versioned<S::Value>>, Error> {
        block_on(self.get_versioned_async(key))
    }

    /// [`Mirror::get_versioned`] for async tasks.
    pub async fn get_versioned_async(
        &self,
        key: impl AsRef<[u8]>,
    ) -> Result<Option<Versioned<S::Value>>, Error> {
        let reply = self.core.read_current(key.as_ref()).await?;
        Ok(self.core.owned_value(&reply).zip(reply.row).map(|(value, row)| Versioned {
            value,
            timestamp: row.timestamp,
            expires: row.expires,
        }))
    }

    /// Brings every leaf up to now, loading those not yet read. Call it to warm a new mirror, or
    /// more often than a window lasts so that reads within it never wait.
    pub fn refresh(&self) -> Result<(), Error> {
        block_on(self.refresh_async())
    }

    /// [`Mirror::refresh`] for async tasks.
    pub async fn refresh_async(&self) -> Result<(), Error> {
        self.core.refresh_all().await
    }

    /// Drops the leaves that have gone unread for [`Builder::idle_after`], counted from the first
    /// look after their last read. Reads look now and then, so only a mirror that is hardly read
    /// at all needs this call.
    pub fn drop_idle(&self) {
        self.core.drop_idle(self.core.context.clock.elapsed());
    }

    /// The store of values, for instance to change its budget.
    #[inline]
    pub fn payloads(&self) -> &S {
        &self.core.context.payloads
    }

    /// Counts and sizes.
    pub fn stats(&self) -> Stats {
        let Core { context, counters, routing, .. } = &*self.core;
        let mut stats = Stats {
            hits: counters.total(Event::Hit),
            misses: counters.total(Event::Miss),
            delegated: counters.total(Event::Delegated),
            refreshes: context.refreshes.load(Relaxed),
            snapshots: context.snapshots.load(Relaxed),
            ..Stats::default()
        };
        let routing = routing.load();
        let leaves = routing.iter().flat_map(|routing| &routing.leaves);
        for view in leaves.map(|leaf| leaf.view.load()) {
            stats.leaves += u64::from(view.cursor.is_some());
            stats.rows += view.rows as u64;
            stats.row_bytes += view.row_bytes as u64;
        }
        stats
    }

    #[inline]
    fn get_now<R>(
        &self,
        key: &[u8],
        take: impl FnOnce(PayloadId) -> Option<R>,
    ) -> Result<Option<R>, Detour<S>> {
        if self.core.settings.optimistic_reads {
            return Err(Detour::Optimistic);
        }
        self.core.read_now(key, self.window, take)
    }

    #[cold]
    #[inline(never)]
    fn wait<R>(
        &self,
        key: &[u8],
        detour: Detour<S>,
        take: impl FnMut(PayloadId) -> Option<R>,
    ) -> Result<Option<Found<R>>, Error> {
        block_on(self.core.read_later(key, self.window, detour, take))
    }

    fn own(found: Found<S::Value>) -> S::Value {
        match found {
            Found::Resident(value) => value,
            Found::Fetched(bytes) => S::Value::from(&bytes),
        }
    }

    #[inline]
    fn ignore_payload(&self, id: PayloadId) -> Option<()> {
        if Rule::ExistsFromRows.is_removed() {
            self.payloads().get_with(id, |_| ())
        } else {
            Some(())
        }
    }
}

/// A thread reads the clock for the sake of idle leaves once in this many hits, or misses.
const IDLE_CHECK_INTERVAL: u64 = 256;

impl<S: Payloads> Core<S> {
    #[inline]
    fn count(&self, event: Event, count: usize) {
        if self.counters.add(event, count) % IDLE_CHECK_INTERVAL < count as u64 {
            self.drop_idle_if_due();
        }
    }

    #[cold]
    fn drop_idle_if_due(&self) {
        let nanos = |time: Duration| time.as_nanos().try_into().unwrap_or(u64::MAX);
        let (now, due) = (self.context.clock.elapsed(), self.next_idle_check.load(Relaxed));
        let next = nanos(now.saturating_add(self.settings.idle_after / 4));
        if nanos(now) >= due
            && self.next_idle_check.compare_exchange(due, next, Relaxed, Relaxed).is_ok()
        {
            self.drop_idle(now);
        }
    }

    fn drop_idle(&self, now: Duration) {
        for leaf in self.routing.load().iter().flat_map(|routing| &routing.leaves) {
            leaf.drop_if_idle(now, self.settings.idle_after);
        }
    }
}

impl<S: Payloads> Clone for Mirror<S> {
    fn clone(&self) -> Self {
        Self { core: self.core.clone(), window: self.window }
    }
}

impl<S: Payloads> std::fmt::Debug for Mirror<S> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Mirror").field("window", &self.window).finish_non_exhaustive()
    }
}
