//! Keys and values of Rust types, over the mirror of bytes.

use std::marker::PhantomData;
use std::time::Duration;

use super::{Bytes, Error, Mirror, Primary, Subscription, Versioned};
use crate::typed::take_or_decode;
use crate::{AsKey, Cache, Codec, Value};

/// A [`Mirror`] whose keys and values are decoded by the [`Codec`]s `K` and `V`, which must agree
/// with whoever writes the primary. Clones share one mirror.
///
/// Each call behaves as its namesake on [`Mirror`], and gives [`Error::Codec`] if a key or value
/// cannot be encoded or decoded. Prefixes and the order of listings are those of the encoded keys.
///
/// ```
/// use furrballs::Cache;
/// use furrballs::mirror::{Embedded, TypedMirror};
///
/// let store = Embedded::new();
/// let ages = TypedMirror::<String, u32>::new(store.clone(), &Cache::new(1 << 20)?);
/// store.put("user:ada", 36_u32.to_ne_bytes());
/// assert_eq!(ages.get("user:ada")?, Some(36));
/// assert_eq!(ages.entries("user:")?, [("user:ada".to_owned(), 36)]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct TypedMirror<K, V> {
    mirror: Mirror,
    codecs: PhantomData<fn() -> (K, V)>,
}

/// A key's entry in a listing.
type Entry<K, V> = (<K as Codec>::Owned, <V as Codec>::Owned);

#[inline(always)]
fn encode_key<C: Codec>(key: impl AsKey<C>) -> Result<impl AsRef<[u8]>, Error> {
    key.encode_key().map_err(Error::codec)
}

/// For keys that are kept across an `await`, since a codec's own bytes need not be `Send`.
fn copy_key<C: Codec>(key: impl AsKey<C>) -> Result<Value, Error> {
    Ok(encode_key(key)?.as_ref().into())
}

#[inline(always)]
fn decode<C: Codec>(bytes: &[u8]) -> Result<C::Owned, Error> {
    C::decode(bytes).map_err(Error::codec)
}

fn decode_value<C: Codec>(value: Value) -> Result<C::Owned, Error> {
    take_or_decode::<C>(value).map_err(Error::codec)
}

fn decode_found<C: Codec>(value: Option<Value>) -> Result<Option<C::Owned>, Error> {
    value.map(decode_value::<C>).transpose()
}

fn decode_versioned<C: Codec>(
    found: Option<Versioned<Value>>,
) -> Result<Option<Versioned<C::Owned>>, Error> {
    found.map(|found| found.try_map(decode_value::<C>)).transpose()
}

fn decode_keys<K: Codec>(keys: Vec<Bytes>) -> Result<Vec<K::Owned>, Error> {
    keys.iter().map(|key| decode::<K>(key)).collect()
}

fn decode_entries<K: Codec, V: Codec>(
    entries: Vec<(Bytes, Value)>,
) -> Result<Vec<Entry<K, V>>, Error> {
    entries
        .into_iter()
        .map(|(key, value)| Ok((decode::<K>(&key)?, decode_value::<V>(value)?)))
        .collect()
}

