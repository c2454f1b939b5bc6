//! A cache as the store of a mirror's values.

use leafcache_delta::{IntoPayloads, NameStem, Payloads, StemHash, Tag};

use crate::bytes::Namespace;
use crate::value::MIN_SHARED;
use crate::{Cache, Value};

/// The part of a [`Cache`] in which mirrors keep their values.
#[derive(Clone, Debug)]
pub struct CachePayloads(Cache);

impl IntoPayloads for &Cache {
    type Store = CachePayloads;

    fn into_payloads(self) -> CachePayloads {
        CachePayloads(self.clone())
    }
}

#[inline(always)]
fn untagged<R>(stored: &[u8], read: impl FnOnce(Tag, &[u8]) -> Option<R>) -> Option<R> {
    let (tag, bytes) = Tag::split_from(stored)?;
    read(tag, bytes)
}

impl CachePayloads {
    /// Reads a large payload again, which costs less than copying it.
    #[cold]
    fn share_into(&self, name: &[u8], accept: impl FnOnce(Tag) -> bool, slot: &mut Option<Value>) {
        if let Some(stored) = self.0.peek_in(Namespace::MIRROR, name)
            && let Some(len) = untagged(&stored, |tag, bytes| accept(tag).then_some(bytes.len()))
        {
            *slot = Some(stored.truncated(len));
        }
    }
}

impl Payloads for CachePayloads {
    type Value = Value;

    fn get_with<R>(&self, name: &[u8], read: impl FnOnce(Tag, &[u8]) -> Option<R>) -> Option<R> {
        self.0.get_with_in(Namespace::MIRROR, name, |stored| untagged(stored, read))?
    }

    #[inline(always)]
    fn get_prefetched<R>(
        &self,
        name: &[u8],
        StemHash(hash): StemHash,
        read: impl FnOnce(Tag, &[u8]) -> Option<R>,
    ) -> Option<R> {
        self.0.get_mirrored_with(
            name,
            hash,
            #[inline(always)]
            |stored| untagged(stored, read),
        )?
    }

    #[inline(always)]
    fn get_into(
        &self,
        name: &[u8],
        stem_hash: StemHash,
        accept: impl FnOnce(Tag) -> bool,
        slot: &mut Option<Value>,
    ) {
        let large = self.get_prefetched(
            name,
            stem_hash,
            #[inline(always)]
            |tag, bytes| {
                if bytes.len() >= MIN_SHARED {
                    return Some(accept);
                }
                if accept(tag) {
                    Value::copy_into(slot, bytes);
                }
                None
            },
        );
        if let Some(accept) = large {
            self.share_into(name, accept, slot);
        }
    }

    #[inline]
    fn get_many(&self, names: &[&[u8]], mut read: impl FnMut(usize, Tag, &[u8])) {
        self.0.get_many_in(Namespace::MIRROR, names, |position, stored| {
            if let Some((tag, bytes)) = Tag::split_from(stored) {
                read(position, tag, bytes);
            }
        });
    }

    #[inline(always)]
    fn prefetch_stem(&self, stem: NameStem<'_>) -> Option<StemHash> {
        self.0.prefetch_mirrored(stem.mirror.to_le_bytes(), stem.key).map(StemHash)
    }

    fn prefetch(&self, names: &[&[u8]]) {
        self.0.prefetch_in(Namespace::MIRROR, names);
    }

    fn insert(&self, name: &[u8], tag: Tag, bytes: &[u8]) {
        let mut stored = Vec::with_capacity(bytes.len() + Tag::MAX_BYTES);
        stored.extend_from_slice(bytes);
        tag.append_to(&mut stored);
        // A refusal removes the older value, so the payload counts as evicted.
        let _ = self.0.insert_in(Namespace::MIRROR, name, &stored, None);
    }

    fn remove(&self, name: &[u8]) {
        self.0.remove_in(Namespace::MIRROR, name);
    }
}
