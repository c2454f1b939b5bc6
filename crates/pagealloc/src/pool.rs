//! One node's address space: a region for each class of page, and the pages' bookkeeping.

use std::fmt;
use std::sync::{Mutex, OnceLock};

use topology::NodeId;

use crate::geometry::Geometry;
use crate::os::{Mapping, Placement};
use crate::page_table::PageTable;
use crate::primitive::AtomicU64;
use crate::{Error, Location, Page, PageId, PoolId, WORD};

/// The address space of one class, divided into slots.
pub(crate) struct Region<M> {
    pub mapping: Mapping,
    pub stride: usize,
    pub slots: usize,
    pub pages: PageTable<M>,
    /// The first slot that has never been used. Its holder may add to `pages`.
    pub fresh: Mutex<usize>,
}

impl<M> Region<M> {
    pub fn reserve(
        geometry: &Geometry,
        class: usize,
        placement: &Placement,
    ) -> Result<Self, Error> {
        let (stride, slots) = (geometry.stride_of(class), geometry.slots(class));
        let mapping = Mapping::reserve(geometry.span_of(class), placement)?;
        let pages = PageTable::new(slots, geometry.expected_slots(class))?;
        Ok(Self { mapping, stride, slots, pages, fresh: Mutex::new(0) })
    }

    /// The heap memory of a region with no slot in use.
    pub fn overhead(&self) -> usize {
        size_of::<Self>() + self.pages.overhead()
    }
}

/// The memory of one node, for reading and writing records.
pub struct Pool<M> {
    shared: Region<M>,
    granule_words: u16,
    granules_per_page: u32,
    id: PoolId,
    pub(crate) placement: Placement,
    /// By class. Each is mapped when first needed.
    pub(crate) extents: [OnceLock<Box<Region<M>>>; PageId::CLASSES],
}

impl<M> Pool<M> {
    pub(crate) fn new(
        id: PoolId,
        geometry: &Geometry,
        node: Option<NodeId>,
    ) -> Result<Self, Error> {
        let placement = Placement::new(node);
        Ok(Self {
            shared: Region::reserve(geometry, PageId::SHARED, &placement)?,
            granule_words: ((1 << geometry.granule_shift) / WORD) as u16,
            granules_per_page: (geometry.stride >> geometry.granule_shift) as u32,
            id,
            placement,
            extents: Default::default(),
        })
    }

    #[inline]
    pub(crate) fn region(&self, class: usize) -> Option<&Region<M>> {
        if class == PageId::SHARED {
            Some(&self.shared)
        } else {
            self.extents[class].get().map(|region| &**region)
        }
    }

    /// The words from `location` on: at least the record there, if one was ever allocated, and none
    /// if the location is outside the pool.
    #[inline(always)]
    pub fn words(&self, location: Location) -> &[AtomicU64] {
        match self.shared.mapping.words().get(self.first_word(location)..) {
            Some(words) if !words.is_empty() => words,
            _ => {
                crate::cold_path();
                self.extent_words(location).unwrap_or(&[])
            }
        }
    }

    /// A fixed number of words from `location` on, which spares further bounds checks. It is `None`
    /// for an extent, and near the end of the address space.
    #[inline(always)]
    pub fn window<const WORDS: usize>(&self, location: Location) -> Option<&[AtomicU64; WORDS]> {
        let first = self.first_word(location);
        self.shared.mapping.words().get(first..first + WORDS)?.try_into().ok()
    }

    #[inline(always)]
    fn first_word(&self, location: Location) -> usize {
        location.bits() as usize * usize::from(self.granule_words)
    }

    #[inline(never)]
    fn extent_words(&self, location: Location) -> Option<&[AtomicU64]> {
        let (class, slot) = location.extent()?;
        let region = self.extents[class].get()?;
        let start = match class {
            PageId::CARVED => region.pages.get(slot)?.start(),
            _ => slot * region.stride,
        };
        region.mapping.words().get(start / WORD..)
    }

    /// The page that `location` lies in.
    #[inline]
    pub fn page_of(&self, location: Location) -> PageId {
        let (class, slot) = location.extent().unwrap_or_else(|| {
            (PageId::SHARED, (location.bits() / self.granules_per_page) as usize)
        });
        PageId::new(self.id, class, slot.min(PageId::SLOTS))
    }

    /// A page's bookkeeping, unless the page has never been opened.
    #[inline]
    pub fn page(&self, page: PageId) -> Option<&Page<M>> {
        self.region(page.class())?.pages.get(page.slot())
    }

    /// A page's words, for going through its records.
    #[inline]
    pub fn walk(&self, page: PageId) -> Walk<'_> {
        self.walk_from(self.start(page))
    }

    /// As [`walk`](Self::walk), with offsets that count from a record within a page.
    #[inline]
    pub fn walk_from(&self, start: Location) -> Walk<'_> {
        Walk {
            words: self.words(start),
            start,
            granule_shift: (usize::from(self.granule_words) * WORD).ilog2(),
        }
    }

    /// The location of a page's first record.
    #[inline]
    pub fn start(&self, page: PageId) -> Location {
        if page.is_extent() {
            return page.extent_location();
        }
        Location::from_bits((page.slot() as u32).wrapping_mul(self.granules_per_page))
    }
}

impl<M> fmt::Debug for Pool<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("id", &self.id).finish_non_exhaustive()
    }
}

/// One page, addressed by offsets in bytes.
#[derive(Clone, Copy)]
pub struct Walk<'a> {
    words: &'a [AtomicU64],
    start: Location,
    granule_shift: u32,
}

impl<'a> Walk<'a> {
    /// The words from `offset` on.
    #[inline(always)]
    pub fn words(&self, offset: usize) -> &'a [AtomicU64] {
        self.words.get(offset / WORD..).unwrap_or_default()
    }

    /// The location of the record at `offset`.
    #[inline(always)]
    pub fn location(&self, offset: usize) -> Location {
        Location::from_bits(self.start.bits() + (offset >> self.granule_shift) as u32)
    }

    /// The inverse of [`location`](Self::location).
    pub fn offset(&self, location: Location) -> usize {
        ((location.bits() - self.start.bits()) as usize) << self.granule_shift
    }

    /// The offset of the record after one of `bytes` at `offset`.
    #[inline(always)]
    pub fn after(&self, offset: usize, bytes: usize) -> usize {
        let mask = (1 << self.granule_shift) - 1;
        (offset + bytes + mask) & !mask
    }
}

impl fmt::Debug for Walk<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Walk").field("start", &self.start).finish_non_exhaustive()
    }
}
