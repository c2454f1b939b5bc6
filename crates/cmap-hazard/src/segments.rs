//! An array that grows without moving, so that readers need no lock.

use std::alloc::{Layout, alloc_zeroed, dealloc, handle_alloc_error};
use std::marker::PhantomData;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use crate::primitive::{AtomicPtr, AtomicU64};

/// The items of the first segment. Each later segment is as long as all before it.
const FIRST: u32 = 8;
const CACHE_LINE: usize = 64;

/// A type whose default can be had from zeroed memory.
///
/// # Safety
///
/// Zero bytes must be a valid value, and the same as the default.
pub unsafe trait Zeroed: Default {}

// SAFETY: an atomic has its integer's representation.
unsafe impl Zeroed for AtomicU64 {}

/// Up to 2^32 items, each its default until it is changed. Items are never dropped.
pub struct Segments<T> {
    /// By the logarithm of an index: where item 0 would be if the segment reached back that far.
    origins: [AtomicPtr<T>; 32],
    items: PhantomData<T>,
}

impl<T> Default for Segments<T> {
    fn default() -> Self {
        Self { origins: std::array::from_fn(|_| AtomicPtr::new(null_mut())), items: PhantomData }
    }
}

#[inline(always)]
fn segment_of(index: u32) -> usize {
    (index | (FIRST - 1)).ilog2() as usize
}

/// A segment's first index and its length.
fn extent(segment: usize) -> (usize, usize) {
    let start = (1 << segment) & !(FIRST as usize - 1);
    (start, start.max(FIRST as usize))
}

impl<T> Segments<T> {
    const ALIGN: usize = if align_of::<T>() > CACHE_LINE { align_of::<T>() } else { CACHE_LINE };

    /// Items are aligned within the block, after a word that holds the block's address. Asked for that
    /// alignment, the system's allocator would write every zero, and so make all the pages resident.
    fn layout(segment: usize) -> Layout {
        let items =
            Layout::array::<T>(extent(segment).1).expect("a segment fits the address space");
        Layout::from_size_align(items.size() + Self::ALIGN, align_of::<*mut u8>())
            .expect("a segment fits the address space")
    }

    /// An item, if its segment has been made.
    #[inline(always)]
    pub fn get(&self, index: u32) -> Option<&T> {
        self.run(index, 1).map(|run| &run[0])
    }

    /// The items from `number * len`, if their segment has been made. `len` divides [`FIRST`].
    #[inline(always)]
    pub fn run(&self, number: u32, len: u32) -> Option<&[T]> {
        assert!(FIRST.is_multiple_of(len));
        let index = number.wrapping_mul(len);
        // Pairs with the release in `make`.
        let origin = self.origins[segment_of(index)].load(Acquire);
        if origin.is_null() {
            return None;
        }
        let first = origin.wrapping_add(index as usize);
        // SAFETY: `make` published this origin for a segment that holds `index`, whose items it had
        // initialised. A segment ends at a multiple of `FIRST`, and so of `len`. Segments stay until
        // `self` is dropped.
        unsafe {
            std::hint::assert_unchecked(!first.is_null());
            Some(std::slice::from_raw_parts(first, len as usize))
        }
    }

    /// # Safety
    ///
    /// `make` gave `origin` for this segment, and nothing refers to the segment any more.
    unsafe fn free(segment: usize, origin: *mut T) {
        let first = origin.wrapping_add(extent(segment).0);
        // SAFETY: `make` wrote the block's address just before the first item, and used this layout.
        unsafe { dealloc(first.cast::<*mut u8>().sub(1).read(), Self::layout(segment)) }
    }
}

impl<T: Zeroed> Segments<T> {
    /// An item, whose segment is made if need be.
    #[inline]
    pub fn get_or_make(&self, index: u32) -> &T {
        self.get(index).unwrap_or_else(|| self.make(index))
    }

    #[cold]
    fn make(&self, index: u32) -> &T {
        let segment = segment_of(index);
        let (layout, (start, len)) = (Self::layout(segment), extent(segment));
        // SAFETY: the layout is at least `ALIGN` bytes long.
        let block = unsafe { alloc_zeroed(layout) };
        if block.is_null() {
            handle_alloc_error(layout);
        }
        let first = block.wrapping_add(Self::ALIGN - block.addr() % Self::ALIGN).cast::<T>();
        // SAFETY: the block is aligned to a word, so `first` lies from one word to `ALIGN` bytes into it.
        unsafe { first.cast::<*mut u8>().sub(1).write(block) };
        if cfg!(loom) {
            // SAFETY: the block has room for `len` items from `first`. Loom's atomics are not plain words.
            (0..len).for_each(|item| unsafe { first.add(item).write(T::default()) });
        }
        // An origin that is null by chance reads as no segment, and ends in the panic below.
        let origin = first.wrapping_sub(start);
        // Pairs with the acquire in `get`.
        if self.origins[segment].compare_exchange(null_mut(), origin, AcqRel, Acquire).is_err() {
            // SAFETY: the segment was made just above, and has not been shared.
            unsafe { Self::free(segment, origin) };
        }
        self.get(index).expect("the segment has been made")
    }
}

impl<T> Drop for Segments<T> {
    fn drop(&mut self) {
        for (segment, origin) in self.origins.iter().map(|origin| origin.load(Relaxed)).enumerate()
        {
            if !origin.is_null() {
                // SAFETY: `make` stored the origin, and every reference to an item borrowed `self`.
                unsafe { Self::free(segment, origin) };
            }
        }
    }
}
