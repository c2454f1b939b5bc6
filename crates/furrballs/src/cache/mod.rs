//! The front for bytes: making a cache, and reading and writing its keys.

mod internal;
mod iter;
mod loading;
#[cfg(test)]
mod tests;
mod updating;
mod upkeep;

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::time::Duration;

use topology::NodeId;

pub use self::iter::Iter;
use crate::bytes::{ByteKey, ByteStore, Key, Namespace, Node, Reader};
use crate::core::expiry::Ttl;
use crate::{Builder, Error, Value};

/// A concurrent cache of byte keys and values. Clones share one cache.
#[derive(Clone)]
pub struct Cache {
    pub(crate) store: Arc<ByteStore>,
    /// `None` means wherever the calling thread runs.
    home: Option<Arc<Node>>,
}

// No user's code runs under a lock or in the middle of a change, so a panic leaves the cache whole.
impl UnwindSafe for Cache {}
impl RefUnwindSafe for Cache {}

impl Cache {
    /// A cache that keeps at most `capacity` bytes resident, on every node that it is allowed.
    ///
    /// ```
    /// # use furrballs::Cache;
    /// let cache = Cache::new(256 << 20)?;
    /// assert_eq!(cache.capacity(), 256 << 20);
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`Builder::build`].
    pub fn new(capacity: usize) -> Result<Self, Error> {
        Self::builder(capacity).build()
    }

    /// The settings for a cache of `capacity` bytes.
    ///
    /// ```
    /// # use furrballs::Cache;
    /// # use std::time::Duration;
    /// let cache = Cache::builder(256 << 20).time_to_live(Duration::from_secs(60)).build()?;
    /// cache.insert("token", "secret")?;
    /// assert!(cache.time_left("token") <= Some(Duration::from_secs(60)));
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    pub fn builder(capacity: usize) -> Builder {
        Builder::new(capacity)
    }

    pub(crate) fn from_builder(builder: Builder) -> Result<Self, Error> {
        let store = Arc::new(ByteStore::new(&builder.settings, builder.listener)?);
        Ok(Self { home: store.only_home(), store })
    }

    /// A handle to the same cache whose home is `node`, whichever thread uses it. If that node has
    /// no memory for the cache, the nearest that has stands in.
    ///
    /// ```
    /// # use furrballs::Cache;
    /// # let cache = Cache::new(1 << 20)?;
    /// let first = cache.on_node(cache.node_stats()[0].node)?;
    /// first.insert("user:1", "Ada")?;
    /// assert_eq!(cache.get("user:1").unwrap(), "Ada");
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::NoSuchNode`].
    pub fn on_node(&self, node: impl Into<NodeId>) -> Result<Self, Error> {
        let node = node.into();
        let home = self.store.home_of(node).ok_or(Error::NoSuchNode(node))?;
        Ok(Self { home: Some(home), ..self.clone() })
    }

    #[inline(always)]
    pub(crate) fn reader(&self) -> Reader<'_> {
        self.store.reader(self.home.as_deref())
    }

    #[inline(always)]
    pub(crate) fn key<'a>(&self, bytes: &'a [u8]) -> Key<'a> {
        self.store.key(bytes, Namespace::USER)
    }

    /// A user's key, and the node to read it from.
    #[inline(always)]
    fn bind<'a>(&'a self, bytes: &'a [u8]) -> ByteKey<'a> {
        self.bind_in(Namespace::USER, bytes)
    }

    #[inline(always)]
    fn bind_in<'a>(&'a self, namespace: Namespace, bytes: &'a [u8]) -> ByteKey<'a> {
        let key = self.store.key(bytes, namespace);
        let reader = self.store.reader_of(self.home.as_deref(), &key);
        ByteKey { reader, key, follows_thread: self.home.is_none() }
    }

    /// Stores a value, replacing any older one and its deadline.
    ///
    /// ```
    /// # use furrballs::Cache;
    /// # let cache = Cache::new(1 << 20)?;
    /// cache.insert("user:1", "Ada")?;
    /// assert!(cache.insert("user:1", vec![0; 1 << 20]).is_err());
    /// assert_eq!(cache.get("user:1"), None);
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::KeyTooLong`] above 64 KiB; [`Error::EntryTooLarge`] if key and value pass a quarter
    /// of the capacity or 1 GiB; [`Error::Memory`] if the system refuses memory. The older
    /// value is then removed, so that it is not served in place of the new one.
    #[inline]
    pub fn insert(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<(), Error> {
        self.insert_in(Namespace::USER, key.as_ref(), value.as_ref(), None)
    }

    /// As [`insert`](Self::insert), for an entry that expires after `ttl`. `Duration::MAX` is never.
    ///
    /// ```
    /// # use furrballs::Cache;
    /// # use std::time::Duration;
    /// # let cache = Cache::new(1 << 20)?;
    /// cache.insert_with_ttl("token", "secret", Duration::from_secs(60))?;
    /// assert!(cache.time_left("token") <= Some(Duration::from_secs(60)));
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    #[inline]
    pub fn insert_with_ttl(
        &self,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        ttl: Duration,
    ) -> Result<(), Error> {
        self.insert_in(Namespace::USER, key.as_ref(), value.as_ref(), Some(&Ttl::For(ttl)))
    }

    /// A key's value: shared from 4 KiB, and otherwise a copy. It is a miss if the system refuses the memory
    /// for a copy.
    ///
    /// ```
    /// # use furrballs::Cache;
    /// # let cache = Cache::new(1 << 20)?;
    /// cache.insert("user:1", "Ada")?;
    /// let name = cache.get("user:1").unwrap();
    /// cache.clear();
    /// assert_eq!(name, "Ada");
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    #[inline]
    pub fn get(&self, key: impl AsRef<[u8]>) -> Option<Value> {
        self.store.get(self.home.as_deref(), self.key(key.as_ref()))
    }

    /// Calls `read` on a key's value, without an allocation. One over 1 KiB is not even copied.
    ///
    /// A value of 1 to 4 KiB is copied to the heap after all if those on loan outnumber a few for each
    /// CPU, or if the capacity is 256 KiB or less.
    ///
    /// ```
    /// # use furrballs::Cache;
    /// # let cache = Cache::new(1 << 20)?;
    /// cache.insert("user:1", "Ada")?;
    /// assert_eq!(cache.get_with("user:1", |name| name.len()), Some(3));
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    #[inline]
    pub fn get_with<R>(&self, key: impl AsRef<[u8]>, read: impl FnOnce(&[u8]) -> R) -> Option<R> {
        self.get_with_in(Namespace::USER, key.as_ref(), read)
    }

    /// Calls `read` with the position and value of each key that is present, in order. It is several
    /// times faster than single reads of a large cache, because the keys' memory loads overlap.
    ///
    /// ```
    /// # use furrballs::Cache;
    /// # let cache = Cache::new(1 << 20)?;
    /// cache.insert("user:2", "Grace")?;
    /// let mut lengths = [None; 2];
    /// cache.get_many(&["user:1", "user:2"], |position, name| lengths[position] = Some(name.len()));
    /// assert_eq!(lengths, [None, Some(5)]);
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    #[inline]
    pub fn get_many<K: AsRef<[u8]>>(&self, keys: &[K], read: impl FnMut(usize, &[u8])) {
        self.get_many_in(Namespace::USER, keys, read);
    }

    /// Whether a key is present. This is not an access: it changes no score, deadline or statistic.
    ///
    /// ```
    /// # use furrballs::Cache;
    /// # let cache = Cache::new(1 << 20)?;
    /// cache.insert("user:1", "Ada")?;
    /// assert!(cache.contains_key("user:1"));
    /// assert_eq!(cache.stats().hits, 0);
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    #[inline]
    pub fn contains_key(&self, key: impl AsRef<[u8]>) -> bool {
        self.reader().contains(self.key(key.as_ref()))
    }

    /// How long a key has left, if it is present: `Duration::MAX` if it never expires. This is not an
    /// access.
    ///
    /// ```
    /// # use furrballs::Cache;
    /// # use std::time::Duration;
    /// # let cache = Cache::new(1 << 20)?;
    /// cache.insert("logo", "for ever")?;
    /// assert_eq!(cache.time_left("logo"), Some(Duration::MAX));
    /// assert_eq!(cache.time_left("absent"), None);
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    pub fn time_left(&self, key: impl AsRef<[u8]>) -> Option<Duration> {
        self.reader().time_left(self.key(key.as_ref()))
    }

    /// Removes a key, and says whether it was present.
    ///
    /// ```
    /// # use furrballs::Cache;
    /// # let cache = Cache::new(1 << 20)?;
    /// cache.insert("user:1", "Ada")?;
    /// assert!(cache.remove("user:1"));
    /// assert!(!cache.remove("user:1"));
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    #[doc(alias = "invalidate")]
    #[inline]
    pub fn remove(&self, key: impl AsRef<[u8]>) -> bool {
        self.remove_in(Namespace::USER, key.as_ref())
    }
}

impl std::fmt::Debug for Cache {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        (f.debug_struct("Cache").field("capacity", &self.capacity()).field("len", &self.len()))
            .finish_non_exhaustive()
    }
}
