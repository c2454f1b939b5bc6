//! The public face. Each blocking call and its async twin run the same code.

mod builder;
mod delegate;
mod fast_path;
mod follow;
mod listing;
mod many;
#[cfg(feature = "metrics")]
mod metrics;
mod peers;
mod point;
mod refresh;
mod retry;
mod router;
mod stats;
mod subscription;
mod thread_state;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, SystemTime};

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use thread_local::ThreadLocal;

pub use builder::Builder;
pub use stats::Stats;
pub use subscription::{Event, KeyChange, Subscription};

use crate::clock::{Nanos, nanos};
use crate::context::Context;
use crate::leaf::{Requirement, Tolerance};
use crate::payloads::{Fill, Lend, Owned, Presence, Take};
use crate::single_flight::SingleFlight;
use crate::wait::block_on;
use crate::{Error, IntoPayloads, Lru, Payloads, Primary, Timestamp};
use builder::Settings;
use point::Obstacle;
use router::Routing;
use stats::{Counter, Counts};
use thread_state::ThreadState;

/// A read-through mirror of a [`Primary`]. Clones share one mirror.
///
/// A read reflects every write that finished before it began, or fails; [`Mirror::within`] trades
/// that for fewer round trips. No read of a key returns an older write than an earlier read did.
///
/// Calls that end in `_async` run on any executor and may be cancelled. The others block their
/// thread while they wait for the primary, so keep them out of async tasks.
pub struct Mirror<S: Payloads = Lru> {
    core: Arc<Core<S>>,
    tolerance: Tolerance,
}

/// A value with its version, from [`Mirror::get_versioned`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Versioned<V> {
    /// The value.
    pub value: V,
    /// When it was written.
    pub timestamp: Timestamp,
    /// When it expires.
    pub expires: Option<SystemTime>,
}

impl<V> Versioned<V> {
    /// The same version with its value converted.
    pub fn try_map<W, E>(self, map: impl FnOnce(V) -> Result<W, E>) -> Result<Versioned<W>, E> {
        Ok(Versioned { value: map(self.value)?, timestamp: self.timestamp, expires: self.expires })
    }
}

struct Core<S: Payloads> {
    context: Arc<Context<S>>,
    settings: Settings,
    routing: ArcSwapOption<Routing<S>>,
    /// The tick at which the current routes were last asked for.
    resolved: AtomicU64,
    resolving: SingleFlight,
    /// Held from when the old routes are marked as replaced until the new ones are stored.
    replacing_routes: Mutex<()>,
    threads: ThreadLocal<ThreadState>,
    /// The counts of every thread, which `threads` cannot lend to another.
    counts: Mutex<Vec<Arc<Counts>>>,
    /// On the clock, in nanoseconds.
    next_idle_check: AtomicU64,
}

impl<S: Payloads> Mirror<S> {
    /// A mirror of `primary` that keeps its values in `payloads`.
    ///
    /// ```
    /// use leafcache_delta::{Embedded, Lru, Mirror};
    ///
    /// let store = Embedded::new();
    /// let mirror = Mirror::new(store.clone(), Lru::with_budget(64 << 20)); // or a `&furrballs::Cache`
    /// store.put("colour", "teal");
    /// assert!(mirror.exists("colour")?);
    /// # Ok::<(), leafcache_delta::Error>(())
    /// ```
    pub fn new(primary: impl Primary, payloads: impl IntoPayloads<Store = S>) -> Self {
        Self::builder(primary, payloads).build()
    }

    /// As [`Mirror::new`], with settings.
    ///
    /// ```
    /// use leafcache_delta::{Embedded, Lru, Mirror};
    /// use std::time::Duration;
    ///
    /// let mirror = Mirror::builder(Embedded::new(), Lru::unbounded()).idle_after(Duration::MAX).build();
    /// assert_eq!(mirror.get("colour")?, None);
    /// # Ok::<(), leafcache_delta::Error>(())
    /// ```
    pub fn builder(primary: impl Primary, payloads: impl IntoPayloads<Store = S>) -> Builder<S> {
        Builder::new(Box::new(primary), payloads.into_payloads())
    }

