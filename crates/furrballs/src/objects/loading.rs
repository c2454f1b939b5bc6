//! Reading through: one load for all the callers that miss a key.

use std::convert::{Infallible, identity};
use std::hash::{BuildHasher, Hash};
use std::pin::pin;
use std::sync::Arc;

use cmap_hazard::Disposed;
use equivalent::Equivalent;

use super::ObjectCache;
use super::store::ObjectKey;
use crate::Loaded;
use crate::core::load::{self, Private, Shared, Sharing, never_stale};

/// Each call shares its loads as its namesake on [`Cache`](crate::Cache) does. The key is cloned only
/// if a value is loaded.
impl<K: Hash + Eq, V: Clone, S: BuildHasher> ObjectCache<K, V, S> {
    #[inline(always)]
    pub(super) fn bind<'a, Q: Hash + ?Sized>(&'a self, key: &'a Q) -> ObjectKey<'a, K, V, Q> {
        ObjectKey { store: &self.store, hash: self.hashed(key).0, key }
    }

    /// A key's value, which `load` makes and the cache stores if it is absent. Callers of one key share
    /// one load, and a write during the load wins.
    ///
    /// ```
    /// let lengths = furrballs::ObjectCache::<String, usize>::new(100);
    /// assert_eq!(lengths.get_or_insert_with("four", || 4), 4);
    /// assert_eq!(lengths.get_or_insert_with("four", || unreachable!()), 4);
    /// ```
    #[doc(alias("get_with", "get_with_by_ref", "or_insert_with"))]
    #[inline]
    pub fn get_or_insert_with<Q>(&self, key: &Q, load: impl FnOnce() -> V) -> V
    where
        Q: Hash + Equivalent<K> + ToOwned<Owned = K> + ?Sized,
    {
        let Ok(value) = self.try_get_or_insert_with(key, || Ok::<_, Infallible>(load()));
        value
    }

    /// As [`get_or_insert_with`](Self::get_or_insert_with), for a loader that can fail.
    ///
    /// ```
    /// # use furrballs::ObjectCache;
    /// # let ages = ObjectCache::<String, u32>::new(100);
    /// assert!(ages.try_get_or_insert_with("ada", || "unknown".parse()).is_err());
    /// assert_eq!(ages.try_get_or_insert_with("ada", || "36".parse()), Ok(36));
    /// ```
    ///
    /// # Errors
    ///
    /// The error of this call's own `load`. It is not cached. Waiters then run their own loaders,
    /// all at once; [`get_or_load`](Self::get_or_load) gives them the error instead.
    #[doc(alias("optionally_get_with", "or_optionally_insert_with"))]
    #[inline]
    pub fn try_get_or_insert_with<Q, E>(
        &self,
        key: &Q,
        load: impl FnOnce() -> Result<V, E>,
    ) -> Result<V, E>
    where
        Q: Hash + Equivalent<K> + ToOwned<Owned = K> + ?Sized,
    {
        self.load::<Private, Q, E>(key, never_stale, || load().map(Loaded::Insert))
    }

