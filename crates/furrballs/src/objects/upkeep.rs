//! The cache as a whole: its size, its pending work and its counts.

use crate::{ObjectCache, ObjectStats};

impl<K, V, S> ObjectCache<K, V, S> {
    /// The number of entries, including expired ones that have not been dropped yet.
    #[inline]
    pub fn len(&self) -> usize {
        self.store.len()
    }

    /// Whether [`len`](Self::len) is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The sum of the entries' weights. Without a weigher each weighs one.
    pub fn weight(&self) -> u64 {
        self.store.bound.weight()
    }

    /// The bound on [`weight`](Self::weight).
    pub fn capacity(&self) -> u64 {
        self.store.bound.capacity()
    }

    /// Changes the capacity while the cache is in use. Shrinking evicts what no longer fits.
    pub fn resize(&self, capacity: u64) {
        self.store.resize(capacity);
    }

    /// Drops a bounded number of expired entries, and says whether more may remain. Once it says no,
    /// none is left that had expired when the run of calls began.
    ///
    /// Writes do this as they go. Call it from a timer only if a service can fall idle and its values'
    /// drops or its removal listener should not wait.
    pub fn maintain(&self) -> bool {
        self.store.maintain()
    }

    /// Counts for the whole cache.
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
