//! The public way to a cache's settings.

use std::sync::Arc;
use std::time::Duration;

use topology::Topology;

use crate::bytes::{Copies, Settings};
use crate::core::listener::Listener;
use crate::{Cache, Cause, Error, Placement, Policy};

/// The calls that every front's builder has for its `settings.expiry`. `$start` is the first line of
/// their examples.
macro_rules! expiry_setters {
    ($start:literal) => {
        /// How long an entry lives after it is written, unless `insert_with_ttl` says otherwise.
        /// The default, `Duration::MAX`, is for ever.
        ///
        /// ```
        #[doc = $start]
        /// let builder = builder.time_to_live(std::time::Duration::from_secs(600));
        /// ```
        pub fn time_to_live(mut self, time_to_live: Duration) -> Self {
            self.settings.expiry.time_to_live = time_to_live;
            self
        }

        /// How long an entry lives after it is last read or written. The default, `Duration::MAX`, is
        /// for ever. So that hot reads need not write, an entry can expire early by 1/512 of this.
        ///
        /// ```
        #[doc = $start]
        /// let builder = builder.time_to_idle(std::time::Duration::from_secs(60));
        /// ```
        pub fn time_to_idle(mut self, time_to_idle: Duration) -> Self {
            self.settings.expiry.time_to_idle = time_to_idle;
            self
        }

        /// Makes `get_or_insert_with` and its kin reload an entry once no more than `span` of its
        /// time to live is left. One caller reloads while the others get the current value, as it does
        /// too if its loader fails. The next try then waits, for longer each time. A refreshed entry gets
        /// the time to live that it was written with. Keep `span` well under that, or every call reloads.
        ///
        /// ```
        #[doc = $start]
        /// let minute = std::time::Duration::from_secs(60);
        /// let builder = builder.time_to_live(10 * minute).refresh_ahead(minute);
        /// ```
        pub fn refresh_ahead(mut self, span: Duration) -> Self {
            self.settings.expiry.refresh_ahead = Some(span);
            self
        }

        /// Replaces the system's clock, for tests.
        ///
        /// ```
        #[doc = $start]
        /// let clock = furrballs::ManualClock::new();
        /// let builder = builder.clock(clock.clone());
        /// clock.advance(std::time::Duration::from_secs(60));
        /// ```
        pub fn clock(mut self, clock: $crate::ManualClock) -> Self {
            self.settings.expiry.clock = $crate::core::clock::Clock::Manual(clock);
            self
        }
    };
}
pub(crate) use expiry_setters;

/// The settings of a [`Cache`] that is yet to be built.
#[derive(Clone)]
#[must_use]
pub struct Builder {
    pub(crate) settings: Settings,
    pub(crate) listener: Option<Arc<Listener<Copies>>>,
}

impl Builder {
    pub(crate) fn new(capacity: usize) -> Self {
        Self { settings: Settings::new(capacity), listener: None }
    }

    /// The most that [`Cache::resize`] may grow to. The default is the first capacity.
    ///
    /// Up to 26 GiB it costs address space, and a few KiB of memory. Above that it also costs room at
    /// every capacity, because an entry's address has 32 bits: entries are padded to a multiple of
    /// 16 bytes up to 53 GiB, 32 up to 100 GiB, 64 up to 200 GiB, 128 up to 400 GiB, and so on.
    ///
    /// ```
    /// # use furrballs::Cache;
    /// let cache = Cache::builder(64 << 20).max_capacity(1 << 30).build()?;
    /// cache.resize(1 << 30)?;
    /// assert!(cache.resize(2 << 30).is_err());
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    pub fn max_capacity(mut self, bytes: usize) -> Self {
        self.settings.max_capacity = Some(bytes);
        self
    }

    /// The eviction policy.
    ///
    /// ```
    /// # use furrballs::{Cache, Policy};
    /// let cache = Cache::builder(1 << 20).policy(Policy::Lru).build()?;
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    #[doc(alias = "eviction_policy")]
    pub fn policy(mut self, policy: Policy) -> Self {
        self.settings.policy = policy;
        self
    }

    /// The nodes to use, instead of those that the machine allows.
    ///
    /// ```
    /// # use furrballs::{Cache, Topology};
    /// let cache = Cache::builder(8 << 20).topology(Topology::simulated(4)).build()?;
    /// assert_eq!(cache.node_stats().len(), 4);
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    pub fn topology(mut self, topology: Topology) -> Self {
        self.settings.topology = Some(topology);
        self
    }

