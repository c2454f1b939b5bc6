//! Where a mirror keeps values.

use std::ops::Deref;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrayvec::ArrayVec;

/// A store of values that may refuse or evict any of them. The mirror then asks the primary.
///
/// Names are opaque, and no two mirrors use the same one. Once `insert` or `remove` has returned,
/// no read may find the earlier payload of that name, even if the new one was refused.
pub trait Payloads: Send + Sync + 'static {
    /// An owned value, as reads return it.
    type Value: Deref<Target = [u8]> + for<'a> From<&'a [u8]> + Send;

    /// What `read` makes of a resident payload. `read` may call back into the store.
    fn get_with<R>(&self, name: &[u8], read: impl FnOnce(Tag, &[u8]) -> Option<R>) -> Option<R>;

    /// Puts a resident payload whose tag passes `accept` into `slot`. Override it if that needs no
    /// copy. It is not returned, as a value that keeps its bytes inline would be copied each time.
    #[inline(always)]
    fn get_into(
        &self,
        name: &[u8],
        accept: impl FnOnce(Tag) -> bool,
        slot: &mut Option<Self::Value>,
    ) {
        self.get_with(
            name,
            #[inline(always)]
            |tag, bytes| {
                if accept(tag) {
                    *slot = Some(bytes.into());
                }
                Some(())
            },
        );
    }

    /// Calls `read` with the position of each resident payload, in order. Override it if a batch
    /// is faster.
    fn get_many(&self, names: &[&[u8]], mut read: impl FnMut(usize, Tag, &[u8])) {
        for (position, name) in names.iter().enumerate() {
            self.get_with(name, |tag, bytes| {
                read(position, tag, bytes);
                Some(())
            });
        }
    }

    /// A hint that these names are about to be inserted or removed. It is not a use of them.
    fn prefetch(&self, names: &[&[u8]]) {
        let _ = names;
    }

    /// Offers a payload in place of any earlier one.
    fn insert(&self, name: &[u8], tag: Tag, bytes: &[u8]);

    /// Drops a payload.
    fn remove(&self, name: &[u8]);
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

/// What a store keeps beside a payload: which version of its row it is, and when that expires.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag {
    pub(crate) serial: Serial,
    pub(crate) expires: Option<u64>,
}

impl Tag {
    /// The most bytes that [`Tag::append_to`] adds.
    pub const MAX_BYTES: usize = 16;

    /// Puts the tag after a payload, for a store of plain bytes.
    pub fn append_to(self, payload: &mut Vec<u8>) {
        let last = self.serial.0 << 1 | u64::from(self.expires.is_some());
        payload.extend(self.expires.into_iter().chain([last]).flat_map(u64::to_le_bytes));
    }

    /// Undoes [`Tag::append_to`].
    #[inline]
    pub fn split_from(stored: &[u8]) -> Option<(Self, &[u8])> {
        let (rest, last) = stored.split_last_chunk()?;
        let last = u64::from_le_bytes(*last);
        let serial = Serial(last >> 1);
        if last & 1 == 0 {
            return Some((Self { serial, expires: None }, rest));
        }
        let (rest, expires) = rest.split_last_chunk()?;
        Some((Self { serial, expires: Some(u64::from_le_bytes(*expires)) }, rest))
    }
}

/// A number from one counter for the process, so never reused. It names and orders the versions of
/// rows, which timestamps cannot as they rewind, nor sequences as they restart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Serial(pub u64);

impl Serial {
    /// The first of `count` consecutive numbers, all above any handed out before.
    pub(crate) fn reserve(count: usize) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(count as u64, Relaxed))
    }

    pub(crate) fn plus(self, count: usize) -> Self {
        Self(self.0 + count as u64)
    }
}

/// The prefix of the payloads' names for one leaf of one mirror, from one snapshot to the next.
#[derive(Clone, Copy)]
pub(crate) struct Scope(pub u64);

impl Scope {
    pub(crate) fn new() -> Self {
        Self(Serial::reserve(1).0)
    }

