//! Calls that go through every entry.

use cmap_hazard::Walk;

use super::ObjectCache;
use super::store::Store;

/// Clones of a cache's keys and values: see [`ObjectCache::iter`].
pub struct ObjectIter<'a, K, V> {
    store: &'a Store<K, V>,
    walk: Walk<'a, K, V>,
}

impl<K, V> std::fmt::Debug for ObjectIter<'_, K, V> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ObjectIter").finish_non_exhaustive()
    }
}

impl<K: Clone, V: Clone> Iterator for ObjectIter<'_, K, V> {
    type Item = (K, V);

    #[inline]
    fn next(&mut self) -> Option<(K, V)> {
        self.walk.find(|pin| self.store.expiration(pin).is_some()).map(|pin| pin.entry().clone())
    }
}

impl<'a, K: Clone, V: Clone, S> IntoIterator for &'a ObjectCache<K, V, S> {
    type Item = (K, V);
    type IntoIter = ObjectIter<'a, K, V>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<K, V, S> ObjectCache<K, V, S> {
    /// Goes through clones of the entries in no particular order, holding no lock between items.
    ///
    /// A key that is present throughout is seen exactly once, and no key is seen twice. One that is
    /// added or removed meanwhile may or may not be seen. Being seen is not an access.
    ///
    /// ```
    /// # use furrballs::ObjectCache;
    /// # let ages = ObjectCache::<String, u32>::new(100);
    /// ages.insert("ada".to_owned(), 36);
    /// assert_eq!(Vec::from_iter(ages.iter()), [("ada".to_owned(), 36)]);
    /// ```
    pub fn iter(&self) -> ObjectIter<'_, K, V>
    where
        K: Clone,
        V: Clone,
    {
        ObjectIter { store: &self.store, walk: self.store.walk() }
    }

    /// As [`iter`](Self::iter), but lends each entry instead of cloning it.
    ///
    /// ```
    /// # use furrballs::ObjectCache;
    /// # let ages = ObjectCache::<String, u32>::new(100);
    /// ages.insert("ada".to_owned(), 36);
    /// let mut years = 0;
    /// ages.for_each(|_, age| years += age);
    /// assert_eq!(years, 36);
    /// ```
    pub fn for_each(&self, mut visit: impl FnMut(&K, &V)) {
        for pin in self.store.walk().filter(|pin| self.store.expiration(pin).is_some()) {
            let (key, value) = pin.entry();
            visit(key, value);
        }
    }

    /// Removes the entries for which `keep` returns false. It sees them as [`iter`](Self::iter) does; a
    /// value that is written after `keep` has judged its key stays. Loads that are in progress store
    /// nothing.
    ///
    /// ```
    /// # use furrballs::ObjectCache;
    /// # let ages = ObjectCache::<String, u32>::new(100);
    /// ages.insert("ada".to_owned(), 36);
    /// ages.insert("grace".to_owned(), 85);
    /// ages.retain(|_, &age| age > 50);
    /// assert!(!ages.contains_key("ada") && ages.contains_key("grace"));
    /// ```
    #[doc(alias = "invalidate_entries_if")]
    pub fn retain(&self, keep: impl FnMut(&K, &V) -> bool) {
        self.store.retain(keep);
    }

    /// Removes every entry that was present when the call began. Loads that are in progress store
    /// nothing. The table keeps its memory, as a `HashMap` does.
    ///
    /// ```
    /// # use furrballs::ObjectCache;
    /// # let ages = ObjectCache::<String, u32>::new(100);
    /// ages.insert("ada".to_owned(), 36);
    /// ages.clear();
    /// assert!(ages.is_empty());
    /// ```
    #[doc(alias = "invalidate_all")]
    pub fn clear(&self) {
        self.store.clear();
    }
}
