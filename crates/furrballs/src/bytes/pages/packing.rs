//! Choosing pages to pack into one, and keeping their accounts meanwhile.
//!
//! Each page wastes up to an OS page at its end, and compaction needs a whole page in reserve. In a
//! small cache of large entries those add up to more than the fifth that may go unused.

use std::sync::atomic::Ordering::Relaxed;

use pagealloc::{OpenPage, PageId, PinBar, os_page_bytes};
use policy_remarc::Queue;

use super::{GarbageRatio, Listed, PageLists, Pages, owner_of};
use crate::core::clock::Time;

/// The largest entry that can be packed.
pub const PACKED_ENTRY: usize = 32 << 10;
/// A cache with more pages than this wastes too little on each to need packing.
const MOST_PAGES: usize = 2048;

/// Pages that have been taken from the lists, with their bytes at that time, and the page that their
/// entries go to.
pub struct Packing<'a> {
    pub sources: Vec<(PageId, usize)>,
    pub target: OpenPage,
    /// A loan could stop the packing when it has spent the budget's floor and saved nothing yet.
    bar: PinBar<'a>,
}

/// No less than the live entries of a page take.
fn live(page: &Listed) -> usize {
    page.filled().saturating_sub(page.notes.garbage())
}

fn whole_os_pages(bytes: usize) -> usize {
    bytes.next_multiple_of(os_page_bytes())
}

impl Pages {
    /// How much of the lists' slack a look at each page shows to be live entries. `None` if the pages
    /// are too many.
    pub fn overstated_slack(&self, lists: &PageLists) -> Option<usize> {
        let waste = || lists.idle(&self.heap).map(|page| page.bytes() - live(&page)).sum();
        (lists.pages <= MOST_PAGES).then(|| lists.slack.saturating_sub(waste()))
    }

    /// Trims the page that has most unused at its end, and says whether any had a whole OS page.
    pub fn trim_one(&self) -> bool {
        let mut lists = self.lists();
        let unused =
            |page: &Listed| page.bytes().saturating_sub(whole_os_pages(page.filled().max(1)));
        let longest = lists.idle(&self.heap).max_by_key(unused).map(|page| page.id);
        let Some(page) = longest.map(|id| self.listed(id)).filter(|it| unused(it) > 0) else {
            return false;
        };
        let bytes = page.bytes();
        lists.take_for_sweep(page);
        drop(lists);
        self.heap.fit(page.id);
        let is_shorter = page.bytes() < bytes;
        self.put_back(page, bytes);
        is_shorter
    }

    /// Takes pages whose entries would need less memory on one page. They are of one queue if possible.
    pub fn begin_packing(&self) -> Option<Packing<'_>> {
        let mut lists = self.lists();
        let bar = self.heap.bar_pins()?;
        let is_wasteful = |page: &Listed| !page.id.is_extent() && live(page) < page.bytes();
        let mut wasteful = Vec::from_iter(lists.idle(&self.heap).filter(is_wasteful));
        wasteful.sort_by_cached_key(|it| (owner_of(it.id).index(), 1024 * live(it) / it.bytes()));
        // A page wider than any so far makes the reserve dearer for good.
        let longest = self.heap.longest_page().min(whole_os_pages(2 * PACKED_ENTRY + 1));
        let queues = Queue::ALL.into_iter().map(Some).chain([None]);
        let lengths = [self.widest_page().min(longest), longest].into_iter();
        let mut kinds = lengths.flat_map(|length| queues.clone().map(move |queue| (length, queue)));
        let group = kinds.find_map(|(length, queue)| {
            let is_wanted = |page: &&Listed| queue.is_none_or(|it| it == page.notes.queue());
            let mut by_node = wasteful.chunk_by(|a, b| owner_of(a.id) == owner_of(b.id));
            by_node.find_map(|pages| self.group(pages.iter().filter(is_wanted), length))
        })?;
        let pages = || group.iter().map(|&id| self.listed(id));
        pages().for_each(|page| _ = lists.take_for_sweep(page));
        drop(lists);
        let fullest = pages().max_by_key(live).expect("a group has a page");
        let open = |pool| self.heap.open_empty(pool);
        let Ok(target) = self.open_with(owner_of(fullest.id), fullest.notes.queue(), open) else {
            pages().for_each(|page| self.put_back(page, page.bytes()));
            return None;
        };
        let sources = pages().map(|page| (page.id, page.bytes())).collect();
        Some(Packing { sources, target, bar })
    }

    /// Those of `pages` that fit in `longest` bytes, up to the first with which packing them saves memory.
    fn group<'a>(
        &self,
        pages: impl Iterator<Item = &'a Listed<'a>>,
        longest: usize,
    ) -> Option<Vec<PageId>> {
        let (mut group, mut bytes, mut packed) = (Vec::new(), 0, 0);
        for page in pages {
            if packed + live(page) <= longest && !self.heap.is_lent(page.id) {
                (bytes, packed) = (bytes + page.bytes(), packed + live(page));
                group.push(page.id);
            }
            if whole_os_pages(packed) < bytes {
                return Some(group);
            }
        }
        None
    }

    /// Frees the sources that were `emptied`, which are the first, and lists the other pages.
    pub fn end_packing(&self, Packing { sources, target, bar }: Packing, emptied: usize) {
        // First, so that a thread which meets the bar also finds pages to wait for.
        drop(bar);
        for (position, (id, bytes)) in sources.into_iter().enumerate() {
            let page = self.listed(id);
            if position < emptied {
                self.count_shortening(page, bytes);
                self.free(page);
            } else {
                self.put_back(page, bytes);
            }
        }
        let target = self.heap.seal_packed(target);
        self.record_page_size(self.heap.page(target).bytes());
        self.list(target, true, GarbageRatio::NONE);
    }

    /// Lists a page again that had `bytes` when it was taken.
    fn put_back(&self, page: Listed, bytes: usize) {
        self.count_shortening(page, bytes);
        let mut lists = self.lists();
        // What the page tolerated is too much for a shorter one.
        lists.reclassify(page, (Time::NEVER, page.notes.earliest()));
        lists.insert(page, GarbageRatio::NONE);
    }

    fn count_shortening(&self, page: Listed, before: usize) {
        let lost = before - page.bytes();
        self.by_node[owner_of(page.id).index()].sealed_bytes.fetch_sub(lost, Relaxed);
        self.lists().bytes[page.notes.queue().index()] -= lost;
    }
}
