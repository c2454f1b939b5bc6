//! How keys are hashed, and how an entry lies in a page.
//!
//! `docs/architecture.md` says who uses which bits of a hash.

mod entry;
mod header;
mod hole;
mod key;
mod small;

use cmap_seqlock::Candidate;
pub use gravity::Owner as NodeIndex;

pub use self::entry::{EMPTY_BUFFER, EntryRef, MAX_ENTRY, MAX_KEY, MAX_SMALL_KEY, NewEntry};
pub use self::header::Header;
pub use self::hole::Hole;
pub use self::key::{Hasher, Key, Namespace};
pub use self::small::SmallEntry;

/// Evidence that an entry has been reachable and unchanged since it was found.
pub trait Validate {
    /// Whether all that was read of the entry so far is one version of it.
    fn validate(&self) -> bool;

    /// The optimistic read: `copy` may see anything at all, and its result is kept only if the entry
    /// turns out to have stood still.
    #[inline(always)]
    fn read<T>(&self, copy: impl FnOnce() -> Option<T>) -> Option<T> {
        let copied = copy()?;
        // Not `Option::filter`, which the compiler may decline to inline.
        if self.validate() { Some(copied) } else { None }
    }
}

impl Validate for Candidate<'_> {
    #[inline(always)]
    fn validate(&self) -> bool {
        self.is_current()
    }
}
