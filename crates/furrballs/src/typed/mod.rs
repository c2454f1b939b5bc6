//! Keys and values of Rust types, over the cache of bytes.

mod builder;
mod codec;
mod composite;
mod iter;
mod loading;
#[cfg(feature = "serde")]
mod serialized;
mod updating;

use std::borrow::Borrow;
use std::marker::PhantomData;
use std::time::Duration;

use smallvec::SmallVec;

pub use self::builder::TypedBuilder;
pub(crate) use self::codec::take_or_decode;
pub use self::codec::{Codec, CodecError, Plain};
pub use self::composite::AsKey;
#[cfg(feature = "serde")]
pub use self::serialized::Serde;
use crate::core::expiry::Ttl;
use crate::{Cache, Error, Value};

/// A [`Cache`] whose keys and values are encoded by the [`Codec`]s `K` and `V`. Clones share one
/// cache.
///
/// Each call behaves as its namesake on [`Cache`], and gives [`Error::Codec`] if a key or value
/// cannot be encoded or decoded.
///
/// ```
/// use furrballs::TypedCache;
/// use std::time::Duration;
///
/// let ages = TypedCache::<String, u32>::new(1 << 20)?;
/// ages.insert("Ada", &36)?;
/// assert_eq!(ages.get("Ada")?, Some(36));
///
/// let names = TypedCache::<u64, String>::builder(1 << 20).time_to_live(Duration::from_secs(60)).build()?;
/// assert_eq!(names.get_or_insert_with(&1, || "Ada".to_owned())?, "Ada");
/// assert_eq!(names.get_with(&1, str::len)?, Some(3));
/// # Ok::<(), furrballs::Error>(())
/// ```
pub struct TypedCache<K, V> {
    cache: Cache,
    codecs: PhantomData<fn() -> (K, V)>,
}

#[inline(always)]
fn encode<C: Codec>(value: &C::Borrowed) -> Result<impl AsRef<[u8]>, Error> {
    C::encode(value).map_err(Error::Codec)
}

#[inline(always)]
fn encode_key<C: Codec>(key: impl AsKey<C>) -> Result<impl AsRef<[u8]>, Error> {
    key.encode_key().map_err(Error::Codec)
}

/// A copy for a future to hold, since a codec's own bytes need not be `Send`.
#[inline]
fn copy_key<C: Codec>(key: impl AsKey<C>) -> Result<Value, Error> {
    Ok(encode_key(key)?.as_ref().into())
}

#[inline(always)]
fn decode_value<C: Codec>(value: Value) -> Result<C::Owned, Error> {
    take_or_decode::<C>(value).map_err(Error::Codec)
}

#[inline]
fn encode_owned<C: Codec>(value: C::Owned) -> Result<Value, Error> {
    Ok(encode::<C>(value.borrow())?.as_ref().into())
}

#[inline(always)]
fn decode<C: Codec>(bytes: &[u8]) -> Result<C::Owned, Error> {
    C::decode(bytes).map_err(Error::Codec)
}

impl<K: Codec, V: Codec> TypedCache<K, V> {
    /// A cache of `capacity` bytes.
    ///
    /// ```
    /// # use furrballs::TypedCache;
    /// let names = TypedCache::<u64, String>::new(64 << 20)?;
    /// assert_eq!(names.get(&1)?, None);
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    pub fn new(capacity: usize) -> Result<Self, Error> {
        Cache::new(capacity).map(Self::from)
    }

    /// The settings for a cache of `capacity` bytes.
    ///
    /// ```
    /// # use furrballs::TypedCache;
    /// # use std::time::Duration;
    /// let names = TypedCache::<u64, String>::builder(64 << 20).time_to_live(Duration::from_secs(60)).build()?;
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    pub fn builder(capacity: usize) -> TypedBuilder<K, V> {
        Cache::builder(capacity).into()
    }

    /// The number of entries, including expired ones that have not been dropped yet.
    ///
    /// ```
    /// # use furrballs::TypedCache;
    /// # let ages = TypedCache::<String, u32>::new(1 << 20)?;
    /// ages.insert("ada", &36)?;
    /// assert_eq!(ages.len(), 1);
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    #[doc(alias = "entry_count")]
    pub fn len(&self) -> usize {
        self.cache.len()
    }

    /// Whether [`len`](Self::len) is zero.
    ///
    /// ```
    /// # use furrballs::TypedCache;
    /// assert!(TypedCache::<u64, String>::new(1 << 20)?.is_empty());
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    pub fn is_empty(&self) -> bool {
        self.cache.is_empty()
    }

    /// The same cache as bytes, for `stats`, `resize`, `maintain` and `on_node`.
    ///
    /// ```
    /// # use furrballs::TypedCache;
    /// # let ages = TypedCache::<String, u32>::new(1 << 20)?;
    /// ages.get("ada")?;
    /// assert_eq!(ages.untyped().stats().misses, 1);
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    pub fn untyped(&self) -> &Cache {
        &self.cache
    }

    /// A key's value.
    ///
    /// ```
    /// # use furrballs::TypedCache;
    /// # let ages = TypedCache::<String, u32>::new(1 << 20)?;
    /// ages.insert("ada", &36)?;
    /// assert_eq!((ages.get("ada")?, ages.get("grace")?), (Some(36), None));
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    #[inline(always)]
    pub fn get(&self, key: impl AsKey<K>) -> Result<Option<V::Owned>, Error> {
        if let Some(take_over) = V::FROM_VALUE {
            return Ok(self.cache.get(encode_key(key)?).map(take_over));
        }
        // A value that is small in memory is probably a number, and as small when encoded.
        let likely_len = size_of::<V::Owned>();
        self.cache.get_decoded(encode_key(key)?.as_ref(), likely_len, decode::<V>).transpose()
    }

