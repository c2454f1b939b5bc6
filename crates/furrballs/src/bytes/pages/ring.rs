//! Circular lists of pages, linked through the pages' own notes. The lock of the page lists guards them.

use std::ops::Deref;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use pagealloc::{Page, PageId};

use super::{Heap, PageMeta};

/// Which of a page's pairs of links a ring uses.
#[derive(Clone, Copy)]
pub enum Chain {
    Fifo,
    Dirty,
}

const PREVIOUS: usize = 0;
const NEXT: usize = 1;

/// A page whose bookkeeping has been looked up, which takes several loads.
#[derive(Clone, Copy)]
pub struct Listed<'a> {
    pub id: PageId,
    page: &'a Page<PageMeta>,
    heap: &'a Heap,
}

impl Deref for Listed<'_> {
    type Target = Page<PageMeta>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        self.page
    }
}

impl<'a> Listed<'a> {
    #[inline]
    pub fn new(heap: &'a Heap, id: PageId) -> Self {
        Self { id, page: heap.page(id), heap }
    }

    /// Whether the page is in its FIFO, and not being swept.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.notes.idle.load(Relaxed)
    }

    /// The page after this one in its ring. The first follows the last.
    #[inline]
    pub fn next(self, chain: Chain) -> PageId {
        self.neighbour(chain, NEXT)
    }

    #[inline]
    fn link(self, chain: Chain, side: usize) -> &'a AtomicU32 {
        &self.page.notes.links[chain as usize][side]
    }

    #[inline]
    fn neighbour(self, chain: Chain, side: usize) -> PageId {
        PageId::unpack(self.link(chain, side).load(Relaxed)).expect("the page is in a ring")
    }

    #[inline]
    fn join(self, chain: Chain, next: Self) {
        self.link(chain, NEXT).store(PageId::pack(Some(next.id)), Relaxed);
        next.link(chain, PREVIOUS).store(PageId::pack(Some(self.id)), Relaxed);
    }
}

/// A ring, by its packed first page.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ring(u32);

impl Ring {
    #[inline]
    pub fn first(self) -> Option<PageId> {
        PageId::unpack(self.0)
    }

    #[inline]
    pub fn iter(self, heap: &Heap, chain: Chain) -> impl Iterator<Item = Listed<'_>> {
        let mut next = self.first();
        std::iter::from_fn(move || {
            let page = Listed::new(heap, next?);
            next = Some(page.next(chain)).filter(|&next| Some(next) != self.first());
            Some(page)
        })
    }

    /// Adds a page as the last.
    #[inline]
    pub fn push(&mut self, chain: Chain, page: Listed) {
        let Some(first) = self.first().map(|first| Listed::new(page.heap, first)) else {
            self.0 = PageId::pack(Some(page.id));
            return page.join(chain, page);
        };
        Listed::new(page.heap, first.neighbour(chain, PREVIOUS)).join(chain, page);
        page.join(chain, first);
    }

    #[inline]
    pub fn unlink(&mut self, chain: Chain, page: Listed) {
        let (previous, next) = (page.neighbour(chain, PREVIOUS), page.next(chain));
        if next == page.id {
            return *self = Self::default();
        }
        self.rotate_past(chain, page);
        Listed::new(page.heap, previous).join(chain, Listed::new(page.heap, next));
    }

    /// Makes a page the last if it is the first, which changes no link, and says whether it was.
    #[inline]
    pub fn rotate_past(&mut self, chain: Chain, page: Listed) -> bool {
        let is_first = self.first() == Some(page.id);
        if is_first {
            self.0 = page.link(chain, NEXT).load(Relaxed);
        }
        is_first
    }
}
