//! Reading through: one load for all the callers that miss a key.

use std::convert::{Infallible, identity};
use std::pin::pin;
use std::sync::Arc;

use crate::core::load::{self, Private, Shared, Sharing, never_stale};
use crate::{Cache, Loaded, Value};

#[inline(always)]
fn copy(loaded: Loaded<impl AsRef<[u8]>>) -> Loaded<Value> {
    let Ok(copy) = loaded.try_map(|value| Ok::<_, Infallible>(value.as_ref().into()));
    copy
}

impl Cache {
    /// A key's value, which `load` makes and the cache stores if it is absent.
    ///
    /// - Callers of one key share one load. If it panics, each of those waiting runs its own.
    /// - An insert, a removal, a `retain` or a `clear` during the load wins: the loaded value is
    ///   not stored, and no later caller gets it.
    /// - A value that is too large to cache is returned all the same.
    /// - `load` may use the cache. If it asks for a key whose load is waiting for it, such as its
    ///   own, that inner call runs its own loader and stores nothing.
    /// - The cache cannot see such a cycle through another thread that `load` waits for. So for each
    ///   30 seconds that a load lasts, one waiting thread runs its loader too, and the first value
    ///   is stored and shared.
    ///
    /// ```
    /// let cache = furrballs::Cache::new(1 << 20)?;
    /// assert_eq!(cache.get_or_insert_with("page", || "rendered"), "rendered");
    /// assert_eq!(cache.get_or_insert_with("page", || "rendered again"), "rendered");
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    #[doc(alias("get_with", "get_with_by_ref", "or_insert_with"))]
    #[inline]
    pub fn get_or_insert_with<V: AsRef<[u8]>>(
        &self,
        key: impl AsRef<[u8]>,
        load: impl FnOnce() -> V,
    ) -> Value {
        let Ok(value) = self.try_get_or_insert_with(key, || Ok::<_, Infallible>(load()));
        value
    }

    /// As [`get_or_insert_with`](Self::get_or_insert_with), for a loader that can fail.
    ///
    /// ```
    /// # use furrballs::Cache;
    /// # let cache = Cache::new(1 << 20)?;
    /// assert!(cache.try_get_or_insert_with("absent.txt", || std::fs::read("absent.txt")).is_err());
    /// assert!(!cache.contains_key("absent.txt"));
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// The error of this call's own `load`. It is not cached. Waiters then run their own loaders,
    /// all at once; [`get_or_load`](Self::get_or_load) gives them the error instead.
    #[doc(alias("optionally_get_with", "or_optionally_insert_with"))]
    #[inline]
    pub fn try_get_or_insert_with<V: AsRef<[u8]>, E>(
        &self,
        key: impl AsRef<[u8]>,
        load: impl FnOnce() -> Result<V, E>,
    ) -> Result<Value, E> {
        self.load::<Private, E>(key.as_ref(), never_stale, || Ok(copy(Loaded::Insert(load()?))))
    }