    /// Calls `with` on the name of the payload of `key`.
    #[inline(always)]
    pub(crate) fn name<R>(self, key: &[u8], with: impl FnOnce(&[u8]) -> R) -> R {
        let (mut short, mut long) = (ArrayVec::<u8, 1024>::new(), None::<Vec<u8>>);
        let scope = self.0.to_le_bytes();
        let fits = short.try_extend_from_slice(&scope).and(short.try_extend_from_slice(key));
        with(if fits.is_ok() { &short } else { long.insert([&scope, key].concat()) })
    }
}

/// The names of several payloads, in one buffer.
pub(crate) struct Names {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Names {
    pub(crate) fn with_capacity(names: usize) -> Self {
        Self { bytes: Vec::with_capacity(32 * names), ends: Vec::with_capacity(names) }
    }

    #[inline]
    pub(crate) fn push(&mut self, scope: Scope, key: &[u8]) {
        scope.name(key, |name| self.bytes.extend_from_slice(name));
        self.ends.push(self.bytes.len());
    }

    pub(crate) fn list(&self) -> Vec<&[u8]> {
        let mut start = 0;
        self.ends.iter().map(|&end| &self.bytes[std::mem::replace(&mut start, end)..end]).collect()
    }
}

/// What a read wants of a payload.
pub(crate) trait Take<S: Payloads> {
    type Output;

    /// From the store, if it is there under a tag that passes `accept`.
    fn stored(
        &mut self,
        store: &S,
        name: &[u8],
        accept: impl FnOnce(Tag) -> bool,
    ) -> Option<Self::Output>;

    /// From bytes at hand.
    fn bytes(&mut self, bytes: &[u8]) -> Option<Self::Output>;

    /// The answer, if the read needs no payload.
    fn without_payload(&mut self) -> Option<Self::Output> {
        None
    }
}

/// Takes an owned value.
pub(crate) struct Owned;

impl<S: Payloads> Take<S> for Owned {
    type Output = S::Value;

    #[inline(always)]
    fn stored(
        &mut self,
        store: &S,
        name: &[u8],
        accept: impl FnOnce(Tag) -> bool,
    ) -> Option<S::Value> {
        let mut slot = None;
        store.get_into(name, accept, &mut slot);
        slot
    }

    fn bytes(&mut self, bytes: &[u8]) -> Option<S::Value> {
        Some(bytes.into())
    }
}

/// Takes an owned value, leaving it in the caller's place.
pub(crate) struct Fill<'a, V>(pub &'a mut Option<V>);

impl<S: Payloads> Take<S> for Fill<'_, S::Value> {
    type Output = ();

    #[inline(always)]
    fn stored(&mut self, store: &S, name: &[u8], accept: impl FnOnce(Tag) -> bool) -> Option<()> {
        store.get_into(name, accept, self.0);
        self.0.as_ref().map(drop)
    }

    fn bytes(&mut self, bytes: &[u8]) -> Option<()> {
        *self.0 = Some(bytes.into());
        Some(())
    }
}

/// Lends the value to a closure, once.
pub(crate) struct Lend<F>(pub Option<F>);

impl<S: Payloads, R, F: FnOnce(&[u8]) -> R> Take<S> for Lend<F> {
    type Output = R;

    #[inline(always)]
    fn stored(&mut self, store: &S, name: &[u8], accept: impl FnOnce(Tag) -> bool) -> Option<R> {
        store.get_with(name, |tag, bytes| self.0.take_if(|_| accept(tag)).map(|read| read(bytes)))
    }

    fn bytes(&mut self, bytes: &[u8]) -> Option<R> {
        self.0.take().map(|read| read(bytes))
    }
}

/// Takes only the fact that there is a value.
pub(crate) struct Presence;

impl<S: Payloads> Take<S> for Presence {
    type Output = ();

    fn stored(&mut self, store: &S, name: &[u8], accept: impl FnOnce(Tag) -> bool) -> Option<()> {
        store.get_with(name, |tag, _| accept(tag).then_some(()))
    }

    fn bytes(&mut self, _: &[u8]) -> Option<()> {
        Some(())
    }

    #[inline]
    fn without_payload(&mut self) -> Option<()> {
        (!crate::rules::Rule::ExistsFromRows.is_removed()).then_some(())
    }
}
