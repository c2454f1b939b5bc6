//! The numbers and names by which payloads are told apart.

use std::sync::atomic::{AtomicU16, AtomicU64, Ordering::Relaxed};

use smallvec::SmallVec;

use crate::summary::KeyStart;

/// A number from one counter for the process, so never reused. It names and orders the versions of
/// rows. Timestamps cannot, because they rewind; nor can sequences, because they restart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RowVersion(pub u64);

impl RowVersion {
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
pub(crate) struct NamePrefix(pub u64);

/// What the name prefixes of one mirror begin with. Two mirrors rarely share one, and may.
#[derive(Clone, Copy)]
pub(crate) struct MirrorId(u16);

impl MirrorId {
    pub(crate) fn new() -> Self {
        static NEXT: AtomicU16 = AtomicU16::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }

    #[inline(always)]
    pub(crate) fn stem(self, key: &[u8]) -> NameStem<'_> {
        NameStem { mirror: self.0, key }
    }

    /// A prefix that has never been used. There are enough for a million a second for eight years.
    pub(crate) fn new_prefix(self) -> NamePrefix {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        NamePrefix(NEXT.fetch_add(1, Relaxed) << 16 | u64::from(self.0))
    }
}

impl NamePrefix {
    /// A new prefix for the same mirror.
    pub(crate) fn successor(self) -> Self {
        self.mirror().new_prefix()
    }

    #[inline(always)]
    fn mirror(self) -> MirrorId {
        MirrorId(self.0 as u16)
    }

    #[inline(always)]
    pub(crate) fn stem(self, key: &[u8]) -> NameStem<'_> {
        self.mirror().stem(key)
    }

    /// Calls `with` on the name of the payload of `key`: this prefix, and then the key.
    #[inline(always)]
    pub(crate) fn name<R>(self, key: &[u8], with: impl FnOnce(&[u8]) -> R) -> R {
        let (prefix, mut short, mut long) = (self.0.to_le_bytes(), [0; 64], None);
        with(match short.get_mut(..prefix.len() + key.len()) {
            Some(name) => {
                name[..prefix.len()].copy_from_slice(&prefix);
                name[prefix.len()..].copy_from_slice(key);
                name
            }
            None => long_name(&prefix, key, &mut long),
        })
    }
}

#[inline(never)]
fn long_name<'a>(
    prefix: &[u8],
    key: &[u8],
    buffer: &'a mut Option<SmallVec<[u8; 1024]>>,
) -> &'a [u8] {
    let name = buffer.insert(SmallVec::new());
    name.extend_from_slice(prefix);
    name.extend_from_slice(key);
    name
}

/// What the names of a key's payloads have in common, whichever leaf holds the key.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct NameStem<'a> {
    /// Tells most mirrors apart.
    pub mirror: u16,
    /// The key.
    pub key: &'a [u8],
}

impl<'a> NameStem<'a> {
    /// The stem of a name that a mirror made, and a number that differs among names with that stem.
    #[inline(always)]
    pub fn split(name: &'a [u8]) -> Option<(Self, u64)> {
        let (prefix, key) = name.split_first_chunk()?;
        let prefix = NamePrefix(u64::from_le_bytes(*prefix));
        Some((prefix.stem(key), prefix.0))
    }
}

impl std::fmt::Debug for NameStem<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("NameStem").field(&self.mirror).field(&KeyStart(self.key)).finish()
    }
}

/// A store's own hash of a [`NameStem`], which the mirror hands back with the name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StemHash(pub u64);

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
    pub(crate) fn push(&mut self, name_prefix: NamePrefix, key: &[u8]) {
        name_prefix.name(key, |name| self.bytes.extend_from_slice(name));
        self.ends.push(self.bytes.len());
    }

    pub(crate) fn len(&self) -> usize {
        self.ends.len()
    }

    pub(crate) fn clear(&mut self) {
        self.bytes.clear();
        self.ends.clear();
    }

    pub(crate) fn list(&self) -> Vec<&[u8]> {
        let mut start = 0;
        self.ends.iter().map(|&end| &self.bytes[std::mem::replace(&mut start, end)..end]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_names_of_a_key_share_the_stem_that_a_read_announces() {
        let (mirror, bytes) = (MirrorId::new(), [7; 2000]);
        let prefix = mirror.new_prefix();
        for key in [0, 56, 57, 2000].map(|length| &bytes[..length]) {
            let names = [prefix, prefix.successor()].map(|it| it.name(key, <[u8]>::to_vec));
            let [first, second] = names.each_ref().map(|name| NameStem::split(name).unwrap());
            assert_eq!([first.0, second.0], [mirror.stem(key); 2]);
            assert_ne!(first.1, second.1);
        }
    }
}
