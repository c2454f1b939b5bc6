//! Reading through. A loader's error type must hold a codec's failure too, as `io::Error` and
//! `Box<dyn Error>` can.

use std::sync::Arc;

use super::{AsKey, Codec, TypedCache, copy_key, decode_value, encode_key, encode_owned};
use crate::core::load::{Private, Shared, never_stale};
use crate::{Error, Loaded, Value};

/// A value that cannot be decoded is not loaded again, so that the caller gets the error.
fn is_stale_as<V: Codec>(is_stale: impl Fn(&V::Borrowed) -> bool) -> impl Fn(&Value) -> bool {
    move |bytes| V::view(bytes, &is_stale).unwrap_or(false)
}

fn encode_loaded<V: Codec, E: From<Error>>(
    loaded: Result<Loaded<V::Owned>, E>,
) -> Result<Loaded<Value>, Arc<E>> {
    Ok(loaded?.try_map(encode_owned::<V>).map_err(E::from)?)
}

fn decode_loaded<V: Codec, E: From<Error>>(
    value: Result<Value, Arc<E>>,
) -> Result<V::Owned, Arc<E>> {
    Ok(decode_value::<V>(value?).map_err(E::from)?)
}

impl<K: Codec, V: Codec> TypedCache<K, V> {
    /// A key's value, which `load` makes if it is absent.
    ///
    /// ```
    /// # use furrballs::TypedCache;
    /// # let ages = TypedCache::<String, u32>::new(1 << 20)?;
    /// assert_eq!(ages.get_or_insert_with("ada", || 36)?, 36);
    /// assert_eq!(ages.get_or_insert_with("ada", || unreachable!())?, 36);
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    #[doc(alias("get_with", "get_with_by_ref", "or_insert_with"))]
    #[inline]
    pub fn get_or_insert_with(
        &self,
        key: impl AsKey<K>,
        load: impl FnOnce() -> V::Owned,
    ) -> Result<V::Owned, Error> {
        self.try_get_or_insert_with(key, || Ok(load()))
    }

    /// As [`get_or_insert_with`](Self::get_or_insert_with), for a loader that can fail.
    ///
    /// ```
    /// let files = furrballs::TypedCache::<String, Vec<u8>>::new(1 << 20)?;
    /// let error = files.try_get_or_insert_with("absent", || std::fs::read("absent")).unwrap_err();
    /// assert_eq!(error.kind(), std::io::ErrorKind::NotFound);
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    #[doc(alias("optionally_get_with", "or_optionally_insert_with"))]
    #[inline]
    pub fn try_get_or_insert_with<E: From<Error>>(
        &self,
        key: impl AsKey<K>,
        load: impl FnOnce() -> Result<V::Owned, E>,
    ) -> Result<V::Owned, E> {
        let load = || Ok(Loaded::Insert(encode_owned::<V>(load()?)?));
        let value = self.cache.load::<Private, E>(encode_key(key)?.as_ref(), never_stale, load)?;
        Ok(decode_value::<V>(value)?)
    }

