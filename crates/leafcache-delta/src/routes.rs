//! How a primary says which leaf holds which key.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use bytes::Bytes;
use crossbeam_utils::CachePadded;

use crate::{Error, Ownership, Slot};

/// A leaf of one physical copy of the data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct LeafId {
    /// The copy. An alias swap changes it, and so gets fresh mirrors.
    pub tree: u64,
    /// The leaf, unique within its tree.
    pub leaf: u64,
}

/// A counter that a primary shares with the mirrors in its process. Clones are the same counter,
/// and compare equal.
#[derive(Clone, Debug, Default)]
pub struct Revision(Arc<CachePadded<AtomicU64>>);

impl Revision {
    /// Makes each mirror refresh before its next read. A pull that begins after this must see the
    /// change: bump while holding the lock that pulls take.
    pub fn bump(&self) {
        self.0.fetch_add(1, SeqCst);
    }

    /// The number of bumps so far.
    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(SeqCst)
    }
}

impl PartialEq for Revision {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Revision {}

/// What lets a read skip the refresh of a leaf.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Gate {
    /// The leaf is in this process and bumps the counter on every change of state, before anyone
    /// can see the change. Reads skip exactly while the counter stands still.
    Local(Revision),
    /// The leaf is elsewhere. Reads skip within their window of the last confirmed refresh.
    Remote,
    /// As `Remote`, but the primary bumps the counter when it hears of a change, say from a watch
    /// or its own write. The next read then pulls even inside its window, without asking for
    /// [confirmation](crate::Pull::confirm). A still counter proves nothing.
    Announced(Revision),
}

impl Gate {
    #[inline]
    pub(crate) fn revision(&self) -> u64 {
        match self {
            Self::Local(revision) | Self::Announced(revision) => revision.get(),
            Self::Remote => 0,
        }
    }
}

/// One leaf of a shard.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeafRoute {
    /// Its first key. It runs up to the next leaf's.
    pub start: Bytes,
    /// Its name in calls to the primary.
    pub id: LeafId,
    /// Its gate. A leaf whose gate changes gets a fresh mirror.
    pub gate: Gate,
}

/// The tree that an alias names: its shard map and each shard's leaves.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Routes {
    /// Ordered by shard, then by key.
    leaves: Vec<LeafRoute>,
    /// The leading bytes of each leaf's `start`, so that a search rarely compares keys.
    prefixes: Vec<u128>,
    /// Each slot's shard, as a range of `leaves`. Empty when there is one shard.
    shard_of_slot: Vec<(u32, u32)>,
}

impl Routes {
    /// One leaf that holds every key.
    pub fn single(id: LeafId, gate: Gate) -> Self {
        let leaves = vec![LeafRoute { start: Bytes::new(), id, gate }];
        Self { leaves, prefixes: vec![0], shard_of_slot: Vec::new() }
    }

    /// Shards of leaves in key order, and for each slot the index of its shard.
    ///
    /// # Errors
    /// [`Error::Protocol`] if some key would have no leaf or a leaf appears twice.
    pub fn sharded(
        shards: Vec<Vec<LeafRoute>>,
        shard_of: impl Fn(Slot) -> usize,
    ) -> Result<Self, Error> {
        let mut leaves = Vec::new();
        let mut spans = Vec::new();
        for shard in shards {
            if shard.first().is_none_or(|first| !first.start.is_empty()) {
                return Err(Error::Protocol("a shard's first leaf must start at the empty key"));
            }
            if !shard.is_sorted_by(|left, right| left.start < right.start) {
                return Err(Error::Protocol("a shard's leaves must be in key order"));
            }
            spans.push((leaves.len() as u32, (leaves.len() + shard.len()) as u32));
            leaves.extend(shard);
        }
        let ids: foldhash::HashSet<_> = leaves.iter().map(|leaf| leaf.id).collect();
        if ids.len() < leaves.len() {
            return Err(Error::Protocol("a leaf appears twice in the routes"));
        }
        let mut shard_of_slot = Slot::all()
            .map(|slot| spans.get(shard_of(slot)).copied())
            .collect::<Option<Vec<_>>>()
            .ok_or(Error::Protocol("a slot names a shard that does not exist"))?;
        if spans.len() == 1 {
            shard_of_slot = Vec::new();
        }
        let prefixes = leaves.iter().map(|leaf| prefix(&leaf.start)).collect();
        Ok(Self { leaves, prefixes, shard_of_slot })
    }

    /// The same routes behind other gates, for a primary that relays another.
    #[must_use]
    pub fn map_gates(mut self, mut gate: impl FnMut(Gate) -> Gate) -> Self {
        self.leaves.iter_mut().for_each(|leaf| leaf.gate = gate(leaf.gate.clone()));
        self
    }

    /// Every leaf.
    pub fn leaves(&self) -> &[LeafRoute] {
        &self.leaves
    }

    /// The leaf that holds `key`.
    pub fn leaf_of(&self, key: &[u8]) -> &LeafRoute {
        &self.leaves[self.position(key)]
    }

    /// Whether `ownership` includes every key that these routes send to the leaf at `position`.
    pub(crate) fn is_covered(&self, position: usize, ownership: &Ownership) -> bool {
        let next = self.leaves.get(position + 1).filter(|next| !next.start.is_empty());
        let leads_here = |slot: Slot| {
            let span = self.shard_of_slot.get(slot.index());
            span.is_none_or(|&(first, end)| (first..end).contains(&(position as u32)))
        };
        ownership.start <= self.leaves[position].start
            && ownership.end.as_ref().is_none_or(|end| next.is_some_and(|next| next.start <= end))
            && (ownership.sealed.is_empty() || !ownership.sealed.iter().any(leads_here))
    }

    /// The place in [`Self::leaves`] of the leaf that holds `key`.
    #[inline(always)]
    pub(crate) fn position(&self, key: &[u8]) -> usize {
        let (first, end) = match self.shard_of_slot.as_slice() {
            [] => (0, self.leaves.len() as u32),
            spans => spans[Slot::of(key).index()],
        };
        let (first, end) = (first as usize, end as usize);
        if end - first == 1 {
            return first;
        }
        let prefix = prefix(key);
        let (later, passed) = (&self.prefixes[first + 1..end], |start: &u128| *start <= prefix);
        // Counting a few has no branch to mispredict.
        let last = first
            + match later.len() {
                ..=16 => later.iter().map(|start| usize::from(passed(start))).sum(),
                _ => later.partition_point(passed),
            };
        if self.prefixes[last] < prefix {
            return last;
        }
        self.position_by_whole_keys(key, first, last)
    }

    #[inline(never)]
    fn position_by_whole_keys(&self, key: &[u8], first: usize, last: usize) -> usize {
        first + self.leaves[first + 1..=last].partition_point(|leaf| leaf.start[..] <= *key)
    }
}

/// The first 16 bytes, padded with zeros. Unequal prefixes order as their keys do.
#[inline]
fn prefix(key: &[u8]) -> u128 {
    match key.first_chunk() {
        Some(bytes) => u128::from_be_bytes(*bytes),
        None => {
            let mut bytes = [0; 16];
            bytes[..key.len()].copy_from_slice(key);
            u128::from_be_bytes(bytes)
        }
    }
}