    /// A handle on the same mirror whose reads may miss writes that finished less than `window`
    /// before them. Leaves in this process are always read fresh, as that costs nothing.
    ///
    /// ```
    #[doc = include_str!("remote_store.md")]
    /// let relaxed = mirror.within(std::time::Duration::from_secs(3600));
    /// store.put("colour", "teal");
    /// assert_eq!(*relaxed.get("colour")?.unwrap(), *b"teal");
    ///
    /// store.put("colour", "plum");
    /// assert_eq!(*relaxed.get("colour")?.unwrap(), *b"teal"); // no round trip
    /// assert_eq!(*mirror.get("colour")?.unwrap(), *b"plum");
    /// # Ok::<(), leafcache_delta::Error>(())
    /// ```
    #[must_use]
    pub fn within(&self, window: Duration) -> Self {
        let window = nanos(window);
        self.core.context.widest_window.fetch_max(window, SeqCst);
        Self { core: self.core.clone(), tolerance: Tolerance { window, ..self.tolerance } }
    }

    /// A handle that is as fresh as this one while the primary answers. While the primary is
    /// [unavailable](Error::Unavailable), its reads may miss writes that finished less than
    /// `max_age` before them, and fail only if the mirror is older than that.
    ///
    /// Reads still never go back, and those that only the primary can answer still fail: of an
    /// evicted value, say, or [`Mirror::get_versioned`].
    ///
    /// ```
    #[doc = include_str!("remote_store.md")]
    /// let settings = mirror.stale_if_unavailable(std::time::Duration::from_secs(3600));
    /// store.put("colour", "teal");
    /// assert_eq!(*settings.get("colour")?.unwrap(), *b"teal");
    ///
    /// store.go_down();
    /// assert_eq!(*settings.get("colour")?.unwrap(), *b"teal");
    /// assert!(matches!(mirror.get("colour"), Err(Error::Unavailable(_))));
    /// # Ok::<(), leafcache_delta::Error>(())
    /// ```
    #[must_use]
    pub fn stale_if_unavailable(&self, max_age: Duration) -> Self {
        let max_age = nanos(max_age);
        self.core.context.greatest_max_age.fetch_max(max_age, SeqCst);
        Self { core: self.core.clone(), tolerance: Tolerance { max_age, ..self.tolerance } }
    }

    /// The value of `key`, unless it is absent, deleted or expired.
    ///
    /// ```
    /// # use leafcache_delta::*;
    /// # let store = Embedded::new();
    /// # let mirror = Mirror::new(store.clone(), Lru::unbounded());
    /// store.put("colour", "teal");
    /// assert_eq!(*mirror.get("colour")?.unwrap(), *b"teal");
    /// store.delete("colour"); // Nothing has to tell the mirror.
    /// assert_eq!(mirror.get("colour")?, None);
    /// # Ok::<(), leafcache_delta::Error>(())
    /// ```
    #[inline(always)]
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<S::Value>, Error> {
        // Filled in place: each move of a value that keeps its bytes inline is a copy.
        let (key, mut result) = (key.as_ref(), Ok(None));
        if let Ok(value) = &mut result
            && self.read_fast(key, &mut Fill(value)).is_none()
            && let Err(error) = self.read_slow(key, &mut Fill(value))
        {
            result = Err(error);
        }
        result
    }

    /// [`Mirror::get`] for async tasks.
    ///
    /// ```
    /// # pollster::block_on(async {
    /// # use leafcache_delta::*;
    /// # let store = Embedded::new();
    /// # let mirror = Mirror::new(store.clone(), Lru::unbounded());
    /// store.put("colour", "teal");
    /// assert_eq!(*mirror.get_async("colour").await?.unwrap(), *b"teal");
    /// # Ok::<(), leafcache_delta::Error>(())
    /// # }).unwrap();
    /// ```
    #[inline]
    pub async fn get_async(&self, key: impl AsRef<[u8]>) -> Result<Option<S::Value>, Error> {
        {
            // In a block, so that it is not kept in the future.
            let mut value = None;
            if self.read_fast(key.as_ref(), &mut Fill(&mut value)).is_some() {
                return Ok(value);
            }
        }
        self.read_async(key.as_ref(), &mut Owned, self.core.settings.optimistic_reads).await
    }

