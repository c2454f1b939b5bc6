//! Keeping the indexes and the ghosts the right size for the entries that there are.

use cmap_seqlock::Index;
use pagealloc::NoRoom;

use super::Sweeps;
use crate::bytes::layout::NodeIndex;
use crate::bytes::nodes::NodeFilter;

/// The nodes whose indexes a sweep has changed, by bit. Rehash those once no lock is held.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct TouchedNodes(u64);

impl TouchedNodes {
    pub fn with(self, node: NodeIndex) -> Self {
        Self(self.0 | 1 << node.index())
    }

    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Sweeps {
    /// Starts to resize a node's index if its size is off, and does up to `steps` of the resize.
    pub fn rehash_step(&self, owner: NodeIndex, steps: usize) -> Result<(), NoRoom> {
        let (index, entries) =
            (&self.nodes().node(owner).index, self.nodes().node(owner).entry_count());
        if !index.is_resizing() {
            self.size_ghosts()?;
            self.better_size(index.homes(), entries)
                .into_iter()
                .for_each(|buckets| index.begin_resize(buckets));
        }
        // While the thread that is resizing the index is descheduled, writers must not overfill the
        // index, nor keep the cores from a shrink that is waiting for it.
        let wait = entries > 9 * index.homes() || self.pages().is_shrinking();
        (0..steps).take_while(|_| index.is_resizing()).try_for_each(|_| {
            self.pages()
                .with_spares(|| index.step(&self.nodes().records(self.nodes().node(owner)), wait))
        })
    }

    /// While there is room an index is kept sparse, which is fast. As the cache fills it is sized
    /// for the entries that will fit, so that the last resize is done before eviction starts.
    fn better_size(&self, buckets: usize, entries: usize) -> Option<usize> {
        let buckets_for = |entries: f64| Index::<NodeFilter>::homes_for(entries as usize);
        let in_use = self.pages().budget().in_use() as f64;
        let growth = self.pages().budget().limit() as f64 / in_use;
        // At the usual load one read in twelve leaves the fast path. Large entries can spare a hundredth
        // of their size for a sparser index.
        let mean_bytes = in_use / self.nodes().entry_count().max(1) as f64;
        let entries = (entries as f64 * (0.875 + mean_bytes / 1024.0).clamp(1.0, 2.0)) as usize;
        let expected = entries as f64 * growth.clamp(1.0, 2.4);
        let too_small = entries > 8 * buckets
            || (entries > 6 * buckets && buckets_for(0.85 * expected) > buckets);
        let too_large = buckets > buckets_for(expected * if growth < 1.25 { 1.25 } else { 4.0 });
        // Writes go on during a resize, one for every few old buckets, and must fit in the new table.
        (too_small || too_large).then(|| buckets_for(expected.max(buckets as f64)))
    }

    /// The ghosts appear as the cache nears full, so that the first victims are remembered too.
    fn size_ghosts(&self) -> Result<(), NoRoom> {
        let fullness = self.pages().budget().in_use() as f64 / self.pages().budget().limit() as f64;
        let is_evicting = self.pages().policy.is_evicting();
        if self.pages().policy.lists().is_some() || !(is_evicting || fullness > 0.875) {
            return Ok(());
        }
        let expected = self.nodes().entry_count() as f64 / if is_evicting { 1.0 } else { fullness };
        self.pages().with_spares(|| self.pages().ghosts.fit(expected as usize))
    }

    /// Resizes the indexes that a sweep changed, since their nodes may see no writes.
    pub fn rehash_touched(&self, TouchedNodes(nodes): TouchedNodes) {
        for owner in self.nodes().node_map.all().filter(|owner| nodes >> owner.index() & 1 != 0) {
            // A rehash that lacks room is tried again after the next page.
            let _ = self.rehash_step(owner, self.pages().heap.page_bytes() / 4096);
        }
    }

    /// Resizes every index a little, and says whether more calls would get further.
    pub fn rehash_all(&self) -> bool {
        let ghosts = self.pages().ghosts.as_slice().len();
        let rehash_step = |owner| {
            let was_resizing = self.nodes().node(owner).index.is_resizing();
            self.rehash_step(owner, 256).is_ok()
                && (was_resizing || self.nodes().node(owner).index.is_resizing())
        };
        self.nodes().node_map.all().map(rehash_step).fold(false, |any, more| any | more)
            || ghosts != self.pages().ghosts.as_slice().len()
    }
}
