//! The front for Rust values: making a cache, and reading and writing its keys.

mod builder;
mod hasher;
mod iter;
mod loading;
mod store;
mod updating;
mod upkeep;

use std::hash::{BuildHasher, Hash};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::time::Duration;

use cmap_hazard::KeyHash;
use equivalent::Equivalent;

pub use self::builder::ObjectBuilder;
pub use self::hasher::KeyHasher;
pub use self::iter::ObjectIter;
use self::store::{Cargo, Departures, Store};
use crate::core::expiry::Ttl;
use crate::core::load::WriteKind;

/// A concurrent cache of any Rust keys and values. Clones share one cache.
///
/// ```
/// use furrballs::ObjectCache;
/// use std::sync::Arc;
///
/// struct User { age: u32 }
///
/// let users = ObjectCache::<String, Arc<User>>::new(10_000);
/// users.insert("ada".to_owned(), Arc::new(User { age: 36 }));
/// assert_eq!(users.get("ada").unwrap().age, 36); // a clone
/// assert_eq!(users.get_with("ada", |user| user.age), Some(36)); // a loan
/// let grace = users.get_or_insert_with("grace", || Arc::new(User { age: 85 }));
/// assert!(Arc::ptr_eq(&users.remove("grace").unwrap(), &grace));
/// ```
///
/// # Promises
///
/// The crate's promises 1, 2, 5 and 6 hold, and a type's `Hash`, `Eq`, `Clone` and `Drop` count as
/// closures. In place of 3 and 4:
///
/// - **An exact bound.** Nothing is evicted before the bound is reached. No call returns with the bound
///   passed on its account; each writer can pass it by its own entry while it is writing.
/// - **Prompt drops.** A key and value that leave are dropped before the call that removed them returns,
///   under no lock. If a reader is borrowing them just then, they are dropped when that reader ends. A
///   panic in such a drop is logged and goes no further.
pub struct ObjectCache<K, V, S = KeyHasher> {
    store: Arc<Store<K, V>>,
    hasher: S,
}

// No user's code runs under a lock or in the middle of a change, so a panic leaves the cache whole.
impl<K: RefUnwindSafe, V: RefUnwindSafe, S: UnwindSafe> UnwindSafe for ObjectCache<K, V, S> {}
impl<K: RefUnwindSafe, V: RefUnwindSafe, S: RefUnwindSafe> RefUnwindSafe for ObjectCache<K, V, S> {}

impl<K, V> ObjectCache<K, V> {
    /// A cache of at most `capacity` entries. `u64::MAX` is no bound.
    ///
    /// ```
    /// # use furrballs::ObjectCache;
    /// let ages = ObjectCache::new(1);
    /// ages.insert("ada", 36);
    /// ages.insert("grace", 85);
    /// assert_eq!(ages.len(), 1);
    /// ```
    pub fn new(capacity: u64) -> Self {
        Self::builder(capacity).build()
    }

    /// The settings for a cache of `capacity` entries, or of that much
    /// [weight](ObjectBuilder::weigher). `u64::MAX` is no bound.
    ///
    /// ```
    /// # use furrballs::ObjectCache;
    /// # use std::time::Duration;
    /// let pages = ObjectCache::<u64, String>::builder(64 << 20)
    ///     .weigher(|_, page| page.len() as u64)
    ///     .time_to_idle(Duration::from_secs(60))
    ///     .build();
    /// assert_eq!(pages.capacity(), 64 << 20);
    /// ```
    pub fn builder(capacity: u64) -> ObjectBuilder<K, V> {
        ObjectBuilder::new(capacity)
    }
}

