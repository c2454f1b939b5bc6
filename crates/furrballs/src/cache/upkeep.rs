//! The cache as a whole: its size, its pending work and its counts.

use topology::Topology;

use crate::{Cache, Error, NodeStats, Stats};

impl Cache {
    /// The number of entries, including expired ones that have not been dropped yet.
    ///
    /// ```
    /// # use furrballs::Cache;
    /// # let cache = Cache::new(1 << 20)?;
    /// cache.insert("user:1", "Ada")?;
    /// assert_eq!(cache.len(), 1);
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    #[doc(alias = "entry_count")]
    pub fn len(&self) -> usize {
        self.store.len()
    }

    /// Whether [`len`](Self::len) is zero.
    ///
    /// ```
    /// # use furrballs::Cache;
    /// assert!(Cache::new(1 << 20)?.is_empty());
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The bound on resident memory, in bytes.
    ///
    /// ```
    /// # use furrballs::Cache;
    /// assert_eq!(Cache::new(1 << 20)?.capacity(), 1 << 20);
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    pub fn capacity(&self) -> usize {
        self.store.capacity()
    }

    /// Changes the capacity while the cache is in use. Shrinking evicts what no longer fits, and has
    /// returned the memory to the system when it returns.
    ///
    /// ```
    /// # use furrballs::Cache;
    /// let cache = Cache::builder(64 << 20).max_capacity(1 << 30).build()?;
    /// cache.resize(256 << 20)?;
    /// cache.resize(16 << 20)?;
    /// assert!(cache.stats().resident_bytes <= 16 << 20);
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Capacity`] above the builder's [`max_capacity`](crate::Builder::max_capacity), or below what
    /// the cache's fixed structures need. [`Error::Memory`] if closures or the listener hold values that
    /// take over half of the new capacity. The cache is then unchanged.
    #[doc(alias = "set_capacity")]
    pub fn resize(&self, capacity: usize) -> Result<(), Error> {
        self.store.resize(capacity)
    }

    /// Does a bounded slice of pending work, and says whether more may remain: dropping expired
    /// entries, compacting, and returning free memory to the system. Once it says no, no expired entry
    /// is left.
    ///
    /// Writes do this as they go. Call it from a timer only if a service can fall idle and its
    /// memory or its removal listener should not wait.
    ///
    /// ```
    /// # use furrballs::{Cache, ManualClock};
    /// # use std::time::Duration;
    /// let clock = ManualClock::new();
    /// let cache = Cache::builder(1 << 20).clock(clock.clone()).build()?;
    /// cache.insert_with_ttl("token", "secret", Duration::from_secs(60))?;
    /// clock.advance(Duration::from_secs(61));
    /// while cache.maintain() {}
    /// assert!(cache.is_empty());
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    #[doc(alias = "run_pending_tasks")]
    pub fn maintain(&self) -> bool {
        self.store.maintain()
    }

    /// Counts for the whole cache.
    ///
    /// ```
    /// # use furrballs::Cache;
    /// # let cache = Cache::new(1 << 20)?;
    /// cache.get("absent");
    /// assert_eq!((cache.stats().hits, cache.stats().misses), (0, 1));
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    pub fn stats(&self) -> Stats {
        self.store.stats()
    }

    /// Counts for each node that holds data.
    ///
    /// ```
    /// # use furrballs::{Cache, Topology};
    /// let cache = Cache::builder(8 << 20).topology(Topology::simulated(2)).build()?;
    /// assert_eq!(cache.node_stats().len(), 2);
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    pub fn node_stats(&self) -> Vec<NodeStats> {
        self.store.node_stats()
    }

    /// The machine as the cache sees it.
    ///
    /// ```
    /// # use furrballs::Cache;
    /// # let cache = Cache::new(1 << 20)?;
    /// println!("{:?}", cache.topology());
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    pub fn topology(&self) -> &Topology {
        self.store.topology()
    }

    /// Checks the cache's accounts against its contents, for tests. No other call may be in progress.
    ///
    /// # Panics
    ///
    /// If anything disagrees.
    #[cfg(feature = "audit")]
    #[doc(hidden)]
    pub fn audit(&self) {
        self.store.audit();
    }

    /// The bytes of pages that the calling thread has walked so far, in any cache.
    #[cfg(feature = "audit")]
    #[doc(hidden)]
    pub fn work_done() -> usize {
        crate::bytes::ByteStore::work_done()
    }
}
