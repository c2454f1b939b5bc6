//! The cache as a whole: its size, its pending work and its counts.

use topology::Topology;

use crate::{Cache, Error, NodeStats, Stats};

impl Cache {
    /// The number of entries, including expired ones that have not been dropped yet.
    pub fn len(&self) -> usize {
        self.store.len()
    }

    /// Whether [`len`](Self::len) is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The bound on resident memory, in bytes.
    pub fn capacity(&self) -> usize {
        self.store.capacity()
    }

    /// Changes the capacity while the cache is in use. Shrinking evicts what no longer fits, and has
    /// returned the memory to the system when it returns.
    ///
    /// # Errors
    ///
    /// [`Error::Capacity`] above the builder's [`max_capacity`](crate::Builder::max_capacity), or below what
    /// the cache's fixed structures need. [`Error::Memory`] if closures or the listener hold values that
    /// take over half of the new capacity. The cache is then unchanged.
    pub fn resize(&self, capacity: usize) -> Result<(), Error> {
        self.store.resize(capacity)
    }

    /// Does a bounded slice of pending work, and says whether more may remain: dropping expired
    /// entries, compacting, and returning free memory to the system. Once it says no, no expired entry
    /// is left.
    ///
    /// Writes do this as they go. Call it from a timer only if a service can fall idle and its
    /// memory or its removal listener should not wait.
    pub fn maintain(&self) -> bool {
        self.store.maintain()
    }

    /// Counts for the whole cache.
    pub fn stats(&self) -> Stats {
        self.store.stats()
    }

    /// Counts for each node that holds data.
    pub fn node_stats(&self) -> Vec<NodeStats> {
        self.store.node_stats()
    }

    /// The machine as the cache sees it.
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
