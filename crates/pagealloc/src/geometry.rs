//! How a heap's size decides the sizes of its pages and its address space.

use crate::os::{os_page_bytes, whole_os_pages};
use crate::{Location, PageId, WORD};

const KIB: usize = 1024;
/// Records up to this size always share pages. Above it, rounding to OS pages wastes under 1/9.
const ALWAYS_SHARED: usize = 32 * KIB;
const FIRST_EXTENT_STRIDE: usize = 128 * KIB;
pub const MAX_RECORD: usize = FIRST_EXTENT_STRIDE << (PageId::CLASSES - 2);
pub const MAX_LIMIT: usize = 16 << 40;

/// The size of an ordinary page under a budget of `limit` bytes.
pub fn page_bytes(limit: usize) -> usize {
    // Just under a round size counts as that size.
    let limit = limit + limit / 64;
    let ideal = (limit / 256).min(64 * KIB).max((limit / 512).min(256 * KIB));
    // Very large heaps need larger pages, or their ids run out.
    (1 << ideal.max(os_page_bytes()).ilog2()).max((limit >> 18).next_power_of_two())
}

/// The fixed layout of each pool.
#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    pub max_limit: usize,
    /// The address space of each shared page, of which a prefix is resident.
    pub stride: usize,
    /// The base-2 logarithm of a granule, the alignment of records, in bytes.
    pub granule_shift: u32,
}

impl Geometry {
    pub fn new(max_limit: usize) -> Self {
        let page = page_bytes(max_limit);
        // Small pages need room to stretch. An odd stride spreads them over the TLB's sets.
        let stride =
            if page < 2 * ALWAYS_SHARED { whole_os_pages(2 * ALWAYS_SHARED + 1) } else { page };
        let mut geometry = Self { max_limit, stride, granule_shift: WORD.ilog2() };
        while (geometry.slots(0) * stride) >> geometry.granule_shift
            > Location::FIRST_EXTENT as usize
        {
            geometry.granule_shift += 1;
        }
        geometry
    }

    /// The largest record that shares a page.
    #[inline]
    pub fn max_shared(&self) -> usize {
        ALWAYS_SHARED.max(self.stride / 8)
    }

    pub fn class_of(&self, bytes: usize) -> usize {
        if bytes <= self.max_shared() {
            return 0;
        }
        1 + bytes.div_ceil(FIRST_EXTENT_STRIDE).next_power_of_two().ilog2() as usize
    }

    pub fn stride_of(&self, class: usize) -> usize {
        if class == 0 { self.stride } else { FIRST_EXTENT_STRIDE << (class - 1) }
    }

    /// The address space of a class.
    pub fn span_of(&self, class: usize) -> usize {
        let slotted = self.stride_of(class) * self.slots(class);
        if class != PageId::CARVED {
            return slotted;
        }
        // However the whole budget lies in an arena, that leaves a gap of this class's stride, and
        // so only larger extents need a class to fall back on. The rest is for runs being released.
        let arena = (slotted + self.max_limit + 8 * FIRST_EXTENT_STRIDE).max(2 * self.max_limit);
        whole_os_pages(arena).min(os_page_bytes().saturating_mul(u32::MAX as usize))
    }

    /// Enough slots for the whole budget to go to one class.
    pub fn slots(&self, class: usize) -> usize {
        let slots = if class == 0 {
            // Sealing can trim a page by a record's size, and a lowered limit means smaller pages.
            let page = page_bytes(self.max_limit);
            let smallest = page.saturating_sub(self.max_shared()).max(page / 2);
            (self.max_limit / smallest).max(1024).min(self.max_limit / os_page_bytes())
        } else if class == PageId::CARVED {
            self.max_limit / self.max_shared()
        } else {
            self.max_limit / self.max_shared().max(self.stride_of(class) / 2)
        };
        slots.clamp(1, PageId::SLOTS)
    }
}
