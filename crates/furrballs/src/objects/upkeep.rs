//! The cache as a whole: its size, its pending work and its counts.

use crate::{ObjectCache, ObjectStats};

impl<K, V, S> ObjectCache<K, V, S> {
    /// The number of entries, including expired ones that have not been dropped yet.
    ///
    /// ```
    /// # use furrballs::ObjectCache;
    /// # let ages = ObjectCache::<String, u32>::new(100);
    /// ages.insert("ada".to_owned(), 36);
    /// assert_eq!(ages.len(), 1);
    /// ```
    #[doc(alias = "entry_count")]
    #[inline]
    pub fn len(&self) -> usize {
        self.store.len()
    }

    /// Whether [`len`](Self::len) is zero.
    ///
    /// ```
    /// # use furrballs::ObjectCache;
    /// assert!(ObjectCache::<u64, String>::new(100).is_empty());
    /// ```
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The sum of the entries' weights. Without a weigher each weighs one.
    ///
    /// ```
    /// # use furrballs::ObjectCache;
    /// let names = ObjectCache::<u64, &str>::builder(100).weigher(|_, name| name.len() as u64).build();
    /// names.insert(1, "Ada");
    /// assert_eq!(names.weight(), 3);
    /// ```
    #[doc(alias = "weighted_size")]
    pub fn weight(&self) -> u64 {
        self.store.bound.weight()
    }

    /// The bound on [`weight`](Self::weight).
    ///
    /// ```
    /// # use furrballs::ObjectCache;
    /// assert_eq!(ObjectCache::<u64, String>::new(100).capacity(), 100);
    /// ```
    pub fn capacity(&self) -> u64 {
        self.store.bound.capacity()
    }

    /// Changes the capacity while the cache is in use. Shrinking evicts what no longer fits.
    ///
    /// ```
    /// # use furrballs::ObjectCache;
    /// let squares = ObjectCache::new(100);
    /// (0..100).for_each(|number| squares.insert(number, number * number));
    /// squares.resize(10);
    /// assert_eq!(squares.len(), 10);
    /// ```
    #[doc(alias = "set_capacity")]
    pub fn resize(&self, capacity: u64) {
        self.store.resize(capacity);
    }

    /// Drops a bounded number of expired entries, and says whether more may remain. Once it says no,
    /// none is left that had expired when the run of calls began.
    ///
    /// Writes do this as they go. Call it from a timer only if a service can fall idle and its values'
    /// drops or its removal listener should not wait.
    ///
    /// ```
    /// # use furrballs::{ManualClock, ObjectCache};
    /// # use std::time::Duration;
    /// let clock = ManualClock::new();
    /// let tokens = ObjectCache::builder(100).clock(clock.clone()).build();
    /// tokens.insert_with_ttl("ada", "secret", Duration::from_secs(60));
    /// clock.advance(Duration::from_secs(61));
    /// while tokens.maintain() {}
    /// assert!(tokens.is_empty());
    /// ```
    #[doc(alias = "run_pending_tasks")]
    pub fn maintain(&self) -> bool {
        self.store.maintain()
    }

    /// Counts for the whole cache.
    ///
    /// ```
    /// # use furrballs::ObjectCache;
    /// # let ages = ObjectCache::<String, u32>::new(100);
    /// ages.get("ada");
    /// assert_eq!((ages.stats().hits, ages.stats().misses), (0, 1));
    /// ```
    pub fn stats(&self) -> ObjectStats {
        self.store.stats()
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
}
