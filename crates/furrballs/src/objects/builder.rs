//! The public way to an object cache's settings.

use std::sync::Arc;
use std::time::Duration;

use super::store::{ObjectListener, Settings, Store};
use super::{KeyHasher, ObjectCache};
use crate::builder::expiry_setters;
use crate::core::expiry::ExpirySettings;
use crate::{Cause, Policy};

/// The settings of an [`ObjectCache`] that is yet to be built.
#[must_use]
pub struct ObjectBuilder<K, V, S = KeyHasher> {
    settings: Settings<K, V>,
    hasher: S,
}

impl<K, V> ObjectBuilder<K, V> {
    pub(super) fn new(capacity: u64) -> Self {
        let settings = Settings {
            capacity,
            initial_entries: 0,
            policy: Policy::default(),
            expiry: ExpirySettings::default(),
            weigher: None,
            lifetime: None,
            listener: None,
        };
        Self { settings, hasher: KeyHasher::default() }
    }

    /// Fixes the hash function, as [`Builder::seed`](crate::Builder::seed) does.
    ///
    /// ```
    /// # use furrballs::ObjectCache;
    /// let names = ObjectCache::<u64, String>::builder(100).seed(7).build();
    /// ```
    pub fn seed(self, seed: u64) -> Self {
        self.hasher(KeyHasher::with_seed(seed))
    }
}

impl<K, V, S> ObjectBuilder<K, V, S> {
    /// Makes the capacity a sum of weights instead of a count. `weigher` runs once for each write.
    ///
    /// An entry that weighs nothing is never evicted, though it can expire. One that weighs more than
    /// the capacity is evicted at once, and alone.
    ///
    /// ```
    /// use furrballs::ObjectCache;
    ///
    /// let files = ObjectCache::<&str, Vec<u8>>::builder(1000)
    ///     .weigher(|&name, file| if name == "index" { 0 } else { file.len() as u64 })
    ///     .build();
    /// files.insert("index", vec![0; 5000]);
    /// files.insert("logo", vec![0; 800]);
    /// files.insert("video", vec![0; 5000]);
    /// assert_eq!((files.len(), files.weight()), (2, 800));
    /// ```
    pub fn weigher(mut self, weigher: impl Fn(&K, &V) -> u64 + Send + Sync + 'static) -> Self {
        self.settings.weigher = Some(Box::new(weigher));
        self
    }

    /// Sizes the index for this many entries at once, which makes the first fill faster. By default it
    /// grows with the entries.
    ///
    /// ```
    /// # use furrballs::ObjectCache;
    /// let names = ObjectCache::<u64, String>::builder(10_000).initial_entries(10_000).build();
    /// ```
    #[doc(alias = "initial_capacity")]
    pub fn initial_entries(mut self, entries: usize) -> Self {
        self.settings.initial_entries = entries;
        self
    }

    /// The eviction policy.
    ///
    /// ```
    /// # use furrballs::{ObjectCache, Policy};
    /// let ages = ObjectCache::builder(2).policy(Policy::Lru).build();
    /// ages.insert("ada", 36);
    /// ages.insert("grace", 85);
    /// ages.get(&"ada");
    /// ages.insert("edsger", 72);
    /// assert!(!ages.contains_key(&"grace"));
    /// ```
    #[doc(alias = "eviction_policy")]
    pub fn policy(mut self, policy: Policy) -> Self {
        self.settings.policy = policy;
        self
    }

    expiry_setters!("let builder = furrballs::ObjectCache::<u64, String>::builder(100);");

    /// Computes each entry's time to live as it is written, unless the write names one. This takes the
    /// place of [`time_to_live`](Self::time_to_live). `Duration::MAX` is for ever.
    ///
    /// ```
    /// use furrballs::ObjectCache;
    /// use std::{net::IpAddr, time::Duration};
    ///
    /// let hosts = ObjectCache::<String, Option<IpAddr>>::builder(10_000)
    ///     .time_to_live_with(|_, address| Duration::from_secs(if address.is_some() { 300 } else { 5 }))
    ///     .build();
    /// hosts.insert("unknown.example".to_owned(), None);
    /// assert!(hosts.time_left("unknown.example") <= Some(Duration::from_secs(5)));
    /// ```
    #[doc(alias = "expire_after")]
    pub fn time_to_live_with(
        mut self,
        lifetime: impl Fn(&K, &V) -> Duration + Send + Sync + 'static,
    ) -> Self {
        self.settings.expiry.is_ttl_computed = true;
        self.settings.lifetime = Some(Box::new(lifetime));
        self
    }

    /// Calls `listener` with the key, value and cause of each entry that leaves the cache, once.
    ///
    /// It runs outside every lock, on the thread whose call removed the entry, and may use the cache.
    /// A read never runs it. It is never called from within itself: what its own calls remove follows
    /// when it has returned. If it panics, that is logged and the call goes on. Dropping the cache does
    /// not call it.
    ///
    /// ```
    /// # use furrballs::{Cause, ObjectCache};
    /// let (sender, removals) = std::sync::mpsc::channel();
    /// let ages = ObjectCache::<&str, u32>::builder(100)
    ///     .removal_listener(move |_, &age, cause| _ = sender.send((age, cause)))
    ///     .build();
    /// ages.insert("ada", 36);
    /// ages.insert("ada", 37);
    /// assert_eq!(removals.try_recv(), Ok((36, Cause::Replaced)));
    /// ```
    #[doc(alias = "eviction_listener")]
    pub fn removal_listener(
        mut self,
        listener: impl Fn(&K, &V, Cause) + Send + Sync + 'static,
    ) -> Self {
        self.settings.listener = Some(ObjectListener::new(listener));
        self
    }

    /// Replaces the hash function: with `std::hash::RandomState`, say, if keys are chosen by people who
    /// can watch the cache's timing. Keys that collide are slow, but never get each other's values.
    ///
    /// ```
    /// # use furrballs::ObjectCache;
    /// let ages = ObjectCache::<String, u32>::builder(100).hasher(std::hash::RandomState::new()).build();
    /// ```
    #[doc(alias = "build_with_hasher")]
    pub fn hasher<H>(self, hasher: H) -> ObjectBuilder<K, V, H> {
        ObjectBuilder { settings: self.settings, hasher }
    }

    /// Builds the cache. It takes memory as it fills.
    ///
    /// ```
    /// # use furrballs::ObjectCache;
    /// assert!(ObjectCache::<String, u32>::builder(100).build().is_empty());
    /// ```
    pub fn build(self) -> ObjectCache<K, V, S> {
        ObjectCache { store: Arc::new(Store::new(self.settings)), hasher: self.hasher }
    }
}

impl<K, V, S> std::fmt::Debug for ObjectBuilder<K, V, S> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        (f.debug_struct("ObjectBuilder")
            .field("capacity", &self.settings.capacity)
            .field("policy", &self.settings.policy))
        .finish_non_exhaustive()
    }
}
