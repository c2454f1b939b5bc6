//! Requests packed into four bytes, and the buffers that turn them into keys and values.

use std::cell::Cell;
use std::slice::ChunksExact;

/// The number of a key, held as the four ASCII bytes that end the key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KeyId(u32);

impl KeyId {
    /// How many different keys there are.
    pub const LIMIT: u32 = 1 << 28;
    /// The length of the shortest key.
    pub const BYTES: usize = 4;
    const MASK: u32 = 0x7f7f_7f7f;

    /// The key with this number, which must be below [`Self::LIMIT`].
    #[inline]
    pub fn new(number: u32) -> Self {
        debug_assert!(number < Self::LIMIT);
        Self(u32::from_le_bytes([0, 7, 14, 21].map(|shift| (number >> shift) as u8)) & Self::MASK)
    }

    /// A key of `length` bytes, for [`Self::stamp`] to complete.
    pub fn template(length: usize) -> Vec<u8> {
        b"user:profile:".iter().copied().cycle().take(length).collect()
    }

    /// Makes `key` this key.
    #[inline]
    pub fn stamp(self, key: &mut [u8]) {
        *key.last_chunk_mut().expect("a key has at least four bytes") = self.0.to_le_bytes();
    }

    /// This key's choice among `sizes`, which never changes.
    #[inline]
    pub fn pick(self, sizes: &[usize]) -> usize {
        let spread = u64::from(self.0).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        sizes[((spread * sizes.len() as u64) >> 32) as usize]
    }
}

/// What a request does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Looks the key up, and inserts it after a miss.
    Read,
    /// Looks the key up, and leaves it absent after a miss.
    Probe,
    /// Inserts or overwrites.
    Write,
    /// Removes.
    Remove,
}

/// A key, with the operation in two of the bits that ASCII leaves free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request(u32);

impl Request {
    const LOW: u32 = 1 << 7;
    const HIGH: u32 = 1 << 15;

    /// Packs a request.
    #[inline]
    pub fn new(operation: Operation, key: KeyId) -> Self {
        Self(key.0 | [0, Self::LOW, Self::HIGH, Self::LOW | Self::HIGH][operation as usize])
    }

    /// The key.
    #[inline]
    pub fn key(self) -> KeyId {
        KeyId(self.0 & KeyId::MASK)
    }

    /// What to do with the key.
    #[inline]
    pub fn operation(self) -> Operation {
        match self.0 & !KeyId::MASK {
            0 => Operation::Read,
            Self::LOW => Operation::Probe,
            Self::HIGH => Operation::Write,
            _ => Operation::Remove,
        }
    }
}

/// One thread's keys, values and counts.
///
/// Aligned so that two threads' counts never share a cache line.
#[repr(align(128))]
pub struct Client {
    keys: Vec<u8>,
    key_bytes: usize,
    value: Vec<u8>,
    value_sizes: Vec<usize>,
    /// The values made so far, if each write of a key picks its size anew.
    writes: Option<Cell<u32>>,
    /// Look-ups made so far.
    pub reads: u64,
    /// Look-ups that found their key.
    pub hits: u64,
}

impl Client {
    /// The most requests that one call may serve.
    pub const BATCH: usize = 256;

    /// A client whose keys each have one of `value_sizes`.
    pub fn new(key_bytes: usize, value_sizes: &[usize]) -> Self {
        let largest = value_sizes.iter().copied().max().unwrap_or(0);
        Self {
            keys: KeyId::template(key_bytes).repeat(Self::BATCH),
            key_bytes,
            value: vec![b'v'; largest],
            value_sizes: value_sizes.to_vec(),
            writes: None,
            reads: 0,
            hits: 0,
        }
    }

    /// Makes each write pick a size anew, if `varying`.
    pub fn with_varying_sizes(self, varying: bool) -> Self {
        Self { writes: varying.then(Cell::default), ..self }
    }

    /// Spells out a whole batch of keys first: hashing a key just written would stall on the store.
    #[inline]
    pub(crate) fn spell(&mut self, requests: &[Request]) {
        assert!(requests.len() <= Self::BATCH);
        for (request, key) in requests.iter().zip(self.keys.chunks_exact_mut(self.key_bytes)) {
            request.key().stamp(key);
        }
    }

    #[inline]
    pub(crate) fn keys(&self) -> ChunksExact<'_, u8> {
        self.keys.chunks_exact(self.key_bytes)
    }

    #[inline]
    pub(crate) fn value(&self, request: Request) -> &[u8] {
        let turn =
            self.writes.as_ref().map_or(0, |count| count.replace(count.get().wrapping_add(1)));
        &self.value[..KeyId(request.key().0 ^ turn).pick(&self.value_sizes)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_keep_their_operation_and_a_distinct_ascii_key() {
        let mut seen = std::collections::HashSet::new();
        for number in (0..28).map(|bit| 1 << bit).chain([0, KeyId::LIMIT - 1]) {
            let id = KeyId::new(number);
            let mut key = KeyId::template(9);
            id.stamp(&mut key);
            assert!(key.is_ascii() && seen.insert(key));
            for operation in
                [Operation::Read, Operation::Probe, Operation::Write, Operation::Remove]
            {
                let request = Request::new(operation, id);
                assert_eq!((request.operation(), request.key()), (operation, id));
            }
        }
    }
}
