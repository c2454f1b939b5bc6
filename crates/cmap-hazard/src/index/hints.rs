//! Where entries' keys and values probably point, on the cache line after their bucket.
//!
//! A hit waits for the bucket, then for the entry, and then for what that points to, such as a `String`'s
//! text or an `Arc`'s counts. With a hint the last two loads start together. A hint is only ever
//! prefetched, so one that is stale or wrong does no harm, and none needs a lock.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::KeyHash;
use crate::prefetch::{self, Intent, may_point};

const CELLS: usize = 16;
/// A cell counts in these from the start of the window.
const UNIT: u64 = 16;
/// The window's length and alignment: 64 GiB.
const WINDOW: u64 = UNIT << u32::BITS;
/// One in this many items that point outside the window moves it, so it follows most of the writes.
const MOVE_SAMPLE: u32 = 256;
/// glibc can serve a smaller allocation with a block that this thread freed from another's heap.
const PROBE_BYTES: usize = 1100;
/// An `Arc`'s contents follow two counts, and can be on the next cache line.
const COUNTS: usize = 2 * size_of::<usize>();

/// Where an entry's key and value probably point: see [`Index::hint`](crate::Index::hint).
#[derive(Clone, Copy, Debug, Default)]
pub struct Hint {
    key: u32,
    value: u32,
}

/// The addresses that a hint can name: those near where the allocator puts writers' small objects.
#[derive(Default)]
pub struct Window {
    start: AtomicU64,
    /// The cell of an item with no pointer. Its page was mapped, so no page table is walked in vain.
    nowhere: AtomicU32,
}

impl Window {
    pub fn new() -> Self {
        let window = Self::default();
        window.move_to_this_thread();
        window
    }

    /// Threads' heaps can lie far apart, as glibc's main one does from the others.
    #[cold]
    fn move_to_this_thread(&self) {
        let probe = std::hint::black_box(Box::<[u8; PROBE_BYTES]>::new_uninit());
        let address = (&raw const *probe).addr() as u64;
        let start = address - address % WINDOW;
        if self.start.load(Relaxed) != start {
            self.start.store(start, Relaxed);
            self.nowhere.store((address / UNIT) as u32, Relaxed);
        }
    }

    #[inline(always)]
    pub fn hint<K, V>(&self, hash: KeyHash, (key, value): &mut (K, V)) -> Hint {
        Hint { key: self.cell(hash, key), value: self.cell(hash, value) }
    }

    /// Takes the first word that lies in the window for a pointer.
    #[inline(always)]
    fn cell<T>(&self, hash: KeyHash, item: &mut T) -> u32 {
        if !may_point::<T>() {
            return 0;
        }
        let start = self.start.load(Relaxed);
        let cell = |word: usize| u32::try_from((word as u64).wrapping_sub(start) / UNIT).ok();
        prefetch::words(item).find_map(cell).unwrap_or_else(|| {
            if hash.0.is_multiple_of(MOVE_SAMPLE) {
                self.move_to_this_thread();
            }
            self.nowhere.load(Relaxed)
        })
    }

    #[inline(always)]
    fn address(&self, cell: u32) -> *const u8 {
        std::ptr::without_provenance((self.start.load(Relaxed) + u64::from(cell) * UNIT) as usize)
    }
}

/// The hints of one bucket, by position. If both keys and values point, only eight positions have any.
#[repr(C, align(64))]
pub struct Hints<K, V>([AtomicU32; CELLS], PhantomData<fn(K, V)>);

impl<K, V> Hints<K, V> {
    pub const ARE_KEPT: bool = may_point::<K>() || may_point::<V>();
    const POSITIONS: usize = if may_point::<K>() && may_point::<V>() { CELLS / 2 } else { CELLS };

    /// A later position reads an earlier one's cells, which costs less than a branch would.
    #[inline(always)]
    fn cells(&self, position: usize) -> [Option<&AtomicU32>; 2] {
        let first = position % Self::POSITIONS;
        [
            may_point::<K>().then(|| &self.0[first]),
            may_point::<V>().then(|| &self.0[first + CELLS - Self::POSITIONS]),
        ]
    }

    #[inline(always)]
    pub fn get(&self, position: usize) -> Hint {
        let load = |cell: Option<&AtomicU32>| cell.map_or(0, |cell| cell.load(Relaxed));
        let [key, value] = self.cells(position);
        Hint { key: load(key), value: load(value) }
    }

    #[inline(always)]
    pub fn set(&self, position: usize, hint: Hint) {
        for (cell, new) in self.cells(position).into_iter().zip([hint.key, hint.value]) {
            if let Some(cell) = cell.filter(|_| position < Self::POSITIONS) {
                cell.store(new, Relaxed);
            }
        }
    }

    /// Starts to load what the entry at a position points to. The intent is for its value.
    #[inline(always)]
    pub fn follow(&self, position: usize, window: &Window, intent: Intent) {
        let hint = self.get(position);
        if may_point::<K>() {
            prefetch::line(window.address(hint.key));
        }
        if may_point::<V>() {
            let address = window.address(hint.value);
            intent.prefetch(address);
            if intent == Intent::Read {
                prefetch::line(address.wrapping_add(COUNTS));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(window: &Window, cell: u32, target: *const u8) -> bool {
        target.addr().wrapping_sub(window.address(cell).addr()) < UNIT as usize
    }

    #[test]
    #[cfg(all(any(target_arch = "x86_64", target_arch = "aarch64"), not(loom)))]
    fn a_window_finds_the_writers_heap_and_hints_name_what_entries_own() {
        let window = Window { start: (1 << 60).into(), nowhere: 0.into() };
        let mut entry = (String::with_capacity(PROBE_BYTES), Box::new([0u8; PROBE_BYTES]));
        window.hint(KeyHash(MOVE_SAMPLE), &mut entry);
        let hints = Hints::<String, Box<[u8; PROBE_BYTES]>>(Default::default(), PhantomData);
        hints.set(3, window.hint(KeyHash(1), &mut entry));
        hints.set(3 + CELLS / 2, Hint::default());
        assert!(names(&window, hints.get(3).key, entry.0.as_ptr()));
        assert!(names(&window, hints.get(3).value, entry.1.as_ptr()));
    }
}
