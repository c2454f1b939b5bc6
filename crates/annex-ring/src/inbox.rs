//! One node's ring and directory, and how they share its memory.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use crossbeam_utils::CachePadded;
use pagealloc::{Budget, Error, NoRoom, WORD, Words, os_page_bytes};
use topology::NodeId;

use crate::{
    Hint, Ring,
    directory::{BUCKET_WORDS, Bucket, WAYS},
    ring::SLOT_WORDS,
};

const MAX_RING_SLOTS: usize = 1 << 17;

/// The most hints that one call moves. Their cache misses overlap.
const DRAIN_LIMIT: usize = 32;

/// Both parts are whole pages of the system, since the budget is charged for those.
struct Layout {
    ring_slots: usize,
    directory_words: usize,
}

impl Layout {
    /// The ring gets a quarter. Neither part shrinks as `bytes` grows.
    fn within(bytes: usize) -> Self {
        let (pages, page_words) = (bytes / os_page_bytes(), os_page_bytes() / WORD);
        let ring_words = ((pages + 2) / 4 * page_words).min(MAX_RING_SLOTS * SLOT_WORDS);
        Self {
            ring_slots: ring_words / SLOT_WORDS,
            directory_words: pages * page_words - ring_words,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Inbox {
    ring: Ring,
    directory: Words,
    /// Hints that writers have filed for this node, less those that it has since drained itself.
    /// Only an estimate is needed, so updates are relaxed and may be lost.
    helped: CachePadded<AtomicUsize>,
}

impl Inbox {
    pub fn reserve(
        max_bytes: usize,
        budget: &Arc<Budget>,
        node: Option<NodeId>,
    ) -> Result<Self, Error> {
        let most = Layout::within(max_bytes);
        Ok(Self {
            ring: Ring::reserve(most.ring_slots, budget, node)?,
            directory: Words::reserve(most.directory_words, budget, node)?,
            helped: Default::default(),
        })
    }

    pub fn resize(&self, bytes: usize) -> Result<(), NoRoom> {
        let layout = Layout::within(bytes);
        self.directory.resize(layout.directory_words)?;
        self.ring.resize(layout.ring_slots)
    }

    /// While a node reads nothing, as during a bulk load, its ring fills long before its directory.
    /// So a writer that finds no room drains for it, until the two hold a directory's worth. Past
    /// that the node is evidently idle, and further hints cost the writer nothing.
    pub fn deliver(&self, hints: &[Hint]) {
        if !self.ring.has_room_for(hints.len()) {
            let directory_hints = self.directory.as_slice().len() / BUCKET_WORDS * WAYS;
            if self.helped.load(Relaxed) + self.ring.capacity() < directory_hints {
                self.helped.fetch_add(self.file_hints(), Relaxed);
            }
        }
        self.ring.push(hints);
    }

    #[inline]
    pub fn drain(&self) -> usize {
        if self.ring.has_ready() { self.drain_ready() } else { 0 }
    }

    #[inline]
    pub fn bucket(&self, hash: u64) -> Option<Bucket<'_>> {
        Bucket::of(self.directory.as_slice(), hash)
    }

    pub fn bytes(&self) -> usize {
        self.directory.charged()
            + (self.ring.capacity() * SLOT_WORDS * WORD).next_multiple_of(os_page_bytes())
    }

    pub fn dropped(&self) -> u64 {
        self.ring.dropped()
    }

    fn drain_ready(&self) -> usize {
        let (count, helped) = (self.file_hints(), self.helped.load(Relaxed));
        if helped > 0 {
            self.helped.store(helped.saturating_sub(count), Relaxed);
        }
        count
    }

    fn file_hints(&self) -> usize {
        let mut buffer = [Hint::BLANK; DRAIN_LIMIT];
        let count = self.ring.pop(&mut buffer);
        let filing =
            || buffer[..count].iter().filter_map(|hint| Some((self.bucket(hint.hash)?, hint)));
        filing().for_each(|(bucket, _)| bucket.prefetch());
        filing().for_each(|(bucket, hint)| bucket.insert(*hint));
        count
    }
}
