//! A read-through mirror of a source of truth, with its values in a [`Cache`].
//!
//! This page has what readers need. [`protocol`] is for those who make a store of their own a
//! [`Primary`]. Both draw on the crate [`leafcache_delta`], which works without a `Cache`.

mod payloads;
#[cfg(feature = "peers")]
mod share;
mod typed;

pub use leafcache_delta::{
    Builder, Bytes, Cause, Clock, Error, Event, KeyChange, Primary, Stats, Timestamp, Versioned,
};
// The in-memory primary, and what its calls take and return.
pub use leafcache_delta::{Batch, Embedded, Migration, ReshapeError, Row, Slot};

pub use self::payloads::CachePayloads;
pub use self::typed::TypedMirror;
#[cfg(doc)]
use crate::Cache;

/// What it takes to implement [`Primary`], and to test the result.
pub mod protocol {
    pub use leafcache_delta::{
        Batches, Bytes, Change, Cursor, DeliveryLog, Delta, Epoch, Fault, Gate, HybridClock,
        LeafId, LeafRoute, Lookup, Ownership, Primary, Proof, Pull, Reply, Revision, Routes, Row,
        Slot, Slots, Timestamp, conformance,
    };
}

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

/// The changes under a prefix, from [`Mirror::subscribe`] or [`TypedMirror::subscribe`].
pub type Subscription<K = Bytes, V = Bytes> = leafcache_delta::Subscription<CachePayloads, K, V>;
