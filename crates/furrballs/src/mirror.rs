//! A read-through mirror of a source of truth, with its values in a [`Cache`].
//!
//! All but [`Mirror`] and [`CachePayloads`] is the crate [`leafcache_delta`].

pub use leafcache_delta::*;

use crate::{Cache, Value};

/// A mirror that is never staler than asked, and whose values are placed, migrated and evicted by
/// a [`Cache`]. They share its capacity, out of reach of its keys.
///
/// ```
/// use furrballs::{Cache, Mirror, mirror::Embedded};
///
/// let store = Embedded::new();
/// let mirror = Mirror::new(store.clone(), &Cache::new(64 << 20)?);
/// store.put("user:1", "Ada");
/// assert_eq!(mirror.get("user:1")?.as_deref(), Some(&b"Ada"[..]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub type Mirror = leafcache_delta::Mirror<CachePayloads>;

/// The part of a [`Cache`] in which mirrors keep their values.
#[derive(Clone, Debug)]
pub struct CachePayloads(Cache);

impl IntoPayloads for &Cache {
    type Store = CachePayloads;

    fn into_payloads(self) -> CachePayloads {
        CachePayloads(self.private())
    }
}

impl Payloads for CachePayloads {
    type Value = Value;

    #[inline]
    fn get(&self, id: PayloadId) -> Option<Value> {
        self.0.get(id.to_bytes())
    }

    #[inline]
    fn get_with<R>(&self, id: PayloadId, read: impl FnOnce(&[u8]) -> R) -> Option<R> {
        self.0.get_with(id.to_bytes(), read)
    }

    fn insert(&self, id: PayloadId, bytes: &[u8]) {
        // A value too large for the cache counts as evicted, so reads get it from the primary.
        let _ = self.0.insert(id.to_bytes(), bytes);
    }

    fn remove(&self, id: PayloadId) {
        self.0.remove(id.to_bytes());
    }
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/mirror.md")]
struct Manual;

#[cfg(all(doctest, feature = "etcd"))]
#[doc = include_str!("../../../docs/etcd.md")]
mod etcd_manual {}
