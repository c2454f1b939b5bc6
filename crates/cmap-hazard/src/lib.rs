#![doc = include_str!("../README.md")]

mod column;
#[allow(unsafe_code)]
mod dispose;
mod index;
#[allow(unsafe_code)]
mod prefetch;
#[allow(unsafe_code)]
mod segments;
#[allow(unsafe_code)]
mod slab;

pub use column::Column;
pub use dispose::{Disposed, dispose};
pub use index::{Absence, Chain, Hint, Index, Walk};
pub use slab::{Locked, OwnedPin, Phase, Pin, Reader, Removed, Retired, Slab, Slot, State};

/// The bits of a key's hash that are kept with its entry. They must be well mixed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyHash(pub u32);

/// What loom replaces.
mod primitive {
    #[cfg(not(loom))]
    pub use std::sync::{
        Mutex, MutexGuard,
        atomic::{AtomicPtr, AtomicU32, AtomicU64, fence},
    };

    #[cfg(loom)]
    pub use loom::{
        cell::UnsafeCell,
        sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, fence},
        sync::{Mutex, MutexGuard},
    };

    /// No caller's code runs under these locks, so poison means nothing.
    pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
        mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    /// Stands between two sequentially consistent accesses. Loom models that order only for fences.
    #[inline(always)]
    pub fn order_store_before_load() {
        #[cfg(loom)]
        fence(std::sync::atomic::Ordering::SeqCst);
    }

    /// The standard cell, with the interface of loom's.
    #[cfg(not(loom))]
    #[repr(transparent)]
    pub struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

    #[cfg(not(loom))]
    impl<T> UnsafeCell<T> {
        pub fn new(value: T) -> Self {
            Self(value.into())
        }

        #[inline(always)]
        pub fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
            read(self.0.get())
        }

        #[inline(always)]
        pub fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
            write(self.0.get())
        }
    }
}
