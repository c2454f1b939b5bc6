//! Calls that go through every entry.

use crate::bytes::Scan;
use crate::{Cache, Value};

/// A cache's keys and values: see [`Cache::iter`].
pub struct Iter<'a> {
    cache: &'a Cache,
    scan: Scan<'a>,
}

impl std::fmt::Debug for Iter<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Iter").field("cache", self.cache).finish_non_exhaustive()
    }
}

impl Iterator for Iter<'_> {
    type Item = (Value, Value);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.scan.next_copy()
    }
}

impl<'a> IntoIterator for &'a Cache {
    type Item = (Value, Value);
    type IntoIter = Iter<'a>;

    fn into_iter(self) -> Iter<'a> {
        self.iter()
    }
}

impl Cache {
    /// Goes through the entries in no particular order, holding no lock between items.
    ///
    /// A key that is present throughout is seen exactly once, and no key is seen twice. One that is
    /// added or removed meanwhile may or may not be seen. Being seen is not an access.
    ///
    /// ```
    /// # use furrballs::Cache;
    /// # let cache = Cache::new(1 << 20)?;
    /// cache.insert("user:1", "Ada")?;
    /// for (key, value) in cache.iter() {
    ///     assert!(key == "user:1" && value == "Ada");
    /// }
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    pub fn iter(&self) -> Iter<'_> {
        Iter { cache: self, scan: Scan::new(self.reader()) }
    }

    /// Removes the entries for which `keep` returns false. It sees them as [`iter`](Self::iter)
    /// does; a value that is written after `keep` has judged its key stays, even if its bytes are equal.
    /// Loads that are in progress store nothing.
    ///
    /// ```
    /// # use furrballs::Cache;
    /// # let cache = Cache::new(1 << 20)?;
    /// cache.insert("user:1", "Ada")?;
    /// cache.insert("session:1", "open")?;
    /// cache.retain(|key, _value| !key.starts_with(b"session:"));
    /// assert_eq!(cache.len(), 1);
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    #[doc(alias = "invalidate_entries_if")]
    pub fn retain(&self, keep: impl FnMut(&[u8], &[u8]) -> bool) {
        Scan::new(self.reader()).retain(keep);
    }

    /// Removes every entry that was present when the call began, and returns the memory to the system.
    /// Loads that are in progress store nothing.
    ///
    /// ```
    /// # use furrballs::Cache;
    /// # let cache = Cache::new(1 << 20)?;
    /// cache.insert("user:1", "Ada")?;
    /// cache.clear();
    /// assert!(cache.is_empty());
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    #[doc(alias = "invalidate_all")]
    pub fn clear(&self) {
        Scan::new(self.reader()).clear();
    }
}
