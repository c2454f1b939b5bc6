//! Refilling the holes of pages that were swept in place.
//!
//! Such a page keeps its survivors where they are. A lane then puts new entries of the main queue
//! between them, and the page goes back to the end of that queue.

use std::sync::atomic::AtomicU64;

use pagealloc::{Location, PageId, Pool, WORD, Walk};

use super::PageMeta;
use crate::bytes::layout::{EntryRef, Hole};

/// The most pages that a lane refills at once.
const PAGES: usize = 3;
/// The most holes that a lane chooses among, when entries differ in size.
const CHOICES: usize = 8;

/// A page that is off the lists while its holes are filled.
#[derive(Clone, Copy, Debug)]
pub struct Refill {
    pub page: PageId,
    /// The offset of the first hole that has not been a choice yet.
    next: Option<usize>,
    /// The bytes of holes that have been filled, which the page still counts as garbage.
    pub filled: usize,
}

impl Refill {
    /// Makes holes of a taken page's dead entries. `None` if it has none. The page's pins must be looked
    /// for before any hole is filled.
    pub fn prepare(page: PageId, walk: Walk, filled: usize) -> Option<Self> {
        let (words, mut offset) = (walk.words(0), 0);
        let (mut first, mut last) = (None, None::<(usize, usize)>);
        let write = |(start, end): (usize, usize), next| {
            Hole { bytes: end - start, next }.write(&words[start / WORD]);
        };
        while offset < filled {
            let (start, entry) = (offset, EntryRef::on(words, offset));
            offset = walk.after(start, entry.header.slot_bytes());
            if !entry.is_reusable() {
                continue;
            }
            match &mut last {
                Some((_, end)) if *end == start => *end = offset,
                _ => match last.replace((start, offset)) {
                    Some(before) => write(before, start),
                    None => first = Some(start),
                },
            }
        }
        write(last?, 0);
        Some(Self { page, next: first, filled: 0 })
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Choice {
    location: Location,
    bytes: u32,
    /// Its page's place in `Holes::pages`.
    page: u32,
}

/// The holes that one lane has to fill.
#[derive(Debug, Default)]
pub struct Holes {
    /// Whether any hole may be left.
    any: bool,
    choices: [Choice; CHOICES],
    len: usize,
    pages: [Option<Refill>; PAGES],
    /// The place of the page whose holes are taken up next. Pages take turns, oldest first.
    oldest: usize,
    /// The pages that are held, and how many may be.
    held: usize,
    most: usize,
    /// Whether a page may have run out of holes since [`take_spent`](Self::take_spent) last gave none.
    has_spent: bool,
}

impl Holes {
    /// Takes a page, unless there is no place for one.
    pub fn add(&mut self, refill: Refill) -> bool {
        let mut places = (0..PAGES).map(|step| (self.oldest + step) % PAGES);
        let Some(place) = places.find(|&place| self.pages[place].is_none()) else { return false };
        (self.pages[place], self.any) = (Some(refill), true);
        self.held += 1;
        true
    }

    pub fn pages(&self) -> impl Iterator<Item = &Refill> {
        self.pages.iter().flatten()
    }

    /// Sets how many pages may be refilled at once.
    pub fn limit(&mut self, pages: usize) {
        self.most = pages.min(PAGES);
    }

    /// Whether the lane can take another page.
    #[inline]
    pub fn has_place(&self) -> bool {
        self.held < self.most
    }

    /// Gives up one page that has no hole left.
    #[inline]
    pub fn take_spent(&mut self) -> Option<Refill> {
        let page = self.has_spent.then(|| self.take_page(|_| false))?;
        self.has_spent = page.is_some();
        page
    }

    /// Gives up one page that has no hole left or that `chosen` picks.
    pub fn take_page(&mut self, chosen: impl Fn(&Refill) -> bool) -> Option<Refill> {
        let is_done = |&place: &usize| {
            let has_choice = self.choices[..self.len].iter().any(|it| it.page as usize == place);
            self.pages[place].is_some_and(|it| (it.next.is_none() && !has_choice) || chosen(&it))
        };
        let place = (0..PAGES).find(is_done)?;
        for index in (0..self.len).rev() {
            if self.choices[index].page as usize == place {
                self.discard(index);
            }
        }
        self.held -= 1;
        self.pages[place].take()
    }

    #[inline]
    fn discard(&mut self, index: usize) {
        let page = &self.pages[self.choices[index].page as usize];
        self.has_spent |= page.is_some_and(|it| it.next.is_none());
        self.len -= 1;
        self.choices[index] = self.choices[self.len];
    }

    /// Whether a hole has room for `bytes`. If so, [`fill`](Self::fill) succeeds.
    pub fn has_room(&mut self, pool: &Pool<PageMeta>, bytes: usize) -> bool {
        self.any && self.choose(pool, bytes).is_some()
    }

    /// Allocates `bytes` from the hole that they fit best.
    #[inline(always)]
    pub fn fill(&mut self, pool: &Pool<PageMeta>, bytes: usize) -> Option<Location> {
        if self.any { self.fill_best(pool, bytes) } else { None }
    }

    #[inline(never)]
    fn fill_best(&mut self, pool: &Pool<PageMeta>, bytes: usize) -> Option<Location> {
        let index = self.choose(pool, bytes)?;
        let choice = &mut self.choices[index];
        let refill = self.pages[choice.page as usize].as_mut().expect("a choice has its page");
        let (location, walk) = (choice.location, pool.walk_from(choice.location));
        let bytes = walk.after(0, bytes);
        refill.filled += bytes;
        (choice.location, choice.bytes) = (walk.location(bytes), choice.bytes - bytes as u32);
        match choice.bytes {
            0 => self.discard(index),
            rest => Hole { bytes: rest as usize, next: 0 }.write(first_word(walk, bytes)),
        }
        Some(location)
    }

    /// The smallest choice that fits. When none does, the smallest of all is given up, so that holes
    /// which nothing fits cannot keep their pages off the lists.
    #[inline(always)]
    fn choose(&mut self, pool: &Pool<PageMeta>, bytes: usize) -> Option<usize> {
        let smallest = |holes: &Self, bytes: usize| {
            let fitting = (0..holes.len).filter(|&it| holes.choices[it].bytes as usize >= bytes);
            fitting.min_by_key(|&index| holes.choices[index].bytes)
        };
        if let Some(index) = smallest(self, bytes) {
            return Some(index);
        }
        let mut may_discard = true;
        loop {
            if self.len == CHOICES || !self.take_up_hole(pool) {
                let Some(index) = smallest(self, 0).filter(|_| may_discard) else { break };
                self.discard(index);
                may_discard = false;
            } else if self.choices[self.len - 1].bytes as usize >= bytes {
                return Some(self.len - 1);
            }
        }
        self.any = self.len > 0;
        None
    }

    /// Makes the next hole a choice, if there is one.
    #[inline(always)]
    fn take_up_hole(&mut self, pool: &Pool<PageMeta>) -> bool {
        for _ in 0..PAGES {
            if let Some(Refill { page, next: next @ Some(_), .. }) = &mut self.pages[self.oldest]
                && let Some(offset) = *next
            {
                let walk = pool.walk(*page);
                let hole = Hole::at(first_word(walk, offset));
                *next = Some(hole.next).filter(|&next| next != 0);
                let (location, bytes) = (walk.location(offset), hole.bytes as u32);
                self.choices[self.len] = Choice { location, bytes, page: self.oldest as u32 };
                self.len += 1;
                return true;
            }
            self.oldest = (self.oldest + 1) % PAGES;
        }
        false
    }
}

#[inline(always)]
fn first_word(walk: Walk<'_>, offset: usize) -> &AtomicU64 {
    &walk.words(offset)[0]
}
