//! The process's memory, which must stop growing once the soak has warmed up.

use std::alloc::System;
use std::fmt;

use cap::Cap;

use crate::data::MIB;

/// Counts live bytes, which show a leak long before the resident size does.
#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, usize::MAX);

/// The mirrored data, the mirrors' rows and the ledgers vary by less than this.
const HEAP_SLACK: usize = 2 * MIB;
/// The allocator keeps a varying amount of freed memory for each of its arenas.
const RESIDENT_SLACK: usize = 24 * MIB;

/// Bytes, taken while no call is in progress.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    heap: usize,
    resident: usize,
    /// The part of `resident` that the caches do not own up to.
    unaccounted: usize,
}

impl Usage {
    pub fn measure(in_caches: usize) -> Self {
        let usage = memory_stats::memory_stats().expect("the system reports resident memory");
        let resident = usage.physical_mem;
        Self { heap: HEAP.allocated(), resident, unaccounted: resident.saturating_sub(in_caches) }
    }

    pub fn max(self, other: Self) -> Self {
        Self {
            heap: self.heap.max(other.heap),
            resident: self.resident.max(other.resident),
            unaccounted: self.unaccounted.max(other.unaccounted),
        }
    }

    pub fn check_against(self, warm: Self) {
        let steady = self.heap <= warm.heap + HEAP_SLACK
            && self.unaccounted <= warm.unaccounted + RESIDENT_SLACK;
        assert!(steady, "memory has grown to {self} from {warm}");
    }
}

/// Left alone, glibc keeps eight arenas a core, and each creeps up to the most that it has held.
#[allow(unsafe_code)]
pub fn restrain_the_allocator() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes no pointer, and the soak has yet to start the threads that allocate.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 2);
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [heap, resident, unaccounted] =
            [self.heap, self.resident, self.unaccounted].map(|bytes| bytes as f64 / MIB as f64);
        write!(f, "{resident:.1} MiB resident, {unaccounted:.1} outside the caches, {heap:.1} live")
    }
}