    /// Where new keys go when there are several nodes.
    ///
    /// ```
    /// # use furrballs::{Cache, Placement};
    /// let cache = Cache::builder(8 << 20).placement(Placement::RoundRobin).build()?;
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    pub fn placement(mut self, placement: Placement) -> Self {
        self.settings.placement = placement;
        self
    }

    /// Whether entries move to the node that reads them. On by default.
    ///
    /// ```
    /// # use furrballs::Cache;
    /// // Entries stay on the node that wrote them.
    /// let cache = Cache::builder(8 << 20).gravity(false).build()?;
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    pub fn gravity(mut self, on: bool) -> Self {
        self.settings.gravity = on;
        self
    }

    /// Whether filters keep look-ups out of nodes that lack the key. Off by default, since asking a
    /// filter loads a remote cache line just as asking the index does.
    ///
    /// ```
    /// # use furrballs::Cache;
    /// let cache = Cache::builder(8 << 20).filters(true).build()?;
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    pub fn filters(mut self, on: bool) -> Self {
        self.settings.filters = on;
        self
    }

    /// Whether writes are announced to other nodes, which can then read them directly. By default they
    /// are with more than four nodes. With fewer, looking on each costs less than the announcements.
    ///
    /// ```
    /// # use furrballs::Cache;
    /// let cache = Cache::builder(8 << 20).annex(true).build()?;
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    pub fn annex(mut self, on: bool) -> Self {
        self.settings.annex = Some(on);
        self
    }

    expiry_setters!("let builder = furrballs::Cache::builder(1 << 20);");

    /// Computes each entry's time to live as it is written, unless the write names one. This takes the
    /// place of [`time_to_live`](Self::time_to_live). `Duration::MAX` is for ever.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let pages = furrballs::Cache::builder(1 << 20)
    ///     .time_to_live_with(|_, page| Duration::from_secs(if page.is_empty() { 5 } else { 300 }))
    ///     .build()?;
    /// pages.insert("/missing", "")?;
    /// assert!(pages.time_left("/missing") <= Some(Duration::from_secs(5)));
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    #[doc(alias = "expire_after")]
    pub fn time_to_live_with(
        mut self,
        lifetime: impl Fn(&[u8], &[u8]) -> Duration + Send + Sync + 'static,
    ) -> Self {
        self.settings.expiry.is_ttl_computed = true;
        self.settings.lifetime = Some(Arc::new(lifetime));
        self
    }

    /// Calls `listener` with the key, value and cause of each entry that leaves the cache, once.
    ///
    /// It runs outside every lock, on the thread whose call removed the entry, and may use the cache.
    /// A read never runs it. What it is shown stays within the capacity, so writers wait for a slow one.
    /// It is never called from within itself: what its own calls remove follows when it has returned.
    /// If it panics, that is logged and the call goes on. Dropping the cache does not call it.
    ///
    /// ```
    /// # use furrballs::{Cache, Cause};
    /// let (sender, causes) = std::sync::mpsc::channel();
    /// let cache = Cache::builder(1 << 20).removal_listener(move |_, _, cause| _ = sender.send(cause)).build()?;
    /// cache.insert("user:1", "Ada")?;
    /// cache.remove("user:1");
    /// assert_eq!(causes.try_recv(), Ok(Cause::Removed));
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    #[doc(alias = "eviction_listener")]
    pub fn removal_listener(
        self,
        listener: impl Fn(&[u8], &[u8], Cause) + Send + Sync + 'static,
    ) -> Self {
        Self { listener: Some(Arc::new(Listener::new(listener))), ..self }
    }

    /// Fixes the hash function, so that a single-threaded run can be repeated. By default it is
    /// random, so that no fixed set of keys collides in every cache. The hash is not cryptographic:
    /// someone who knows the seed, or can watch the cache's timing or order, can find keys that collide.
    /// Those are slow, but never get each other's values.
    ///
    /// ```
    /// # use furrballs::Cache;
    /// let cache = Cache::builder(1 << 20).seed(7).build()?;
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    pub fn seed(mut self, seed: u64) -> Self {
        self.settings.seed = Some(seed);
        self
    }

    /// Builds the cache. It takes address space now, and memory as it fills.
    ///
    /// ```
    /// # use furrballs::Cache;
    /// assert!(Cache::builder(1 << 20).build().is_ok());
    /// assert!(matches!(Cache::builder(1000).build(), Err(furrballs::Error::Capacity { .. })));
    /// ```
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
        (f.debug_struct("Builder")
            .field("capacity", &self.settings.capacity)
            .field("policy", &self.settings.policy))
        .finish_non_exhaustive()
    }
}