    /// Lends the value of `key` to `read`, which may call back into the mirror.
    ///
    /// ```
    /// # use leafcache_delta::*;
    /// # let store = Embedded::new();
    /// # let mirror = Mirror::new(store.clone(), Lru::unbounded());
    /// store.put("logo", [0; 5000]);
    /// assert_eq!(mirror.get_with("logo", |logo| logo.len())?, Some(5000));
    /// # Ok::<(), leafcache_delta::Error>(())
    /// ```
    #[inline(always)]
    pub fn get_with<R>(
        &self,
        key: impl AsRef<[u8]>,
        read: impl FnOnce(&[u8]) -> R,
    ) -> Result<Option<R>, Error> {
        let lend = &mut Lend(Some(read));
        match self.read_fast(key.as_ref(), lend) {
            Some(answer) => Ok(answer),
            None => self.read_slow(key.as_ref(), lend),
        }
    }

    /// As [`Mirror::get_with`] if the answer is at hand, which it usually is within a window.
    /// Otherwise `None`, which says nothing of the key. This never waits, so async tasks may call it
    /// ahead of [`Mirror::get_async`].
    ///
    /// ```
    /// # pollster::block_on(async {
    /// # use leafcache_delta::*;
    /// # let store = Embedded::new();
    /// # let mirror = Mirror::new(store.clone(), Lru::unbounded());
    /// store.put("logo", [0; 5000]);
    /// let size = match mirror.get_with_if_ready("logo", |logo| logo.len()) {
    ///     Some(size) => size,
    ///     None => mirror.get_async("logo").await?.map(|logo| logo.len()),
    /// };
    /// assert_eq!(size, Some(5000));
    /// # Ok::<(), leafcache_delta::Error>(())
    /// # }).unwrap();
    /// ```
    #[inline(always)]
    pub fn get_with_if_ready<R>(
        &self,
        key: impl AsRef<[u8]>,
        read: impl FnOnce(&[u8]) -> R,
    ) -> Option<Option<R>> {
        self.read_fast(key.as_ref(), &mut Lend(Some(read)))
    }

    /// The values of `keys`, in order. They show each atomic batch wholly or not at all.
    ///
    /// ```
    /// # use leafcache_delta::*;
    /// # let store = Embedded::new();
    /// # let mirror = Mirror::new(store.clone(), Lru::unbounded());
    /// store.prepare([("debit", Some("-5")), ("credit", Some("5"))]).commit();
    /// assert_eq!(mirror.get_many(&["debit", "credit"])?, [Some((*b"-5").into()), Some((*b"5").into())]);
    /// # Ok::<(), leafcache_delta::Error>(())
    /// ```
    pub fn get_many<K: AsRef<[u8]>>(&self, keys: &[K]) -> Result<Vec<Option<S::Value>>, Error> {
        block_on(self.get_many_async(keys))
    }

    /// [`Mirror::get_many`] for async tasks.
    ///
    /// ```
    /// # pollster::block_on(async {
    /// # use leafcache_delta::*;
    /// # let store = Embedded::new();
    /// # let mirror = Mirror::new(store.clone(), Lru::unbounded());
    /// store.put("colour", "teal");
    /// assert_eq!(mirror.get_many_async(&["size", "colour"]).await?, [None, Some((*b"teal").into())]);
    /// # Ok::<(), leafcache_delta::Error>(())
    /// # }).unwrap();
    /// ```
    pub async fn get_many_async<K: AsRef<[u8]>>(
        &self,
        keys: &[K],
    ) -> Result<Vec<Option<S::Value>>, Error> {
        if let Some(values) = self.core.read_many_fast(keys, self.tolerance.window) {
            return Ok(values);
        }
        let keys: Vec<&[u8]> = keys.iter().map(K::as_ref).collect();
        self.core.with_retries(self.tolerance, |it| self.core.read_many(&keys, it)).await
    }

