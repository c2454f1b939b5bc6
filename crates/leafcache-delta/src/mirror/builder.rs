//! A mirror's settings.

use std::sync::Arc;
use std::time::Duration;

use super::{Core, Mirror};
use crate::clock::{Nanos, Time, nanos};
use crate::context::Context;
use crate::limits::Limits;
use crate::payloads::MirrorId;
use crate::primary::DynPrimary;
use crate::{Clock, Payloads, PeerGroup};

#[derive(Debug)]
pub(super) struct Settings {
    pub routing_budget: Duration,
    pub idle_after: Nanos,
    pub optimistic_reads: bool,
    pub subscription_buffer: usize,
}

/// Configures a [`Mirror`]; see [`Mirror::builder`].
#[must_use]
pub struct Builder<S> {
    primary: Box<dyn DynPrimary>,
    payloads: S,
    peers: Option<Arc<dyn PeerGroup>>,
    time: Time,
    limits: Limits,
    settings: Settings,
}

impl<S: Payloads> Builder<S> {
    pub(super) fn new(primary: Box<dyn DynPrimary>, payloads: S) -> Self {
        let settings = Settings {
            routing_budget: Duration::from_secs(60),
            idle_after: nanos(Duration::from_secs(15 * 60)),
            optimistic_reads: false,
            subscription_buffer: 16 << 20,
        };
        Self {
            primary,
            payloads,
            peers: None,
            time: Time::System,
            limits: Limits::default(),
            settings,
        }
    }

    /// How long one call keeps retrying stale routing, or a listing keeps looking for one state.
    /// The default is 60 seconds.
    ///
    /// ```
    /// # use leafcache_delta::*;
    /// # struct AlwaysMoving;
    /// # impl Primary for AlwaysMoving {
    /// #     async fn delta(&self, _: LeafId, _: Pull) -> Result<Delta, Fault> { Err(Fault::StaleRoute) }
    /// #     async fn read(&self, _: Vec<Lookup>) -> Result<Vec<Reply>, Fault> { Err(Fault::StaleRoute) }
    /// # }
    /// let budget = std::time::Duration::from_millis(5);
    /// let mirror = Mirror::builder(AlwaysMoving, Lru::unbounded()).routing_budget(budget).build();
    /// assert!(matches!(mirror.get("colour"), Err(Error::RoutingTimeout { .. })));
    /// ```
    pub fn routing_budget(mut self, budget: Duration) -> Self {
        self.settings.routing_budget = budget;
        self
    }

    /// How long a leaf may go unread before its rows and payloads are dropped. The default is
    /// 15 minutes; `Duration::MAX` keeps them. See [`Mirror::drop_idle`].
    ///
    /// ```
    /// # use leafcache_delta::*;
    /// # let store = Embedded::new();
    /// let mirror = Mirror::builder(store, Lru::unbounded()).idle_after(std::time::Duration::MAX).build();
    /// mirror.refresh()?;
    /// (0..2).for_each(|_| mirror.drop_idle());
    /// assert_eq!(mirror.stats().leaves, 1); // It stays warm, however seldom it is read.
    /// # Ok::<(), leafcache_delta::Error>(())
    /// ```
    pub fn idle_after(mut self, idle: Duration) -> Self {
        self.settings.idle_after = nanos(idle);
        self
    }

    /// Sends `get` and `get_with` straight to the primary, and through the mirror only when the
    /// leaf's [ownership proof](crate::Proof) does not validate the answer. Off by default.
    ///
    /// ```
    /// # use leafcache_delta::*;
    /// # let store = Embedded::new();
    /// store.put("colour", "teal");
    /// let mirror = Mirror::builder(store, Lru::unbounded()).optimistic_reads(true).build();
    /// assert_eq!(*mirror.get("colour")?.unwrap(), *b"teal");
    /// let hits = mirror.stats().hits;
    /// assert_eq!(*mirror.get("colour")?.unwrap(), *b"teal");
    /// assert_eq!(mirror.stats().hits, hits); // The primary answered.
    /// # Ok::<(), leafcache_delta::Error>(())
    /// ```
    pub fn optimistic_reads(mut self, on: bool) -> Self {
        self.settings.optimistic_reads = on;
        self
    }

    /// How many bytes of changes a [`Subscription`](crate::Subscription) holds before it drops them
    /// and reports that it has lagged. The default is 16 MiB.
    ///
    /// ```
    /// # use leafcache_delta::*;
    /// # let store = Embedded::new();
    /// let mirror = Mirror::builder(store.clone(), Lru::unbounded()).subscription_buffer(1000).build();
    /// let mut files = mirror.subscribe("")?;
    /// store.put("logo", [0; 5000]);
    /// assert_eq!(files.recv()?, Event::Lagged);
    /// # Ok::<(), leafcache_delta::Error>(())
    /// ```
    pub fn subscription_buffer(mut self, bytes: usize) -> Self {
        self.settings.subscription_buffer = bytes;
        self
    }

