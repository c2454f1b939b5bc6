//! Packing: compaction that needs no reserve, and leaves fewer pages.
//!
//! A page is emptied from its end, and each entry's memory becomes that of its new place. That takes
//! system calls under the entry's lock, so it is only for a cache that would otherwise evict too early.

use std::sync::atomic::AtomicU64;

use pagealloc::{OpenPage, PageId, WORD};

use super::{Effort, Sweeps};
use crate::bytes::entries::Placed;
use crate::bytes::layout::EntryRef;
use crate::bytes::pages::{PACKED_ENTRY, owner_of};
use crate::core::wait;

impl Sweeps {
    /// Packs a few pages into one, and says whether there were any that this would save memory on.
    /// Never inlined, or every sweep would need the scratch space on its stack.
    #[inline(never)]
    pub fn pack(&self, effort: &mut Effort) -> bool {
        let Some(mut packing) = self.pages().begin_packing() else { return false };
        let scratch = [const { AtomicU64::new(0) }; PACKED_ENTRY / WORD];
        let bytes: usize = packing.sources.iter().map(|source| source.1).sum();
        effort.packed += bytes;
        #[cfg(feature = "audit")]
        super::effort::count_work(bytes);
        let sources = packing.sources.iter();
        let emptied =
            sources.take_while(|it| self.empty(it.0, &mut packing.target, &scratch)).count();
        self.pages().end_packing(packing, emptied);
        true
    }

    /// Moves a taken page's entries to `target`, and says whether all of them have gone.
    fn empty(&self, source: PageId, target: &mut OpenPage, scratch: &[AtomicU64]) -> bool {
        let (heap, node) = (&self.pages().heap, self.nodes().node(owner_of(source)));
        let (page, walk) = (heap.page(source), node.pool.walk(source));
        let is_diverted = page.notes.queue() != heap.page(target.id()).notes.queue();
        let locations =
            self.pages().entries_on(source, page.filled()).map(|(location, _)| location);
        for location in Vec::from_iter(locations).into_iter().rev() {
            let offset = walk.offset(location);
            let hash = EntryRef::on(walk.words(0), offset).hash(&self.nodes().hasher);
            // Loans are barred, so any pin is brief.
            let claimed = wait(|| {
                let slot = node.index.lock(hash, |candidate| candidate == location);
                let Some(location) = slot.location() else { return Some(None) };
                let mut old = Placed { node, location, entry: EntryRef::on(walk.words(0), offset) };
                self.entries.claim_memory(&mut old).then_some(Some((slot, old)))
            });
            let Some((mut slot, old)) = claimed else { continue };
            let garbage = page.filled() - offset - self.pages().live_bytes(old.entry.header);
            let bytes = old.entry.header.bytes();
            let exchange =
                |vacate: &dyn Fn()| heap.hand_over((source, offset), (target, bytes), vacate);
            if bytes > PACKED_ENTRY || !self.entries.relocate_via(scratch, old, &mut slot, exchange)
            {
                return false;
            }
            drop(slot);
            page.notes.add_garbage(-(garbage as i32));
            if is_diverted {
                self.pages().policy.divert(hash);
            }
        }
        true
    }
}