impl<K: Codec, V: Codec> TypedMirror<K, V> {
    /// A mirror of `primary` with its values in `cache`. For other settings, build a [`Mirror`] and
    /// convert it.
    ///
    /// ```
    /// # use furrballs::{Cache, TypedMirror};
    /// let store = furrballs::mirror::Embedded::new();
    /// let names = TypedMirror::<String, String>::new(store.clone(), &Cache::new(64 << 20)?);
    /// store.put("user:1", "Ada");
    /// assert!(names.exists("user:1")?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn new(primary: impl Primary, cache: &Cache) -> Self {
        Mirror::new(primary, cache).into()
    }

    /// The same handle as bytes, for all that needs no type: `refresh`, `stats`, `age` and so on.
    ///
    /// ```
    /// # use furrballs::{Cache, TypedMirror};
    /// # let store = furrballs::mirror::Embedded::new();
    /// # let names = TypedMirror::<String, String>::new(store.clone(), &Cache::new(1 << 20)?);
    /// store.put("user:1", "Ada");
    /// names.untyped().refresh()?;
    /// assert_eq!(names.untyped().stats().rows, 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn untyped(&self) -> &Mirror {
        &self.mirror
    }

    /// A handle whose reads may miss writes that finished less than `window` before them.
    ///
    /// ```
    /// # use furrballs::{Cache, TypedMirror};
    /// # use std::time::Duration;
    /// # let store = furrballs::mirror::Embedded::new();
    /// # let names = TypedMirror::<String, String>::new(store.clone(), &Cache::new(1 << 20)?);
    /// let recent = names.within(Duration::from_millis(100));
    /// assert_eq!(recent.get("user:1")?, None);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[must_use]
    pub fn within(&self, window: Duration) -> Self {
        self.mirror.within(window).into()
    }

    /// A handle that serves data up to `max_age` old while the primary is unavailable.
    ///
    /// ```
    /// # use furrballs::{Cache, TypedMirror};
    /// # use std::time::Duration;
    /// # let store = furrballs::mirror::Embedded::new();
    /// # let names = TypedMirror::<String, String>::new(store.clone(), &Cache::new(1 << 20)?);
    /// let hardy = names.stale_if_unavailable(Duration::from_secs(3600));
    /// assert_eq!(hardy.get("user:1")?, None);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[must_use]
    pub fn stale_if_unavailable(&self, max_age: Duration) -> Self {
        self.mirror.stale_if_unavailable(max_age).into()
    }

    /// The value of `key`, unless it is absent, deleted or expired.
    ///
    /// ```
    /// # use furrballs::{Cache, TypedMirror};
    /// # let store = furrballs::mirror::Embedded::new();
    /// # let names = TypedMirror::<String, String>::new(store.clone(), &Cache::new(1 << 20)?);
    /// store.put("user:1", "Ada");
    /// assert_eq!(names.get("user:1")?, Some("Ada".to_owned()));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn get(&self, key: impl AsKey<K>) -> Result<Option<V::Owned>, Error> {
        if V::FROM_VALUE.is_some() {
            return decode_found::<V>(self.mirror.get(encode_key(key)?)?);
        }
        self.mirror.get_with(encode_key(key)?, V::decode)?.transpose().map_err(Error::codec)
    }

    /// Lends the value of `key` to `read`. Strings and bytes are not copied.
    ///
    /// ```
    /// # use furrballs::{Cache, TypedMirror};
    /// # let store = furrballs::mirror::Embedded::new();
    /// # let names = TypedMirror::<String, String>::new(store.clone(), &Cache::new(1 << 20)?);
    /// store.put("user:1", "Ada");
    /// assert_eq!(names.get_with("user:1", str::len)?, Some(3));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn get_with<R>(
        &self,
        key: impl AsKey<K>,
        read: impl FnOnce(&V::Borrowed) -> R,
    ) -> Result<Option<R>, Error> {
        let viewed = self.mirror.get_with(encode_key(key)?, |bytes| V::view(bytes, read))?;
        viewed.transpose().map_err(Error::codec)
    }

    /// [`get`](Self::get) for async tasks.
    ///
    /// ```
    /// # use furrballs::{Cache, TypedMirror};
    /// # pollster::block_on(async {
    /// # let store = furrballs::mirror::Embedded::new();
    /// # let names = TypedMirror::<String, String>::new(store.clone(), &Cache::new(1 << 20)?);
    /// store.put("user:1", "Ada");
    /// assert_eq!(names.get_async("user:1").await?, Some("Ada".to_owned()));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// # }).unwrap();
    /// ```
    pub async fn get_async(&self, key: impl AsKey<K>) -> Result<Option<V::Owned>, Error> {
        let key = copy_key(key)?;
        decode_found::<V>(self.mirror.get_async(key).await?)
    }

    /// The values of `keys`, in order. They show each atomic batch wholly or not at all.
    ///
    /// ```
    /// # use furrballs::{Cache, TypedMirror};
    /// # let store = furrballs::mirror::Embedded::new();
    /// # let names = TypedMirror::<String, String>::new(store.clone(), &Cache::new(1 << 20)?);
    /// store.put("user:1", "Ada");
    /// assert_eq!(names.get_many(["user:1", "user:2"])?, [Some("Ada".to_owned()), None]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn get_many(
        &self,
        keys: impl IntoIterator<Item = impl AsKey<K>>,
    ) -> Result<Vec<Option<V::Owned>>, Error> {
        let keys = keys.into_iter().map(encode_key).collect::<Result<Vec<_>, _>>()?;
        self.mirror.get_many(&keys)?.into_iter().map(decode_found::<V>).collect()
    }

    /// [`get_many`](Self::get_many) for async tasks.
    ///
    /// ```
    /// # use furrballs::{Cache, TypedMirror};
    /// # pollster::block_on(async {
    /// # let store = furrballs::mirror::Embedded::new();
    /// # let names = TypedMirror::<String, String>::new(store.clone(), &Cache::new(1 << 20)?);
    /// store.put("user:1", "Ada");
    /// assert_eq!(names.get_many_async(["user:1", "user:2"]).await?, [Some("Ada".to_owned()), None]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// # }).unwrap();
    /// ```
    pub async fn get_many_async(
        &self,
        keys: impl IntoIterator<Item = impl AsKey<K>>,
    ) -> Result<Vec<Option<V::Owned>>, Error> {
        let keys = keys.into_iter().map(copy_key).collect::<Result<Vec<_>, _>>()?;
        self.mirror.get_many_async(&keys).await?.into_iter().map(decode_found::<V>).collect()
    }

    /// Whether `key` has a value. It is not decoded.
    ///
    /// ```
    /// # use furrballs::{Cache, TypedMirror};
    /// # let store = furrballs::mirror::Embedded::new();
    /// # let names = TypedMirror::<String, String>::new(store.clone(), &Cache::new(1 << 20)?);
    /// store.put("user:1", "Ada");
    /// assert!(names.exists("user:1")?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn exists(&self, key: impl AsKey<K>) -> Result<bool, Error> {
        self.mirror.exists(encode_key(key)?)
    }

    /// [`exists`](Self::exists) for async tasks.
    ///
    /// ```
    /// # use furrballs::{Cache, TypedMirror};
    /// # pollster::block_on(async {
    /// # let store = furrballs::mirror::Embedded::new();
    /// # let names = TypedMirror::<String, String>::new(store.clone(), &Cache::new(1 << 20)?);
    /// store.put("user:1", "Ada");
    /// assert!(names.exists_async("user:1").await?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// # }).unwrap();
    /// ```
    pub async fn exists_async(&self, key: impl AsKey<K>) -> Result<bool, Error> {
        let key = copy_key(key)?;
        self.mirror.exists_async(key).await
    }

    /// The current value of `key` and its version, from the primary whatever the window.
    ///
    /// ```
    /// # use furrballs::{Cache, TypedMirror};
    /// # let store = furrballs::mirror::Embedded::new();
    /// # let names = TypedMirror::<String, String>::new(store.clone(), &Cache::new(1 << 20)?);
    /// let written = store.put("user:1", "Ada");
    /// assert_eq!(names.get_versioned("user:1")?.unwrap().timestamp, written);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn get_versioned(&self, key: impl AsKey<K>) -> Result<Option<Versioned<V::Owned>>, Error> {
        decode_versioned::<V>(self.mirror.get_versioned(encode_key(key)?)?)
    }

    /// [`get_versioned`](Self::get_versioned) for async tasks.
    ///
    /// ```
    /// # use furrballs::{Cache, TypedMirror};
    /// # pollster::block_on(async {
    /// # let store = furrballs::mirror::Embedded::new();
    /// # let names = TypedMirror::<String, String>::new(store.clone(), &Cache::new(1 << 20)?);
    /// let written = store.put("user:1", "Ada");
    /// assert_eq!(names.get_versioned_async("user:1").await?.unwrap().timestamp, written);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// # }).unwrap();
    /// ```
    pub async fn get_versioned_async(
        &self,
        key: impl AsKey<K>,
    ) -> Result<Option<Versioned<V::Owned>>, Error> {
        let key = copy_key(key)?;
        decode_versioned::<V>(self.mirror.get_versioned_async(key).await?)
    }

    /// The keys whose encoding begins with `prefix`, as of one state. `""` lists them all.
    ///
    /// ```
    /// # use furrballs::{Cache, TypedMirror};
    /// # let store = furrballs::mirror::Embedded::new();
    /// # let names = TypedMirror::<String, String>::new(store.clone(), &Cache::new(1 << 20)?);
    /// store.put("user:1", "Ada");
    /// assert_eq!(names.keys("user:")?, ["user:1"]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn keys(&self, prefix: impl AsRef<[u8]>) -> Result<Vec<K::Owned>, Error> {
        decode_keys::<K>(self.mirror.keys(prefix)?)
    }

    /// [`keys`](Self::keys) for async tasks.
    ///
    /// ```
    /// # use furrballs::{Cache, TypedMirror};
    /// # pollster::block_on(async {
    /// # let store = furrballs::mirror::Embedded::new();
    /// # let names = TypedMirror::<String, String>::new(store.clone(), &Cache::new(1 << 20)?);
    /// store.put("user:1", "Ada");
    /// assert_eq!(names.keys_async("user:").await?, ["user:1"]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// # }).unwrap();
    /// ```
    pub async fn keys_async(&self, prefix: impl AsRef<[u8]>) -> Result<Vec<K::Owned>, Error> {
        decode_keys::<K>(self.mirror.keys_async(prefix).await?)
    }

    /// As [`keys`](Self::keys), with the values.
    ///
    /// ```
    /// # use furrballs::{Cache, TypedMirror};
    /// # let store = furrballs::mirror::Embedded::new();
    /// # let names = TypedMirror::<String, String>::new(store.clone(), &Cache::new(1 << 20)?);
    /// store.put("user:1", "Ada");
    /// assert_eq!(names.entries("user:")?, [("user:1".to_owned(), "Ada".to_owned())]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn entries(&self, prefix: impl AsRef<[u8]>) -> Result<Vec<Entry<K, V>>, Error> {
        decode_entries::<K, V>(self.mirror.entries(prefix)?)
    }

    /// [`entries`](Self::entries) for async tasks.
    ///
    /// ```
    /// # use furrballs::{Cache, TypedMirror};
    /// # pollster::block_on(async {
    /// # let store = furrballs::mirror::Embedded::new();
    /// # let names = TypedMirror::<String, String>::new(store.clone(), &Cache::new(1 << 20)?);
    /// store.put("user:1", "Ada");
    /// assert_eq!(names.entries_async("user:").await?, [("user:1".to_owned(), "Ada".to_owned())]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// # }).unwrap();
    /// ```
    pub async fn entries_async(&self, prefix: impl AsRef<[u8]>) -> Result<Vec<Entry<K, V>>, Error> {
        decode_entries::<K, V>(self.mirror.entries_async(prefix).await?)
    }
}

