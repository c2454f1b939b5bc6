//! The calls behind those of `Cache`, `TypedCache` and the mirror. A mirror has its own namespace.

#[cfg(feature = "mirror")]
use crate::Value;
use crate::bytes::{ByteKey, Namespace};
use crate::core::expiry::Ttl;
use crate::{Cache, Error};

impl Cache {
    /// As [`get_with`](Self::get_with). If `likely_len` is a constant up to eight, a value of that length
    /// stays in a register.
    #[inline(always)]
    pub(crate) fn get_decoded<R>(
        &self,
        key: &[u8],
        likely_len: usize,
        decode: impl Fn(&[u8]) -> R,
    ) -> Option<R> {
        let ByteKey { reader, key, .. } = self.bind(key);
        if likely_len <= size_of::<u64>()
            && let Some(word) = reader.get_word(key, likely_len)
        {
            return Some(decode(&word[..likely_len]));
        }
        reader.get_with(key, decode)
    }

    /// As [`insert`](Self::insert), compiled into a caller that may know the lengths.
    #[inline(always)]
    pub(crate) fn insert_inline(
        &self,
        key: &[u8],
        value: &[u8],
        ttl: Option<&Ttl>,
    ) -> Result<(), Error> {
        self.reader().writer().insert_inline(self.key(key), value, ttl)
    }

    #[inline(always)]
    pub(crate) fn get_with_in<R>(
        &self,
        namespace: Namespace,
        key: &[u8],
        read: impl FnOnce(&[u8]) -> R,
    ) -> Option<R> {
        self.store.get_with(self.home.as_deref(), self.store.key(key, namespace), read)
    }

    #[inline(always)]
    pub(crate) fn get_many_in<K: AsRef<[u8]>>(
        &self,
        namespace: Namespace,
        keys: &[K],
        read: impl FnMut(usize, &[u8]),
    ) {
        self.reader().get_many(namespace, keys, read);
    }

    #[inline(always)]
    pub(crate) fn insert_in(
        &self,
        namespace: Namespace,
        key: &[u8],
        value: &[u8],
        ttl: Option<&Ttl>,
    ) -> Result<(), Error> {
        self.reader().writer().insert(key, namespace, value, ttl)
    }

    #[inline(always)]
    pub(crate) fn remove_in(&self, namespace: Namespace, key: &[u8]) -> bool {
        self.reader().writer().remove(key, namespace)
    }

    /// A value to keep. This is not an access.
    #[cfg(feature = "mirror")]
    pub(crate) fn peek_in(&self, namespace: Namespace, key: &[u8]) -> Option<Value> {
        Some(self.reader().find(&self.store.key(key, namespace), false).ok()??.0)
    }

    /// Starts to load what reads of the first few keys will need.
    #[cfg(feature = "mirror")]
    pub(crate) fn prefetch_in(&self, namespace: Namespace, keys: &[&[u8]]) {
        self.reader().prefetch(namespace, keys);
    }

    /// Starts to load the entry of a mirror's key, whatever its leaf. Returns the stem's hash, unless
    /// no entry has that stem.
    #[cfg(feature = "mirror")]
    #[inline(always)]
    pub(crate) fn prefetch_mirrored(&self, mirror: [u8; 2], key: &[u8]) -> Option<u64> {
        self.reader().prefetch_stem(mirror, key)
    }

    /// As [`get_with`](Self::get_with), for a mirror's key whose stem has been hashed.
    #[cfg(feature = "mirror")]
    #[inline(always)]
    pub(crate) fn get_mirrored_with<R>(
        &self,
        key: &[u8],
        stem_hash: u64,
        read: impl FnOnce(&[u8]) -> R,
    ) -> Option<R> {
        let key = self.store.mirror_key(key, stem_hash);
        self.store.reader_of(self.home.as_deref(), &key).get_with(key, read)
    }
}