impl<K: Hash + Eq, V, S: BuildHasher> ObjectCache<K, V, S> {
    /// A key with its hash. The product mixes the output of a weak hasher, such as the identity.
    #[inline(always)]
    fn hashed<'k, Q: Hash + ?Sized>(&self, key: &'k Q) -> (KeyHash, &'k Q) {
        let mixed = self.hasher.hash_one(key).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (KeyHash((mixed >> 32) as u32), key)
    }

    /// Stores a value, replacing any older one and its deadline.
    ///
    /// An entry that weighs more than the capacity is evicted at once. The older value is then removed,
    /// so that it is not served in place of the new one.
    ///
    /// ```
    /// # use furrballs::ObjectCache;
    /// # let ages = ObjectCache::<String, u32>::new(100);
    /// ages.insert("ada".to_owned(), 36);
    /// ages.insert("ada".to_owned(), 37);
    /// assert_eq!(ages.get("ada"), Some(37));
    /// ```
    #[inline]
    pub fn insert(&self, key: K, value: V) {
        self.write(
            self.hashed(&key).0,
            &mut Cargo::new(key, value),
            None,
            WriteKind::Blind,
            |_| true,
        );
    }

    /// As [`insert`](Self::insert), for an entry that expires after `ttl`. `Duration::MAX` is never.
    ///
    /// ```
    /// # use furrballs::ObjectCache;
    /// # use std::time::Duration;
    /// # let ages = ObjectCache::<String, u32>::new(100);
    /// ages.insert_with_ttl("ada".to_owned(), 36, Duration::from_secs(60));
    /// assert!(ages.time_left("ada") <= Some(Duration::from_secs(60)));
    /// ```
    #[inline]
    pub fn insert_with_ttl(&self, key: K, value: V, ttl: Duration) {
        self.write(
            self.hashed(&key).0,
            &mut Cargo::new(key, value),
            Some(ttl),
            WriteKind::Blind,
            |_| true,
        );
    }

    /// `may_write` is told whether the key is present.
    #[inline(always)]
    fn write(
        &self,
        hash: KeyHash,
        cargo: &mut Cargo<K, V>,
        ttl: Option<Duration>,
        kind: WriteKind,
        may_write: impl Fn(bool) -> bool,
    ) -> bool {
        let store = &*self.store;
        let terms = store.prepare(hash, cargo.entry(), ttl.map(Ttl::For).as_ref(), kind);
        store.put(cargo, &terms, |live: Option<&_>| may_write(live.is_some()))
    }

    /// A clone of a key's value. The key may be in any borrowed or [`Equivalent`] form.
    ///
    /// ```
    /// # use furrballs::ObjectCache;
    /// # let ages = ObjectCache::<String, u32>::new(100);
    /// ages.insert("ada".to_owned(), 36);
    /// assert_eq!((ages.get("ada"), ages.get("grace")), (Some(36), None));
    /// ```
    #[inline]
    pub fn get<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> Option<V>
    where
        V: Clone,
    {
        self.get_with(key, V::clone)
    }

    /// Lends a key's value to `read`, which holds up no other call however long it takes.
    ///
    /// ```
    /// # use furrballs::ObjectCache;
    /// let files = ObjectCache::new(100);
    /// files.insert("logo", vec![0_u8; 5000]);
    /// assert_eq!(files.get_with(&"logo", |file| file.len()), Some(5000));
    /// ```
    #[inline]
    pub fn get_with<Q: Hash + Equivalent<K> + ?Sized, R>(
        &self,
        key: &Q,
        read: impl FnOnce(&V) -> R,
    ) -> Option<R> {
        self.store.read(self.hashed(key), true, |pin| read(&pin.entry().1))
    }

    /// Calls `read` with the position and value of each key that is present, in order. It is several
    /// times faster than single reads of a large cache, because the keys' memory loads overlap.
    ///
    /// ```
    /// let ages = furrballs::ObjectCache::<String, u32>::new(100);
    /// ages.insert("ada".to_owned(), 36);
    /// let mut found = [None; 2];
    /// ages.get_many(["grace", "ada"], |position, &age| found[position] = Some(age));
    /// assert_eq!(found, [None, Some(36)]);
    /// ```
    #[inline]
    pub fn get_many<'k, Q: Hash + Equivalent<K> + ?Sized + 'k>(
        &self,
        keys: impl IntoIterator<Item = &'k Q>,
        read: impl FnMut(usize, &V),
    ) {
        self.store.read_many(keys.into_iter().map(|key| self.hashed(key)), read);
    }

    /// As [`get`](Self::get), but this is not an access: it changes no score, deadline or statistic.
    ///
    /// ```
    /// # use furrballs::ObjectCache;
    /// # let ages = ObjectCache::<String, u32>::new(100);
    /// ages.insert("ada".to_owned(), 36);
    /// assert_eq!(ages.peek("ada"), Some(36));
    /// assert_eq!(ages.stats().hits, 0);
    /// ```
    #[inline]
    pub fn peek<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> Option<V>
    where
        V: Clone,
    {
        self.store.read(self.hashed(key), false, |pin| pin.entry().1.clone())
    }

    /// Whether a key is present. This is not an access.
    ///
    /// ```
    /// # use furrballs::ObjectCache;
    /// # let ages = ObjectCache::<String, u32>::new(100);
    /// ages.insert("ada".to_owned(), 36);
    /// assert!(ages.contains_key("ada") && !ages.contains_key("grace"));
    /// ```
    #[inline]
    pub fn contains_key<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> bool {
        self.store.read(self.hashed(key), false, |_| ()).is_some()
    }

    /// How long a key has left, if it is present: `Duration::MAX` if it never expires. This is not an
    /// access.
    ///
    /// ```
    /// # use furrballs::ObjectCache;
    /// # use std::time::Duration;
    /// # let ages = ObjectCache::<String, u32>::new(100);
    /// ages.insert("ada".to_owned(), 36);
    /// assert_eq!((ages.time_left("ada"), ages.time_left("grace")), (Some(Duration::MAX), None));
    /// ```
    pub fn time_left<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> Option<Duration> {
        let expiration =
            self.store.read(self.hashed(key), false, |pin| self.store.expiration(pin))??;
        Some(expiration.expires_at.since(self.store.core.expiry.clock.now()))
    }

    /// Removes a key and gives its value: the value itself, or a clone if a reader is borrowing it or
    /// there is a listener to show it to.
    ///
    /// ```
    /// # use furrballs::ObjectCache;
    /// # let ages = ObjectCache::<String, u32>::new(100);
    /// ages.insert("ada".to_owned(), 36);
    /// assert_eq!(ages.remove("ada"), Some(36));
    /// assert_eq!(ages.remove("ada"), None);
    /// ```
    #[inline]
    pub fn remove<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> Option<V>
    where
        V: Clone,
    {
        let mut departures = Departures::new(&self.store);
        let was_live = self.store.remove(
            self.hashed(key),
            WriteKind::Conditional,
            |_: Option<&_>| true,
            &mut departures,
        )?;
        was_live.then(|| departures.into_value())?
    }

    /// Removes a key, and says whether it was present. The value need not be `Clone`.
    ///
    /// ```
    /// # use furrballs::ObjectCache;
    /// let locks = ObjectCache::new(100);
    /// locks.insert(7, std::sync::Mutex::new(()));
    /// assert!(locks.invalidate(&7));
    /// ```
    #[inline]
    pub fn invalidate<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> bool {
        let departures = &mut Departures::new(&self.store);
        self.store.remove(self.hashed(key), WriteKind::Removal, |_: Option<&_>| true, departures)
            == Some(true)
    }
}

impl<K, V, S: Clone> Clone for ObjectCache<K, V, S> {
    fn clone(&self) -> Self {
        Self { store: self.store.clone(), hasher: self.hasher.clone() }
    }
}

impl<K, V, S> std::fmt::Debug for ObjectCache<K, V, S> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        (f.debug_struct("ObjectCache")
            .field("capacity", &self.capacity())
            .field("len", &self.len()))
        .finish_non_exhaustive()
    }
}