impl<K: Codec + 'static, V: Codec + 'static> TypedMirror<K, V> {
    /// Reports the writes to keys whose encoding begins with `prefix`. An event that cannot be
    /// decoded is an error, and the next is [`Event::Lagged`](super::Event::Lagged).
    ///
    /// ```
    /// # use furrballs::{Cache, TypedMirror};
    /// # let store = furrballs::mirror::Embedded::new();
    /// # let names = TypedMirror::<String, String>::new(store.clone(), &Cache::new(1 << 20)?);
    /// let mut users = names.subscribe("user:")?;
    /// store.put("user:1", "Ada");
    /// assert!(matches!(users.recv()?, furrballs::mirror::Event::Changed(_)));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn subscribe(
        &self,
        prefix: impl AsRef<[u8]>,
    ) -> Result<Subscription<K::Owned, V::Owned>, Error> {
        self.mirror.subscribe(prefix).map(Self::decoded)
    }

    /// [`subscribe`](Self::subscribe) for async tasks.
    ///
    /// ```
    /// # use furrballs::{Cache, TypedMirror};
    /// # pollster::block_on(async {
    /// # let store = furrballs::mirror::Embedded::new();
    /// # let names = TypedMirror::<String, String>::new(store.clone(), &Cache::new(1 << 20)?);
    /// let mut users = names.subscribe_async("user:").await?;
    /// store.put("user:1", "Ada");
    /// assert!(matches!(users.recv_async().await?, furrballs::mirror::Event::Changed(_)));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// # }).unwrap();
    /// ```
    pub async fn subscribe_async(
        &self,
        prefix: impl AsRef<[u8]>,
    ) -> Result<Subscription<K::Owned, V::Owned>, Error> {
        self.mirror.subscribe_async(prefix).await.map(Self::decoded)
    }

    fn decoded(subscription: Subscription) -> Subscription<K::Owned, V::Owned> {
        subscription.decode(|key| decode::<K>(&key), |value| decode::<V>(&value))
    }
}

/// The handle keeps its window. Views of several types can share one mirror.
impl<K: Codec, V: Codec> From<Mirror> for TypedMirror<K, V> {
    fn from(mirror: Mirror) -> Self {
        Self { mirror, codecs: PhantomData }
    }
}

impl<K, V> Clone for TypedMirror<K, V> {
    fn clone(&self) -> Self {
        Self { mirror: self.mirror.clone(), codecs: PhantomData }
    }
}

impl<K, V> std::fmt::Debug for TypedMirror<K, V> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("TypedMirror").field(&self.mirror).finish()
    }
}