    /// Whether `key` has a value. The rows know, even if the value has been evicted.
    ///
    /// ```
    /// # use leafcache_delta::*;
    /// # let store = Embedded::new();
    /// # let mirror = Mirror::new(store.clone(), Lru::unbounded());
    /// store.put("banned:eve", "");
    /// assert!(mirror.exists("banned:eve")? && !mirror.exists("banned:ada")?);
    /// # Ok::<(), leafcache_delta::Error>(())
    /// ```
    #[inline]
    pub fn exists(&self, key: impl AsRef<[u8]>) -> Result<bool, Error> {
        if let Some(exists) = self.core.exists_fast(key.as_ref(), self.tolerance.window) {
            return Ok(exists);
        }
        Ok(self.read(key.as_ref(), &mut Presence, false)?.is_some())
    }

    /// [`Mirror::exists`] for async tasks.
    ///
    /// ```
    /// # pollster::block_on(async {
    /// # use leafcache_delta::*;
    /// # let store = Embedded::new();
    /// # let mirror = Mirror::new(store.clone(), Lru::unbounded());
    /// store.put("banned:eve", "");
    /// assert!(mirror.exists_async("banned:eve").await?);
    /// # Ok::<(), leafcache_delta::Error>(())
    /// # }).unwrap();
    /// ```
    pub async fn exists_async(&self, key: impl AsRef<[u8]>) -> Result<bool, Error> {
        if let Some(exists) = self.core.exists_fast(key.as_ref(), self.tolerance.window) {
            return Ok(exists);
        }
        Ok(self.read_async(key.as_ref(), &mut Presence, false).await?.is_some())
    }

    /// The current value of `key` and its version, from the primary whatever the window.
    ///
    /// ```
    /// # use leafcache_delta::*;
    /// # let store = Embedded::new();
    /// # let mirror = Mirror::new(store.clone(), Lru::unbounded());
    /// let written = store.put("colour", "teal");
    /// let colour = mirror.get_versioned("colour")?.unwrap();
    /// assert_eq!((colour.value, colour.timestamp), ((*b"teal").into(), written));
    /// # Ok::<(), leafcache_delta::Error>(())
    /// ```
    pub fn get_versioned(
        &self,
        key: impl AsRef<[u8]>,
    ) -> Result<Option<Versioned<S::Value>>, Error> {
        block_on(self.get_versioned_async(key))
    }

    /// [`Mirror::get_versioned`] for async tasks.
    ///
    /// ```
    /// # pollster::block_on(async {
    /// # use leafcache_delta::*;
    /// # let store = Embedded::new();
    /// # let mirror = Mirror::new(store.clone(), Lru::unbounded());
    /// let written = store.put("colour", "teal");
    /// assert_eq!(mirror.get_versioned_async("colour").await?.unwrap().timestamp, written);
    /// # Ok::<(), leafcache_delta::Error>(())
    /// # }).unwrap();
    /// ```
    pub async fn get_versioned_async(
        &self,
        key: impl AsRef<[u8]>,
    ) -> Result<Option<Versioned<S::Value>>, Error> {
        let (core, key) = (&self.core, key.as_ref());
        let reply = core.with_retries(Tolerance::default(), |_| core.read_current(key)).await?;
        Ok(self.core.take_from(&reply, &mut Owned).zip(reply.row).map(|(value, row)| Versioned {
            value,
            timestamp: row.timestamp,
            expires: row.expires,
        }))
    }

