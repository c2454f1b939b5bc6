//! Changes that depend on what a key holds.

use std::time::Duration;

use super::{
    AsKey, Codec, TypedCache, copy_key, decode, decode_value, encode, encode_key, encode_owned,
};
use crate::{Error, Update, Value};

impl<K: Codec, V: Codec> TypedCache<K, V> {
    /// Stores a value unless the key is present, and says whether it did.
    ///
    /// ```
    /// # use furrballs::TypedCache;
    /// # let ages = TypedCache::<String, u32>::new(1 << 20)?;
    /// assert!(ages.insert_if_absent("ada", &36)?);
    /// assert!(!ages.insert_if_absent("ada", &37)?);
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    #[doc(alias = "or_insert")]
    pub fn insert_if_absent(&self, key: impl AsKey<K>, value: &V::Borrowed) -> Result<bool, Error> {
        self.cache.insert_if_absent(encode_key(key)?, encode::<V>(value)?)
    }

    /// Gives an entry `ttl` to live from now, and says whether the key was present.
    ///
    /// ```
    /// # use furrballs::TypedCache;
    /// # use std::time::Duration;
    /// # let ages = TypedCache::<String, u32>::new(1 << 20)?;
    /// ages.insert("ada", &36)?;
    /// assert!(ages.set_ttl("ada", Duration::from_secs(60))?);
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    pub fn set_ttl(&self, key: impl AsKey<K>, ttl: Duration) -> Result<bool, Error> {
        self.cache.set_ttl(encode_key(key)?, ttl)
    }

    /// Reads a key and then writes, removes or keeps it, as one atomic step. `decide` may run more
    /// than once. A codec's failure leaves the key as it is.
    ///
    /// ```
    /// # use furrballs::{TypedCache, Update};
    /// # let ages = TypedCache::<String, u32>::new(1 << 20)?;
    /// ages.insert("ada", &36)?;
    /// assert_eq!(ages.compute("ada", |age| Update::Insert(age.unwrap_or(0) + 1))?, Some(37));
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    #[doc(alias("entry", "and_compute_with", "and_upsert_with"))]
    pub fn compute(
        &self,
        key: impl AsKey<K>,
        mut decide: impl FnMut(Option<V::Owned>) -> Update<V::Owned>,
    ) -> Result<Option<V::Owned>, Error> {
        let left = self.cache.try_compute(encode_key(key)?.as_ref(), |current| {
            decide(current.map(decode::<V>).transpose()?).try_map(encode_owned::<V>)
        })?;
        left.map(decode_value::<V>).transpose()
    }

    /// As [`compute`](Self::compute), for any async runtime.
    ///
    /// ```
    /// # use furrballs::{TypedCache, Update};
    /// # pollster::block_on(async {
    /// # let ages = TypedCache::<String, u32>::new(1 << 20)?;
    /// # async fn years_passed() -> u32 { 1 }
    /// ages.insert("ada", &36)?;
    /// let older = |age: Option<u32>| async move { Update::Insert(age.unwrap_or(0) + years_passed().await) };
    /// assert_eq!(ages.compute_async("ada", older).await?, Some(37));
    /// # Ok::<(), furrballs::Error>(())
    /// # }).unwrap();
    /// ```
    pub async fn compute_async<F: Future<Output = Update<V::Owned>>>(
        &self,
        key: impl AsKey<K>,
        mut decide: impl FnMut(Option<V::Owned>) -> F,
    ) -> Result<Option<V::Owned>, Error> {
        let decide = |current: Option<&Value>| {
            let deciding = current.map(|bytes| decode::<V>(bytes)).transpose().map(&mut decide);
            async { deciding?.await.try_map(encode_owned::<V>) }
        };
        let key = copy_key(key)?;
        self.cache.try_compute_async(&key, decide).await?.map(decode_value::<V>).transpose()
    }
}