    /// Lends a key's value to `read`. Strings and bytes are not copied.
    ///
    /// ```
    /// # use furrballs::TypedCache;
    /// let names = TypedCache::<u64, String>::new(1 << 20)?;
    /// names.insert(&1, "Ada")?;
    /// assert_eq!(names.get_with(&1, str::len)?, Some(3));
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    #[inline]
    pub fn get_with<R>(
        &self,
        key: impl AsKey<K>,
        read: impl FnOnce(&V::Borrowed) -> R,
    ) -> Result<Option<R>, Error> {
        let viewed = self.cache.get_with(encode_key(key)?, |bytes| V::view(bytes, read));
        viewed.transpose().map_err(Error::Codec)
    }

    /// Calls `read` with the position and value of each key that is present, in order. If a value cannot
    /// be decoded, the first such error is returned once all the others have been read.
    ///
    /// ```
    /// # use furrballs::TypedCache;
    /// # let ages = TypedCache::<String, u32>::new(1 << 20)?;
    /// ages.insert("ada", &36)?;
    /// let mut found = [None; 2];
    /// ages.get_many(["grace", "ada"], |position, &age| found[position] = Some(age))?;
    /// assert_eq!(found, [None, Some(36)]);
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    #[inline]
    pub fn get_many(
        &self,
        keys: impl IntoIterator<Item = impl AsKey<K>>,
        mut read: impl FnMut(usize, &V::Borrowed),
    ) -> Result<(), Error> {
        let keys: SmallVec<[_; 32]> = keys.into_iter().map(encode_key).collect::<Result<_, _>>()?;
        let mut failure = None;
        self.cache.get_many(&keys, |position, bytes| {
            if let Err(error) = V::view(bytes, |value| read(position, value)) {
                failure.get_or_insert(Error::Codec(error));
            }
        });
        failure.map_or(Ok(()), Err)
    }

    /// Whether a key is present.
    ///
    /// ```
    /// # use furrballs::TypedCache;
    /// # let ages = TypedCache::<String, u32>::new(1 << 20)?;
    /// ages.insert("ada", &36)?;
    /// assert!(ages.contains_key("ada")?);
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    pub fn contains_key(&self, key: impl AsKey<K>) -> Result<bool, Error> {
        Ok(self.cache.contains_key(encode_key(key)?))
    }

    /// How long a key has left, if it is present.
    ///
    /// ```
    /// # use furrballs::TypedCache;
    /// # use std::time::Duration;
    /// # let ages = TypedCache::<String, u32>::new(1 << 20)?;
    /// ages.insert("ada", &36)?;
    /// assert_eq!(ages.time_left("ada")?, Some(Duration::MAX));
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    pub fn time_left(&self, key: impl AsKey<K>) -> Result<Option<Duration>, Error> {
        Ok(self.cache.time_left(encode_key(key)?))
    }

    /// Stores a value. If it cannot be encoded, the older value is removed.
    ///
    /// ```
    /// # use furrballs::TypedCache;
    /// # let ages = TypedCache::<String, u32>::new(1 << 20)?;
    /// ages.insert("ada", &36)?;
    /// ages.insert("ada", &37)?;
    /// assert_eq!(ages.get("ada")?, Some(37));
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    #[inline]
    pub fn insert(&self, key: impl AsKey<K>, value: &V::Borrowed) -> Result<(), Error> {
        self.write(key, value, None)
    }

    /// As [`insert`](Self::insert), for an entry that expires after `ttl`.
    ///
    /// ```
    /// # use furrballs::TypedCache;
    /// # use std::time::Duration;
    /// # let ages = TypedCache::<String, u32>::new(1 << 20)?;
    /// ages.insert_with_ttl("ada", &36, Duration::from_secs(60))?;
    /// assert!(ages.time_left("ada")? <= Some(Duration::from_secs(60)));
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    #[inline]
    pub fn insert_with_ttl(
        &self,
        key: impl AsKey<K>,
        value: &V::Borrowed,
        ttl: Duration,
    ) -> Result<(), Error> {
        self.write(key, value, Some(&Ttl::For(ttl)))
    }

    /// Each pair of types gets its own copy of the write, which then knows any fixed lengths.
    fn write(
        &self,
        key: impl AsKey<K>,
        value: &V::Borrowed,
        ttl: Option<&Ttl>,
    ) -> Result<(), Error> {
        let key = encode_key(key)?;
        let value = encode::<V>(value).inspect_err(|_| _ = self.cache.remove(&key))?;
        self.cache.insert_inline(key.as_ref(), value.as_ref(), ttl)
    }

    /// Removes a key, and says whether it was present.
    ///
    /// ```
    /// # use furrballs::TypedCache;
    /// # let ages = TypedCache::<String, u32>::new(1 << 20)?;
    /// ages.insert("ada", &36)?;
    /// assert!(ages.remove("ada")?);
    /// # Ok::<(), furrballs::Error>(())
    /// ```
    #[doc(alias = "invalidate")]
    #[inline]
    pub fn remove(&self, key: impl AsKey<K>) -> Result<bool, Error> {
        Ok(self.cache.remove(encode_key(key)?))
    }
}

/// Types are not stored, so two views of one cache share their keys' bytes.
impl<K: Codec, V: Codec> From<Cache> for TypedCache<K, V> {
    fn from(cache: Cache) -> Self {
        Self { cache, codecs: PhantomData }
    }
}

impl<K, V> Clone for TypedCache<K, V> {
    fn clone(&self) -> Self {
        Self { cache: self.cache.clone(), codecs: PhantomData }
    }
}

impl<K, V> std::fmt::Debug for TypedCache<K, V> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("TypedCache").field(&self.cache).finish()
    }
}