    /// As [`get_or_insert_with`](Self::get_or_insert_with), for a loader that chooses what becomes of its
    /// value, and whose error goes to its waiters too. A source that fails is then asked only once.
    ///
    /// ```
    /// use furrballs::{Cache, Loaded};
    /// use std::{io, time::Duration};
    /// # fn fetch(_: &str) -> io::Result<(&'static str, u64)> { Ok(("body", 60)) }
    ///
    /// let cache = Cache::new(1 << 20)?;
    /// let page = cache.get_or_load("/home", || {
    ///     Ok::<_, io::Error>(match fetch("/home")? {
    ///         (body, 0) => Loaded::Uncached(body),
    ///         (body, max_age) => Loaded::InsertWithTtl(body, Duration::from_secs(max_age)),
    ///     })
    /// })?;
    /// assert_eq!(page, "body");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// The error of the load that this call ran or waited for. It is not cached. If a load fails with
    /// an error of another type, this call runs its own.
    #[doc(alias("try_get_with", "or_try_insert_with"))]
    #[inline]
    pub fn get_or_load<V: AsRef<[u8]>, E: Send + Sync + 'static>(
        &self,
        key: impl AsRef<[u8]>,
        load: impl FnOnce() -> Result<Loaded<V>, E>,
    ) -> Result<Value, Arc<E>> {
        self.reload_if(key, |_| false, load)
    }

    /// As [`get_or_load`](Self::get_or_load), but a present value for which `is_stale` holds is loaded
    /// again. Other callers go on getting that value meanwhile, and it stays if the load fails.
    ///
    /// ```
    /// use furrballs::{Cache, Loaded};
    ///
    /// let cache = Cache::new(1 << 20)?;
    /// cache.insert("token", "revoked")?;
    /// let sign_in = || Ok::<_, std::io::Error>(Loaded::Insert("fresh"));
    /// assert_eq!(cache.reload_if("token", |token| token == b"revoked", sign_in)?, "fresh");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`get_or_load`](Self::get_or_load).
    #[doc(alias = "or_insert_with_if")]
    #[inline]
    pub fn reload_if<V: AsRef<[u8]>, E: Send + Sync + 'static>(
        &self,
        key: impl AsRef<[u8]>,
        is_stale: impl Fn(&[u8]) -> bool,
        load: impl FnOnce() -> Result<Loaded<V>, E>,
    ) -> Result<Value, Arc<E>> {
        let load = || load().map(copy).map_err(Arc::new);
        self.load::<Shared, _>(key.as_ref(), |value| is_stale(value), load)
    }

    #[inline(always)]
    pub(crate) fn load<S: Sharing<E>, E>(
        &self,
        key: &[u8],
        is_stale: impl Fn(&Value) -> bool,
        load: impl FnOnce() -> Result<Loaded<Value>, E>,
    ) -> Result<Value, E> {
        match load::hit(&self.bind(key)) {
            Some(value) if !is_stale(&value) => Ok(value),
            _ => self.load_after_miss::<S, E>(key, is_stale, load),
        }
    }

    /// Out of line, and hashing the key again, to keep the code of a hit short.
    #[inline(never)]
    fn load_after_miss<S: Sharing<E>, E>(
        &self,
        key: &[u8],
        is_stale: impl Fn(&Value) -> bool,
        load: impl FnOnce() -> Result<Loaded<Value>, E>,
    ) -> Result<Value, E> {
        load::load::<_, S, E>(&self.bind(key), is_stale, load)
    }

    /// As [`get_or_insert_with`](Self::get_or_insert_with), for any async runtime. `load` is polled
    /// only if this call has to load. If the call is dropped meanwhile, a waiter takes over.
    ///
    /// Blocking and async callers share loads. A blocked thread could be the one that the load needs,
    /// so it takes over after a second, or at once if the load began on that thread. A task has no
    /// timer, so `load` must not wait for another task that asks for the same key.
    ///
    /// ```
    /// # use furrballs::Cache;
    /// # pollster::block_on(async {
    /// # let cache = Cache::new(1 << 20)?;
    /// assert_eq!(cache.get_or_insert_async("page", async { "rendered" }).await, "rendered");
    /// # Ok::<(), furrballs::Error>(())
    /// # }).unwrap();
    /// ```
    #[inline]
    pub fn get_or_insert_async<V: AsRef<[u8]>>(
        &self,
        key: impl AsRef<[u8]>,
        load: impl Future<Output = V>,
    ) -> impl Future<Output = Value> {
        let convert = |value| Ok::<_, Infallible>(copy(Loaded::Insert(value)));
        self.load_async::<Private, _, _, _>(key, never_stale, load, convert, |Ok(value)| value)
    }

    /// As [`get_or_insert_async`](Self::get_or_insert_async), for a loader that can fail.
    ///
    /// ```
    /// # use furrballs::Cache;
    /// # pollster::block_on(async {
    /// # let cache = Cache::new(1 << 20)?;
    /// # async fn query(_: &str) -> std::io::Result<&'static str> { Ok("Ada") }
    /// assert_eq!(cache.try_get_or_insert_async("user:1", query("user:1")).await?, "Ada");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// # }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// The error of this call's own `load`. It is not cached. Waiters then run their own loaders,
    /// all at once; [`get_or_load`](Self::get_or_load) gives them the error instead.
    #[inline]
    pub fn try_get_or_insert_async<V: AsRef<[u8]>, E>(
        &self,
        key: impl AsRef<[u8]>,
        load: impl Future<Output = Result<V, E>>,
    ) -> impl Future<Output = Result<Value, E>> {
        let convert = |loaded: Result<V, E>| Ok(copy(Loaded::Insert(loaded?)));
        self.load_async::<Private, _, _, _>(key, never_stale, load, convert, identity)
    }

    /// As [`get_or_load`](Self::get_or_load), for any async runtime.
    ///
    /// ```
    /// # use furrballs::{Cache, Loaded};
    /// # pollster::block_on(async {
    /// # let cache = Cache::new(1 << 20)?;
    /// # async fn query(_: &str) -> std::io::Result<&'static str> { Ok("Ada") }
    /// let load = async { query("user:1").await.map(Loaded::Insert) };
    /// assert_eq!(cache.get_or_load_async("user:1", load).await?, "Ada");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// # }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`get_or_load`](Self::get_or_load).
    #[inline]
    pub fn get_or_load_async<V: AsRef<[u8]>, E: Send + Sync + 'static>(
        &self,
        key: impl AsRef<[u8]>,
        load: impl Future<Output = Result<Loaded<V>, E>>,
    ) -> impl Future<Output = Result<Value, Arc<E>>> {
        self.reload_if_async(key, |_| false, load)
    }

    /// As [`reload_if`](Self::reload_if), for any async runtime.
    ///
    /// ```
    /// # use furrballs::{Cache, Loaded};
    /// # pollster::block_on(async {
    /// # let cache = Cache::new(1 << 20)?;
    /// # async fn sign_in() -> std::io::Result<&'static str> { Ok("fresh") }
    /// cache.insert("token", "revoked")?;
    /// let load = async { sign_in().await.map(Loaded::Insert) };
    /// assert_eq!(cache.reload_if_async("token", |token| token == b"revoked", load).await?, "fresh");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// # }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`get_or_load`](Self::get_or_load).
    #[inline]
    pub fn reload_if_async<V: AsRef<[u8]>, E: Send + Sync + 'static>(
        &self,
        key: impl AsRef<[u8]>,
        is_stale: impl Fn(&[u8]) -> bool,
        load: impl Future<Output = Result<Loaded<V>, E>>,
    ) -> impl Future<Output = Result<Value, Arc<E>>> {
        let convert = |loaded: Result<Loaded<V>, E>| loaded.map(copy).map_err(Arc::new);
        self.load_async::<Shared, _, _, _>(
            key,
            move |value| is_stale(value),
            load,
            convert,
            identity,
        )
    }

    /// `convert` and `deliver` spare callers from wrapping `load` or this in another future, each of
    /// which would hold another copy of `load`.
    #[inline]
    pub(crate) async fn load_async<S: Sharing<E>, E, T, R>(
        &self,
        key: impl AsRef<[u8]>,
        is_stale: impl Fn(&Value) -> bool,
        load: impl Future<Output = T>,
        convert: impl FnOnce(T) -> Result<Loaded<Value>, E>,
        deliver: impl FnOnce(Result<Value, E>) -> R,
    ) -> R {
        let key = self.bind(key.as_ref());
        if let Some(value) = load::hit(&key).filter(|value| !is_stale(value)) {
            return deliver(Ok(value));
        }
        deliver(load::load_async::<_, S, E, _>(&key, is_stale, pin!(load), convert).await)
    }
}