    /// Brings every leaf up to now, loading those not yet read. Call it to warm a new mirror, or
    /// more often than a window lasts so that reads within it never wait.
    ///
    /// ```
    /// # use leafcache_delta::*;
    /// # let store = Embedded::new();
    /// # let mirror = Mirror::new(store.clone(), Lru::unbounded());
    /// store.put("colour", "teal");
    /// mirror.refresh()?; // before the first request comes
    /// assert_eq!(mirror.stats().rows, 1);
    /// # Ok::<(), leafcache_delta::Error>(())
    /// ```
    pub fn refresh(&self) -> Result<(), Error> {
        block_on(self.refresh_async())
    }

    /// [`Mirror::refresh`] for async tasks.
    ///
    /// ```
    /// # pollster::block_on(async {
    /// # use leafcache_delta::*;
    /// # let store = Embedded::new();
    /// # let mirror = Mirror::new(store.clone(), Lru::unbounded());
    /// store.put("colour", "teal");
    /// mirror.refresh_async().await?;
    /// assert_eq!(mirror.stats().rows, 1);
    /// # Ok::<(), leafcache_delta::Error>(())
    /// # }).unwrap();
    /// ```
    pub async fn refresh_async(&self) -> Result<(), Error> {
        let core = &self.core;
        core.with_retries(Tolerance::default(), |it| core.fresh_views(b"", it)).await.map(drop)
    }

    /// Drops the leaves that have gone unread for [`Builder::idle_after`], counted from the first
    /// look after their last read. Reads look now and then, so only a mirror that is hardly read
    /// at all needs this call.
    ///
    /// ```
    /// # use leafcache_delta::*;
    /// # let store = Embedded::new();
    /// let mirror = Mirror::builder(store, Lru::unbounded()).idle_after(std::time::Duration::ZERO).build();
    /// mirror.get("colour")?;
    /// mirror.drop_idle(); // This look finds that the leaf has been read.
    /// assert_eq!(mirror.stats().leaves, 1);
    /// mirror.drop_idle();
    /// assert_eq!(mirror.stats().leaves, 0);
    /// # Ok::<(), leafcache_delta::Error>(())
    /// ```
    pub fn drop_idle(&self) {
        self.core.drop_idle(self.core.context.time.now());
    }

    /// The store of values, for instance to change its budget.
    ///
    /// ```
    /// # use leafcache_delta::*;
    /// # let store = Embedded::new();
    /// # let mirror = Mirror::new(store.clone(), Lru::unbounded());
    /// store.put("colour", "teal");
    /// mirror.refresh()?;
    /// assert_eq!(mirror.payloads().resident_bytes(), 4);
    /// # Ok::<(), leafcache_delta::Error>(())
    /// ```
    #[inline]
    pub fn payloads(&self) -> &S {
        &self.core.context.payloads
    }

    /// How long ago the oldest loaded leaf was last known to be current, or `None` if no leaf is
    /// loaded. Leaves are refreshed by reads, so the age of a mirror that nobody reads grows.
    ///
    /// ```
    #[doc = include_str!("remote_store.md")]
    /// assert_eq!(mirror.age(), None);
    /// mirror.refresh()?;
    /// let is_healthy = mirror.age().is_some_and(|age| age.as_secs() < 3600);
    /// assert!(is_healthy);
    /// # Ok::<(), leafcache_delta::Error>(())
    /// ```
    pub fn age(&self) -> Option<Duration> {
        let routing = self.core.routing.load();
        let leaves = routing.iter().flat_map(|routing| &routing.leaves);
        leaves.filter_map(|leaf| leaf.age()).max().map(Duration::from_nanos)
    }

