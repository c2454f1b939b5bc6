//! The records that are still shared after they were retired, and the pages that they outlive.
//!
//! A page that is freed with such a record on it becomes an *orphan*. It leaves the budget, keeps only
//! the OS pages under those records, and gives its slot back when the last of them goes. The end of
//! a page that is still in use can be an orphan too.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crossbeam_utils::CachePadded;

use crate::geometry::Allowance;
use crate::os::{Mapping, os_page_bytes, whole_os_pages};
use crate::primitive::{AtomicU64, Mutex, MutexGuard};
use crate::{PageId, WORD};

/// Tickets are counted in this many places, so that readers rarely write the same line.
const TICKET_BOOKS: usize = 16;

/// The most vacated orphans that one call takes back. Any number of values can be dropped between calls.
const VACATED_BATCH: usize = 16;

/// One of a limited number of rights to hold a share. The count of references is the count of tickets.
pub type Ticket = Arc<CachePadded<()>>;

struct Record {
    end: usize,
    page: PageId,
    /// Keeps the record mapped after its heap has gone.
    mapping: Mapping,
}

struct Orphan {
    addresses: Range<usize>,
    /// Otherwise the page's start is still in use.
    is_whole: bool,
}

#[derive(Default)]
struct State {
    /// By address.
    records: BTreeMap<usize, Record>,
    orphans: BTreeMap<PageId, Orphan>,
    /// The orphans that have no memory left, with their offsets in their mappings.
    vacated: Vec<(PageId, Range<usize>)>,
    orphan_pages: usize,
    orphan_extent_bytes: usize,
}

/// The flags and the count mirror `state`, so that the usual calls take no lock. A record is counted
/// before its page can be freed. The flags are only hints.
pub struct Orphanage {
    state: Mutex<State>,
    records: AtomicU64,
    has_vacated: AtomicBool,
    /// Whether orphans have used up the address space that is allowed for them.
    is_full: AtomicBool,
    allowance: Allowance,
    books: Box<[Ticket]>,
}

