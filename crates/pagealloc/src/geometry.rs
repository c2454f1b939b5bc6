//! How a heap's size decides the sizes of its pages and its address space.

use crate::os::{os_page_bytes, whole_os_pages};
use crate::page::PLACE_BYTES;
use crate::{Location, PageId, WORD};

const KIB: usize = 1024;
/// Records up to this size always share pages. Above it, rounding to OS pages wastes under 1/9.
const ALWAYS_SHARED: usize = 32 * KIB;
pub const FIRST_EXTENT_STRIDE: usize = 128 * KIB;
pub const MAX_RECORD: usize = FIRST_EXTENT_STRIDE << (PageId::CLASSES - 2);
pub const MAX_LIMIT: usize = 16 << 40;

/// Adds 1/64, so that a limit just under a power of two gets the pages of that power.
fn padded(limit: usize) -> usize {
    limit + limit / 64
}

/// The page size that suits a padded limit: 256 to 1,024 pages, until pages reach 256 KiB.
fn ideal_page(limit: usize) -> usize {
    let ideal = (limit / 256).min(64 * KIB).max((limit / 512).min(256 * KIB));
    1 << ideal.max(os_page_bytes()).ilog2()
}

/// The address space that orphans may take before readers are refused shares. Every live page may have
/// a share by then and become an orphan too, so a class has slots for two budgets beyond this.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    pub pages: usize,
    pub extent_bytes: usize,
    /// Whether 32 bits cannot name that many shared pages. Then no more than `pages` shares of
    /// their records exist at once.
    pub is_by_ticket: bool,
}

fn with_orphans(slots: usize) -> usize {
    2 * slots + slots.div_ceil(2)
}

/// The fixed layout of each pool.
#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    max_limit: usize,
    /// The limit for which bookkeeping is sized at first.
    expected_limit: usize,
    /// Each pool has open pages, so many pools get the pages of a limit this many times smaller.
    crowding: usize,
    /// No ordinary page is larger.
    max_page: usize,
    /// The address space of each shared page, of which a prefix is resident.
    pub stride: usize,
    /// The base-2 logarithm of a granule, the alignment of records, in bytes.
    pub granule_shift: u32,
}

impl Geometry {
    pub fn new(first_limit: usize, max_limit: usize, pools: usize) -> Self {
        let expected_limit = first_limit.saturating_mul(16).min(max_limit);
        // Very large heaps need larger pages, or their ids run out.
        let limit = padded(max_limit);
        let max_page = ideal_page(limit).max((limit >> 18).next_power_of_two());
        // Small pages need room to stretch. An odd stride spreads them over the TLB's sets.
        let is_small = max_page < 2 * ALWAYS_SHARED;
        let stride = if is_small { whole_os_pages(2 * ALWAYS_SHARED + 1) } else { max_page };
        let (crowding, granule_shift) = (pools.div_ceil(4).max(1), WORD.ilog2());
        let mut geometry =
            Self { max_limit, expected_limit, crowding, max_page, stride, granule_shift };
        let slots = geometry.live_slots(PageId::SHARED);
        let span = stride * (slots + slots / 64);
        while span >> geometry.granule_shift > Location::FIRST_EXTENT as usize {
            geometry.granule_shift += 1;
        }
        geometry
    }

    /// The size of an ordinary page under a budget of `limit` bytes.
    pub fn page_bytes(&self, limit: usize) -> usize {
        self.page_for_padded(padded(limit.min(self.max_limit)))
    }

    /// A page takes a whole slot however small it is, so pages grow to fill their slots once there
    /// are 2,048 of them. That keeps the slots for smaller pages few.
    fn page_for_padded(&self, limit: usize) -> usize {
        ideal_page(limit / self.crowding).max(1 << (limit / 2048).max(1).ilog2()).min(self.max_page)
    }

    /// The largest record that shares a page.
    #[inline]
    pub fn max_shared(&self) -> usize {
        ALWAYS_SHARED.max(self.stride / 8)
    }

    pub fn class_of(&self, bytes: usize) -> usize {
        if bytes <= self.max_shared() {
            return PageId::SHARED;
        }
        1 + bytes.div_ceil(FIRST_EXTENT_STRIDE).next_power_of_two().ilog2() as usize
    }

    pub fn stride_of(&self, class: usize) -> usize {
        if class == PageId::SHARED { self.stride } else { FIRST_EXTENT_STRIDE << (class - 1) }
    }

