//! The numbers and names by which payloads are told apart.

use std::sync::atomic::{AtomicU16, AtomicU64, Ordering::Relaxed};

use arrayvec::ArrayVec;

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

/// What all the scopes of one mirror begin with. Mirrors rarely share one, and it is no harm.
#[derive(Clone, Copy)]
pub(crate) struct Family(pub [u8; 2]);

impl Family {
    pub(crate) fn new() -> Self {
        static NEXT: AtomicU16 = AtomicU16::new(0);
        Self(NEXT.fetch_add(1, Relaxed).to_le_bytes())
    }

    /// A scope that has not been used. There are enough for a million a second for eight years.
    pub(crate) fn scope(self) -> Scope {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Scope(NEXT.fetch_add(1, Relaxed) << 16 | u64::from(u16::from_le_bytes(self.0)))
    }
}

impl Scope {
    /// Another of the same family.
    pub(crate) fn successor(self) -> Self {
        Family((self.0 as u16).to_le_bytes()).scope()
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