    /// Asks `peers` for an evicted value before the primary. Each row that has a value then takes
    /// 16 bytes more, for its digest.
    ///
    /// ```
    /// # use futures_util::future::BoxFuture;
    /// # use std::sync::{Arc, Mutex};
    /// # use leafcache_delta::*;
    /// # let store = Embedded::new();
    /// # #[derive(Clone, Default)]
    /// # struct OnePeer(Arc<Mutex<(Option<Bytes>, usize)>>);
    /// # impl OnePeer { fn values_served(&self) -> usize { self.0.lock().unwrap().1 } }
    /// # impl PeerGroup for OnePeer {
    /// #     fn record(&self, _: &[u8], value: Option<&[u8]>) -> Option<Digest> {
    /// #         self.0.lock().unwrap().0 = value.map(Bytes::copy_from_slice);
    /// #         Some(Digest([0; 2]))
    /// #     }
    /// #     fn fetch<'a>(&'a self, _: &'a [(&'a [u8], Digest)], _: Caller) -> BoxFuture<'a, Vec<Option<Bytes>>> {
    /// #         let (value, served) = &mut *self.0.lock().unwrap();
    /// #         *served += 1;
    /// #         Box::pin(std::future::ready(vec![value.clone()]))
    /// #     }
    /// #     fn offer(&self, _: &[u8], _: &Bytes) {}
    /// # }
    /// # let peers = OnePeer::default();
    /// store.put("logo", [0; 5000]);
    /// let mirror = Mirror::builder(store, Lru::with_budget(1000)).peers(peers.clone()).build();
    /// assert_eq!(mirror.get("logo")?.unwrap().len(), 5000); // too large to be kept here
    /// assert_eq!(peers.values_served(), 1);
    /// # Ok::<(), leafcache_delta::Error>(())
    /// ```
    pub fn peers(mut self, peers: impl PeerGroup) -> Self {
        self.peers = Some(Arc::new(peers));
        self
    }

    /// Replaces the system's clocks.
    ///
    /// ```
    /// # use std::{pin::Pin, sync::Arc, time::{Duration, Instant, SystemTime}};
    /// # use leafcache_delta::*;
    /// # let store = Embedded::new();
    /// struct Tomorrow(Instant);
    ///
    /// impl Clock for Tomorrow {
    ///     fn wall(&self) -> SystemTime { SystemTime::now() + Duration::from_secs(86_400) }
    ///     fn elapsed(&self) -> Duration { self.0.elapsed() }
    ///     fn sleep(&self, span: Duration) -> Pin<Box<dyn Future<Output = ()> + Send>> {
    ///         Box::pin(futures_timer::Delay::new(span))
    ///     }
    /// }
    ///
    /// store.put_until("token", "secret", SystemTime::now() + Duration::from_secs(3600));
    /// let mirror = Mirror::builder(store, Lru::unbounded()).clock(Arc::new(Tomorrow(Instant::now()))).build();
    /// assert_eq!(mirror.get("token")?, None);
    /// # Ok::<(), leafcache_delta::Error>(())
    /// ```
    pub fn clock(mut self, clock: Arc<dyn Clock>) -> Self {
        self.time = Time::Custom(clock);
        self
    }

    #[cfg(test)]
    pub(crate) fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Makes the mirror. It first calls the primary when it is first read.
    ///
    /// ```
    /// # use leafcache_delta::*;
    /// # let store = Embedded::new();
    /// let mirror = Mirror::builder(store, Lru::unbounded()).build();
    /// assert_eq!(mirror.stats().refreshes, 0);
    /// ```
    pub fn build(self) -> Mirror<S> {
        let context = Context {
            primary: self.primary,
            payloads: self.payloads,
            peers: self.peers,
            time: self.time,
            limits: self.limits,
            id: MirrorId::new(),
            ticks: Default::default(),
            widest_window: Default::default(),
            greatest_max_age: Default::default(),
            inboxes: Default::default(),
            failed_refreshes: Default::default(),
            stale_reads: Default::default(),
            refreshes: Default::default(),
            snapshots: Default::default(),
        };
        let core = Core {
            context: Arc::new(context),
            settings: self.settings,
            routing: Default::default(),
            resolved: Default::default(),
            resolving: Default::default(),
            replacing_routes: Default::default(),
            counts: Default::default(),
            threads: Default::default(),
            next_idle_check: Default::default(),
        };
        Mirror { core: Arc::new(core), tolerance: Default::default() }
    }
}

impl<S> std::fmt::Debug for Builder<S> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Builder").field("settings", &self.settings).finish_non_exhaustive()
    }
}