    /// As [`get_or_insert_with`](Self::get_or_insert_with), for a loader that chooses what becomes of its
    /// value, and whose error goes to its waiters too. A source that fails is then asked only once.
    ///
    /// ```
    /// use furrballs::{Loaded, ObjectCache};
    /// use std::{io, time::Duration};
    /// # fn sign_in(_: &str) -> io::Result<(String, Duration)> { Ok(("token".into(), Duration::MAX)) }
    ///
    /// let tokens = ObjectCache::<String, String>::new(100);
    /// let token = tokens.get_or_load("ada", || {
    ///     sign_in("ada").map(|(token, lifetime)| Loaded::InsertWithTtl(token, lifetime))
    /// })?;
    /// assert_eq!(token, "token");
    /// # Ok::<(), std::sync::Arc<io::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// The error of the load that this call ran or waited for. It is not cached. If a load fails with
    /// an error of another type, this call runs its own.
    #[doc(alias("try_get_with", "or_try_insert_with"))]
    #[inline]
    pub fn get_or_load<Q, E: Send + Sync + 'static>(
        &self,
        key: &Q,
        load: impl FnOnce() -> Result<Loaded<V>, E>,
    ) -> Result<V, Arc<E>>
    where
        Q: Hash + Equivalent<K> + ToOwned<Owned = K> + ?Sized,
    {
        self.reload_if(key, never_stale, load)
    }

    /// As [`get_or_load`](Self::get_or_load), but a present value for which `is_stale` holds is loaded
    /// again. Other callers go on getting that value meanwhile, and it stays if the load fails.
    ///
    /// ```
    /// # use furrballs::{Loaded, ObjectCache};
    /// # let ages = ObjectCache::<String, u32>::new(100);
    /// ages.insert("ada".to_owned(), 0);
    /// assert_eq!(ages.reload_if("ada", |&age| age == 0, || "36".parse().map(Loaded::Insert)), Ok(36));
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`get_or_load`](Self::get_or_load).
    #[doc(alias = "or_insert_with_if")]
    #[inline]
    pub fn reload_if<Q, E: Send + Sync + 'static>(
        &self,
        key: &Q,
        is_stale: impl Fn(&V) -> bool,
        load: impl FnOnce() -> Result<Loaded<V>, E>,
    ) -> Result<V, Arc<E>>
    where
        Q: Hash + Equivalent<K> + ToOwned<Owned = K> + ?Sized,
    {
        self.load::<Shared, Q, _>(key, is_stale, || load().map_err(Arc::new))
    }

    /// As [`get_or_insert_with`](Self::get_or_insert_with), for any async runtime. `load` is polled only
    /// if this call has to load. If the call is dropped meanwhile, a waiter takes over.
    ///
    /// ```
    /// # use furrballs::ObjectCache;
    /// # pollster::block_on(async {
    /// # let ages = ObjectCache::<String, u32>::new(100);
    /// assert_eq!(ages.get_or_insert_async("ada", async { 36 }).await, 36);
    /// # });
    /// ```
    #[inline]
    pub fn get_or_insert_async<Q>(
        &self,
        key: &Q,
        load: impl Future<Output = V>,
    ) -> impl Future<Output = V>
    where
        Q: Hash + Equivalent<K> + ToOwned<Owned = K> + ?Sized,
    {
        let convert = |value| Ok::<_, Infallible>(Loaded::Insert(value));
        self.load_async::<Private, Q, _, _, _>(key, never_stale, load, convert, |Ok(value)| value)
    }

    /// As [`try_get_or_insert_with`](Self::try_get_or_insert_with), for any async runtime.
    ///
    /// ```
    /// # use furrballs::ObjectCache;
    /// # pollster::block_on(async {
    /// # let ages = ObjectCache::<String, u32>::new(100);
    /// # async fn query(_: &str) -> std::io::Result<u32> { Ok(36) }
    /// assert_eq!(ages.try_get_or_insert_async("ada", query("ada")).await?, 36);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// # }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// The error of this call's own `load`.
    #[inline]
    pub fn try_get_or_insert_async<Q, E>(
        &self,
        key: &Q,
        load: impl Future<Output = Result<V, E>>,
    ) -> impl Future<Output = Result<V, E>>
    where
        Q: Hash + Equivalent<K> + ToOwned<Owned = K> + ?Sized,
    {
        let convert = |loaded: Result<V, E>| loaded.map(Loaded::Insert);
        self.load_async::<Private, Q, _, _, _>(key, never_stale, load, convert, identity)
    }

    /// As [`get_or_load`](Self::get_or_load), for any async runtime.
    ///
    /// ```
    /// # use furrballs::{Loaded, ObjectCache};
    /// # pollster::block_on(async {
    /// # let ages = ObjectCache::<String, u32>::new(100);
    /// # async fn query(_: &str) -> std::io::Result<u32> { Ok(36) }
    /// let load = async { query("ada").await.map(Loaded::Insert) };
    /// assert_eq!(ages.get_or_load_async("ada", load).await?, 36);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// # }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`get_or_load`](Self::get_or_load).
    #[inline]
    pub fn get_or_load_async<Q, E: Send + Sync + 'static>(
        &self,
        key: &Q,
        load: impl Future<Output = Result<Loaded<V>, E>>,
    ) -> impl Future<Output = Result<V, Arc<E>>>
    where
        Q: Hash + Equivalent<K> + ToOwned<Owned = K> + ?Sized,
    {
        self.reload_if_async(key, never_stale, load)
    }

    /// As [`reload_if`](Self::reload_if), for any async runtime.
    ///
    /// ```
    /// # use furrballs::{Loaded, ObjectCache};
    /// # pollster::block_on(async {
    /// # let ages = ObjectCache::<String, u32>::new(100);
    /// # async fn query(_: &str) -> std::io::Result<u32> { Ok(36) }
    /// ages.insert("ada".to_owned(), 0);
    /// let load = async { query("ada").await.map(Loaded::Insert) };
    /// assert_eq!(ages.reload_if_async("ada", |&age| age == 0, load).await?, 36);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// # }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`get_or_load`](Self::get_or_load).
    #[inline]
    pub fn reload_if_async<Q, E: Send + Sync + 'static>(
        &self,
        key: &Q,
        is_stale: impl Fn(&V) -> bool,
        load: impl Future<Output = Result<Loaded<V>, E>>,
    ) -> impl Future<Output = Result<V, Arc<E>>>
    where
        Q: Hash + Equivalent<K> + ToOwned<Owned = K> + ?Sized,
    {
        let convert = |loaded: Result<Loaded<V>, E>| loaded.map_err(Arc::new);
        self.load_async::<Shared, Q, _, _, _>(key, is_stale, load, convert, identity)
    }

    #[inline(always)]
    fn load<H: Sharing<E>, Q, E>(
        &self,
        key: &Q,
        is_stale: impl Fn(&V) -> bool,
        load: impl FnOnce() -> Result<Loaded<V>, E>,
    ) -> Result<V, E>
    where
        Q: Hash + Equivalent<K> + ToOwned<Owned = K> + ?Sized,
    {
        let key = self.bind(key);
        if let Some(value) = key.hit().filter(|value| !is_stale(value)) {
            return Ok(value);
        }
        let load = || load().map(wrap);
        out_of_line(|| load::load::<_, H, E>(&key, |value| is_stale(value), load))
            .map(Disposed::into_inner)
    }

    /// `convert` and `deliver` spare callers from wrapping `load` or this in another future, each of
    /// which would hold another copy of `load`.
    #[inline]
    async fn load_async<H: Sharing<E>, Q, E, T, R>(
        &self,
        key: &Q,
        is_stale: impl Fn(&V) -> bool,
        load: impl Future<Output = T>,
        convert: impl FnOnce(T) -> Result<Loaded<V>, E>,
        deliver: impl FnOnce(Result<V, E>) -> R,
    ) -> R
    where
        Q: Hash + Equivalent<K> + ToOwned<Owned = K> + ?Sized,
    {
        let key = self.bind(key);
        if let Some(value) = key.hit().filter(|value| !is_stale(value)) {
            return deliver(Ok(value));
        }
        let (load, convert) = (pin!(load), |output| convert(output).map(wrap));
        let loading =
            load::load_async::<_, H, E, _>(&key, move |value| is_stale(value), load, convert);
        deliver(loading.await.map(Disposed::into_inner))
    }
}

#[inline(always)]
fn wrap<V>(loaded: Loaded<V>) -> Loaded<Disposed<V>> {
    let Ok(wrapped) = loaded.try_map(|value| Ok::<_, Infallible>(Disposed::new(value)));
    wrapped
}

/// Keeps the code of a hit short.
#[inline(never)]
fn out_of_line<R>(work: impl FnOnce() -> R) -> R {
    work()
}