impl Orphanage {
    pub fn new(allowance: Allowance) -> Arc<Self> {
        let books = if allowance.is_by_ticket { TICKET_BOOKS } else { 0 };
        let books = (0..books).map(|_| Ticket::default()).collect();
        let (state, records, has_vacated, is_full) = Default::default();
        Arc::new(Self { state, records, has_vacated, is_full, allowance, books })
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.books.len() * size_of::<CachePadded<u8>>()
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    /// Whether there is address space for one more share to become an orphan, and its ticket if it
    /// needs one.
    #[inline]
    pub fn admit(&self, reader: usize, is_extent: bool) -> Option<Option<Ticket>> {
        if self.is_full.load(Relaxed) {
            return None;
        }
        if self.books.is_empty() || is_extent { Some(None) } else { self.ticket(reader).map(Some) }
    }

    fn ticket(&self, reader: usize) -> Option<Ticket> {
        let mut books = self.books.iter().cycle().skip(reader % TICKET_BOOKS).take(TICKET_BOOKS);
        // A ticket is taken before the count is read, so that racing readers cannot all take the last.
        let is_allowed = |it: &Ticket| Arc::strong_count(it) <= self.allowance.pages / TICKET_BOOKS;
        books.find_map(|book| Some(book.clone()).filter(is_allowed))
    }

    pub fn add(&self, addresses: Range<usize>, page: PageId, mapping: &Mapping) {
        let record = Record { end: addresses.end, page, mapping: mapping.clone() };
        self.lock().records.insert(addresses.start, record);
        self.records.fetch_add(1, Relaxed);
    }

    /// Forgets a record, after calling `last_write`, and returns its memory if its page is an orphan.
    pub fn remove(&self, address: usize, last_write: impl FnOnce()) {
        let mut state = self.lock();
        last_write();
        let record = state.records.remove(&address).expect("it is listed");
        self.release(&mut state, address, record);
        // Pairs with the acquire in `is_empty`.
        self.records.fetch_sub(1, Release);
    }

    /// Returns what only this record, which is no longer listed, kept of an orphan.
    fn release(&self, state: &mut State, address: usize, Record { end, page, mapping }: Record) {
        let Some(orphan) = state.orphans.get(&page) else { return };
        let (orphaned, is_whole) = (orphan.addresses.clone(), orphan.is_whole);
        let base = mapping.words().as_ptr().addr();
        let own = os_page_start(address).max(orphaned.start)..whole_os_pages(end);
        // Only the nearest records on each side can be on the same OS pages.
        let before = state.records.range(..address).next_back().filter(|it| it.1.page == page);
        let after = state.records.range(end..).next().filter(|it| it.1.page == page);
        let start = before.map_or(own.start, |(_, it)| whole_os_pages(it.end).max(own.start));
        let end = after.map_or(own.end, |(&start, _)| os_page_start(start).min(own.end));
        if start < end {
            mapping.release_piece(start - base..end - base);
        }
        if before.is_none() && after.is_none() {
            state.orphans.remove(&page);
            self.count_orphan(state, page, -orphaned.len().cast_signed());
            if is_whole {
                state.vacated.push((page, orphaned.start - base..orphaned.end - base));
                self.has_vacated.store(true, Relaxed);
            }
        }
    }

    /// Whether no record is listed at all.
    #[inline]
    pub fn is_empty(&self) -> bool {
        // Pairs with the release in `remove`, so that a record's last uses precede the reuse of its page.
        self.records.load(Acquire) == 0
    }

    /// Whether a record within these bytes of a mapping is listed.
    pub fn has_any(&self, mapping: &Mapping, bytes: Range<usize>) -> bool {
        !self.is_empty() && self.lock().records.range(addresses(mapping, bytes)).next().is_some()
    }

    /// Makes an orphan of these bytes of a mapping, which end a page or, if `is_whole`, are all that
    /// is left of a free one. The bytes under no listed record are then back with the system. False,
    /// and nothing is done, if no record keeps any of the page.
    pub fn adopt(
        &self,
        page: PageId,
        mapping: &Mapping,
        bytes: Range<usize>,
        is_whole: bool,
    ) -> bool {
        let (mut state, given) = (self.lock(), addresses(mapping, bytes.clone()));
        let (base, earlier) = (given.start - bytes.start, state.orphans.get(&page));
        let records = state.records.range(..given.end).rev();
        let mut records = records.take_while(|(_, it)| it.end > given.start).peekable();
        if records.peek().is_none() && earlier.is_none() {
            return false;
        }
        let release = |gap: Range<usize>| {
            if !gap.is_empty() {
                mapping.release_piece(gap.start - base..gap.end - base);
            }
        };
        let mut gap_end = given.end;
        for (&start, record) in records {
            release(whole_os_pages(record.end)..gap_end);
            gap_end = os_page_start(start);
        }
        release(given.start..gap_end);
        let addresses = given.start..earlier.map_or(given.end, |it| it.addresses.end);
        if state.orphans.insert(page, Orphan { addresses, is_whole }).is_none() {
            self.count_orphan(&mut state, page, given.len().cast_signed());
        }
        true
    }

    fn count_orphan(&self, state: &mut State, page: PageId, bytes: isize) {
        if page.is_extent() {
            state.orphan_extent_bytes = state.orphan_extent_bytes.wrapping_add_signed(bytes);
        } else {
            state.orphan_pages = state.orphan_pages.wrapping_add_signed(bytes.signum());
        }
        let Allowance { pages, extent_bytes, .. } = self.allowance;
        self.is_full
            .store(state.orphan_pages > pages || state.orphan_extent_bytes > extent_bytes, Relaxed);
    }

    /// Whether [`take_vacated`](Self::take_vacated) is worth a call.
    #[inline]
    pub fn has_vacated(&self) -> bool {
        self.has_vacated.load(Relaxed)
    }

    /// A few of the orphans whose records have all gone.
    pub fn take_vacated(&self) -> Vec<(PageId, Range<usize>)> {
        let vacated = &mut self.lock().vacated;
        if vacated.len() > VACATED_BATCH {
            return vacated.split_off(vacated.len() - VACATED_BATCH);
        }
        self.has_vacated.store(false, Relaxed);
        std::mem::take(vacated)
    }
}

fn os_page_start(address: usize) -> usize {
    address & !(os_page_bytes() - 1)
}

fn addresses(mapping: &Mapping, bytes: Range<usize>) -> Range<usize> {
    debug_assert!(bytes.end <= mapping.words().len() * WORD);
    let base = mapping.words().as_ptr().addr();
    base + bytes.start..base + bytes.end
}