    /// As [`Cache::get_or_load`](crate::Cache::get_or_load): the loader chooses what becomes of its value,
    /// and shares its error.
    ///
    /// ```
    /// # use furrballs::{Loaded, TypedCache};
    /// # let ages = TypedCache::<String, u32>::new(1 << 20)?;
    /// # fn query(_: &str) -> std::io::Result<u32> { Ok(36) }
    /// assert_eq!(ages.get_or_load("ada", || query("ada").map(Loaded::Uncached))?, 36);
    /// assert!(ages.is_empty());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[doc(alias("try_get_with", "or_try_insert_with"))]
    pub fn get_or_load<E: From<Error> + Send + Sync + 'static>(
        &self,
        key: impl AsKey<K>,
        load: impl FnOnce() -> Result<Loaded<V::Owned>, E>,
    ) -> Result<V::Owned, Arc<E>> {
        self.load_shared(key, never_stale, load)
    }

    /// As [`get_or_load`](Self::get_or_load), but a present value for which `is_stale` holds is loaded again.
    ///
    /// ```
    /// # use furrballs::{Loaded, TypedCache};
    /// # let ages = TypedCache::<String, u32>::new(1 << 20)?;
    /// # fn query(_: &str) -> std::io::Result<u32> { Ok(36) }
    /// ages.insert("ada", &0)?;
    /// assert_eq!(ages.reload_if("ada", |&age| age == 0, || query("ada").map(Loaded::Insert))?, 36);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[doc(alias = "or_insert_with_if")]
    pub fn reload_if<E: From<Error> + Send + Sync + 'static>(
        &self,
        key: impl AsKey<K>,
        is_stale: impl Fn(&V::Borrowed) -> bool,
        load: impl FnOnce() -> Result<Loaded<V::Owned>, E>,
    ) -> Result<V::Owned, Arc<E>> {
        self.load_shared(key, is_stale_as::<V>(is_stale), load)
    }

    /// As [`get_or_insert_with`](Self::get_or_insert_with), for any async runtime.
    ///
    /// ```
    /// # use furrballs::TypedCache;
    /// # pollster::block_on(async {
    /// # let ages = TypedCache::<String, u32>::new(1 << 20)?;
    /// assert_eq!(ages.get_or_insert_async("ada", async { 36 }).await?, 36);
    /// # Ok::<(), furrballs::Error>(())
    /// # }).unwrap();
    /// ```
    pub async fn get_or_insert_async(
        &self,
        key: impl AsKey<K>,
        load: impl Future<Output = V::Owned>,
    ) -> Result<V::Owned, Error> {
        let key = copy_key(key)?;
        let convert = |value| encode_owned::<V>(value).map(Loaded::Insert);
        let deliver = |value: Result<_, _>| decode_value::<V>(value?);
        self.cache.load_async::<Private, _, _, _>(key, never_stale, load, convert, deliver).await
    }

    /// As [`get_or_insert_async`](Self::get_or_insert_async), for a loader that can fail.
    ///
    /// ```
    /// # use furrballs::TypedCache;
    /// # pollster::block_on(async {
    /// # let ages = TypedCache::<String, u32>::new(1 << 20)?;
    /// # async fn query(_: &str) -> std::io::Result<u32> { Ok(36) }
    /// assert_eq!(ages.try_get_or_insert_async("ada", query("ada")).await?, 36);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// # }).unwrap();
    /// ```
    pub async fn try_get_or_insert_async<E: From<Error>>(
        &self,
        key: impl AsKey<K>,
        load: impl Future<Output = Result<V::Owned, E>>,
    ) -> Result<V::Owned, E> {
        let key = copy_key(key)?;
        let convert =
            |loaded: Result<_, E>| Ok::<_, E>(Loaded::Insert(encode_owned::<V>(loaded?)?));
        let deliver = |value: Result<_, E>| Ok(decode_value::<V>(value?)?);
        self.cache.load_async::<Private, _, _, _>(key, never_stale, load, convert, deliver).await
    }

    /// As [`get_or_load`](Self::get_or_load), for any async runtime.
    ///
    /// ```
    /// # use furrballs::{Loaded, TypedCache};
    /// # pollster::block_on(async {
    /// # let ages = TypedCache::<String, u32>::new(1 << 20)?;
    /// # async fn query(_: &str) -> std::io::Result<u32> { Ok(36) }
    /// let load = async { query("ada").await.map(Loaded::Insert) };
    /// assert_eq!(ages.get_or_load_async("ada", load).await?, 36);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// # }).unwrap();
    /// ```
    pub fn get_or_load_async<E: From<Error> + Send + Sync + 'static>(
        &self,
        key: impl AsKey<K>,
        load: impl Future<Output = Result<Loaded<V::Owned>, E>>,
    ) -> impl Future<Output = Result<V::Owned, Arc<E>>> {
        self.load_shared_async(key, never_stale, load)
    }

    /// As [`reload_if`](Self::reload_if), for any async runtime.
    ///
    /// ```
    /// # use furrballs::{Loaded, TypedCache};
    /// # pollster::block_on(async {
    /// # let ages = TypedCache::<String, u32>::new(1 << 20)?;
    /// # async fn query(_: &str) -> std::io::Result<u32> { Ok(36) }
    /// ages.insert("ada", &0)?;
    /// let load = async { query("ada").await.map(Loaded::Insert) };
    /// assert_eq!(ages.reload_if_async("ada", |&age| age == 0, load).await?, 36);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// # }).unwrap();
    /// ```
    pub fn reload_if_async<E: From<Error> + Send + Sync + 'static>(
        &self,
        key: impl AsKey<K>,
        is_stale: impl Fn(&V::Borrowed) -> bool,
        load: impl Future<Output = Result<Loaded<V::Owned>, E>>,
    ) -> impl Future<Output = Result<V::Owned, Arc<E>>> {
        self.load_shared_async(key, is_stale_as::<V>(is_stale), load)
    }

    fn load_shared<E: From<Error> + Send + Sync + 'static>(
        &self,
        key: impl AsKey<K>,
        is_stale: impl Fn(&Value) -> bool,
        load: impl FnOnce() -> Result<Loaded<V::Owned>, E>,
    ) -> Result<V::Owned, Arc<E>> {
        let (key, load) = (encode_key(key).map_err(E::from)?, || encode_loaded::<V, E>(load()));
        decode_loaded::<V, E>(self.cache.load::<Shared, _>(key.as_ref(), is_stale, load))
    }

    async fn load_shared_async<E: From<Error> + Send + Sync + 'static>(
        &self,
        key: impl AsKey<K>,
        is_stale: impl Fn(&Value) -> bool,
        load: impl Future<Output = Result<Loaded<V::Owned>, E>>,
    ) -> Result<V::Owned, Arc<E>> {
        let key = copy_key(key).map_err(E::from)?;
        let (convert, deliver) = (encode_loaded::<V, E>, decode_loaded::<V, E>);
        self.cache.load_async::<Shared, _, _, _>(key, is_stale, load, convert, deliver).await
    }
}