    /// Counts and sizes.
    ///
    /// ```
    /// # use leafcache_delta::*;
    /// # let store = Embedded::new();
    /// # let mirror = Mirror::new(store.clone(), Lru::unbounded());
    /// store.put("colour", "teal");
    /// mirror.get("colour")?;
    /// mirror.get("size")?;
    /// let stats = mirror.stats();
    /// assert_eq!((stats.hits, stats.misses, stats.rows), (1, 1, 1));
    /// # Ok::<(), leafcache_delta::Error>(())
    /// ```
    pub fn stats(&self) -> Stats {
        let Core { context, counts, routing, .. } = &*self.core;
        let total = |counter| counts.lock().iter().map(|counts| counts.get(counter)).sum();
        let mut stats = Stats {
            hits: total(Counter::Hit),
            misses: total(Counter::Miss),
            delegated: total(Counter::Delegated),
            refreshes: context.refreshes.load(Relaxed),
            failed_refreshes: context.failed_refreshes.load(Relaxed),
            stale_reads: context.stale_reads.load(Relaxed),
            snapshots: context.snapshots.load(Relaxed),
            ..Stats::default()
        };
        let routing = routing.load();
        let leaves = routing.iter().flat_map(|routing| &routing.leaves);
        for view in leaves.map(|leaf| leaf.view()) {
            stats.leaves += u64::from(view.cursor.is_some());
            stats.rows += view.rows as u64;
            stats.row_bytes += (view.row_bytes + view.table.order_bytes()) as u64;
        }
        stats
    }

    #[inline(always)]
    fn read_fast<T: Take<S>>(&self, key: &[u8], take: &mut T) -> Option<Option<T::Output>> {
        if self.core.settings.optimistic_reads {
            return None;
        }
        self.core.read_fast(key, self.tolerance.window, take)
    }

    #[inline]
    fn try_read<T: Take<S>>(
        &self,
        key: &[u8],
        take: &mut T,
        optimistic: bool,
    ) -> Result<Option<T::Output>, Obstacle<S>> {
        if optimistic {
            Err(Obstacle::Optimistic)
        } else {
            self.core.try_read(key, Requirement::new(self.tolerance), take)
        }
    }

    #[cold]
    #[inline(never)]
    fn read_slow<T: Take<S>>(&self, key: &[u8], take: &mut T) -> Result<Option<T::Output>, Error> {
        self.read(key, take, self.core.settings.optimistic_reads)
    }

    #[inline(never)]
    fn read<T: Take<S>>(
        &self,
        key: &[u8],
        take: &mut T,
        optimistic: bool,
    ) -> Result<Option<T::Output>, Error> {
        self.try_read(key, take, optimistic).or_else(|obstacle| {
            block_on(self.core.finish_read(key, self.tolerance, obstacle, take))
        })
    }

    async fn read_async<T: Take<S>>(
        &self,
        key: &[u8],
        take: &mut T,
        optimistic: bool,
    ) -> Result<Option<T::Output>, Error> {
        let obstacle = match self.try_read(key, take, optimistic) {
            Ok(value) => return Ok(value),
            Err(obstacle) => obstacle,
        };
        // Boxed so that the future of a hit stays small.
        Box::pin(self.core.finish_read(key, self.tolerance, obstacle, take)).await
    }
}

impl<S: Payloads> Core<S> {
    #[cold]
    fn drop_idle_if_due(&self) {
        let (now, due) = (self.context.time.now(), self.next_idle_check.load(Relaxed));
        let next = now.saturating_add(self.settings.idle_after / 4);
        if now >= due && self.next_idle_check.compare_exchange(due, next, Relaxed, Relaxed).is_ok()
        {
            self.drop_idle(now);
        }
    }

    fn drop_idle(&self, now: Nanos) {
        for leaf in self.routing.load().iter().flat_map(|routing| &routing.leaves) {
            leaf.drop_if_idle(now, self.settings.idle_after);
        }
    }
}

impl<S: Payloads> Clone for Mirror<S> {
    fn clone(&self) -> Self {
        Self { core: self.core.clone(), tolerance: self.tolerance }
    }
}

impl<S: Payloads> std::fmt::Debug for Mirror<S> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter
            .debug_struct("Mirror")
            .field("window", &Duration::from_nanos(self.tolerance.window))
            .field("max_age", &Duration::from_nanos(self.tolerance.max_age))
            .finish_non_exhaustive()
    }
}
