//! Where a mirror keeps values.

use std::ops::Deref;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The name of one version of one value.
///
/// Timestamps rewind and sequences restart, so neither could serve. Ids come from one counter for
/// the process: they are never reused, and mirrors that share a store cannot collide.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PayloadId(pub(crate) u64);

impl PayloadId {
    /// The id as a key for a store of bytes.
    #[inline]
    pub fn to_bytes(self) -> [u8; 8] {
        self.0.to_le_bytes()
    }

    /// The first of `count` consecutive ids, all above any handed out before.
    pub(crate) fn reserve(count: usize) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(count as u64, Relaxed))
    }

    pub(crate) fn plus(self, count: usize) -> Self {
        Self(self.0 + count as u64)
    }
}

/// A store of values that may refuse or evict any of them. The mirror then asks the primary.
///
/// An id is only ever inserted with the same bytes.
pub trait Payloads: Send + Sync + 'static {
    /// An owned value, as reads return it.
    type Value: Deref<Target = [u8]> + for<'a> From<&'a [u8]> + Send;

    /// The payload, if it is resident.
    fn get(&self, id: PayloadId) -> Option<Self::Value>;

    /// Lends the payload, if it is resident. `read` may call back into the store.
    fn get_with<R>(&self, id: PayloadId, read: impl FnOnce(&[u8]) -> R) -> Option<R>;

    /// Offers a payload.
    fn insert(&self, id: PayloadId, bytes: &[u8]);

    /// Drops a payload that no row names any more.
    fn remove(&self, id: PayloadId);
}

/// A store of payloads, or something that can provide one.
pub trait IntoPayloads {
    /// The store.
    type Store: Payloads;

    /// Provides it.
    fn into_payloads(self) -> Self::Store;
}

impl<S: Payloads> IntoPayloads for S {
    type Store = S;

    fn into_payloads(self) -> S {
        self
    }
}