    /// The address space of a class.
    pub fn span_of(&self, class: usize) -> usize {
        if class != PageId::CARVED {
            return self.stride_of(class) * self.slots(class);
        }
        // However the whole budget lies in an arena, that leaves a gap of this class's stride. The rest
        // is for runs being released. Orphans share the room that the worst case does not need.
        let gaps = self.stride_of(class) * self.live_slots(class);
        let arena = (gaps + self.max_limit + 8 * FIRST_EXTENT_STRIDE).max(3 * self.max_limit);
        whole_os_pages(arena.min(PLACE_BYTES.saturating_mul(u32::MAX as usize)))
    }

    pub fn allowance(&self) -> Allowance {
        let (live, all) = (self.live_slots(PageId::SHARED), self.slots(PageId::SHARED));
        let is_by_ticket = all < with_orphans(live);
        let pages = if is_by_ticket { all - live } else { all - 2 * live };
        Allowance { pages, extent_bytes: self.max_limit / 2, is_by_ticket }
    }

    /// The slots for live pages and for orphans.
    pub fn slots(&self, class: usize) -> usize {
        let named = ((Location::FIRST_EXTENT as usize) << self.granule_shift) / self.stride;
        let most = if class == PageId::SHARED { named } else { usize::MAX };
        with_orphans(self.live_slots(class)).min(most).min(PageId::SLOTS)
    }

    /// Enough slots for the whole budget to go to one class.
    fn live_slots(&self, class: usize) -> usize {
        let slots = match class {
            PageId::SHARED => self.shared_slots().min(self.max_limit / os_page_bytes()),
            PageId::CARVED => self.max_limit / self.max_shared(),
            _ => self.max_limit / self.max_shared().max(self.stride_of(class) / 2),
        };
        slots.clamp(1, PageId::SLOTS)
    }

    /// The slots for live pages, while the limit stays near its first value.
    pub fn expected_slots(&self, class: usize) -> usize {
        Self { max_limit: self.expected_limit, ..*self }.live_slots(class)
    }

    /// The most pages arise when a heap is filled at every limit on its way up, since pages keep
    /// their size. So this adds up the pages for each doubling of the limit.
    fn shared_slots(&self) -> usize {
        let end = padded(self.max_limit);
        let doublings = (0..usize::BITS).map(|bit| 1 << bit).take_while(|&limit| limit < end);
        let pages = doublings.map(|limit: usize| {
            // A page with no room to stretch is sealed up to a record short, and trimmed.
            let page = self.page_for_padded(limit).min(self.stride - self.max_shared());
            limit.min(end - limit).div_ceil(page)
        });
        pages.sum()
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    /// Sizes from 64 KiB to `end`, each 1/32 above the last.
    fn sizes(end: usize) -> impl Iterator<Item = usize> {
        let sizes = std::iter::successors(Some(64 * KIB), |size| Some(size + size / 32));
        sizes.take_while(move |&size| size < end).chain([end])
    }

    #[test]
    fn there_are_slots_for_every_limit_on_the_way_to_every_maximum() {
        for (max_limit, pools) in sizes(MAX_LIMIT).flat_map(|size| [(size, 1), (size, 64)]) {
            let geometry = Geometry::new(0, max_limit, pools);
            let (slots, mut pages, mut held) = (geometry.live_slots(PageId::SHARED), 0, 0);
            for limit in sizes(max_limit) {
                let page = geometry.page_bytes(limit).min(geometry.stride - geometry.max_shared());
                let added = (limit - held) / page;
                (pages, held) = (pages + added, held + added * page);
                assert!(pages <= slots, "{pages} of {slots} at {limit} of {max_limit}");
            }
            assert!(max_limit / geometry.max_shared() <= PageId::SLOTS);
            let Allowance { pages, is_by_ticket, .. } = geometry.allowance();
            assert!(pages >= if is_by_ticket { 1000 } else { slots / 2 }, "{pages} of {max_limit}");
        }
    }

    #[test]
    fn the_granule_doubles_where_the_docs_say() {
        for (gibibytes, granule) in [(26, 8), (53, 16), (100, 32), (200, 64), (400, 128)] {
            assert_eq!(1 << Geometry::new(0, gibibytes << 30, 1).granule_shift, granule);
        }
    }
}
