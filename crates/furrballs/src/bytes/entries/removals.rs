//! Entries on their way to the listener, and the memory that they take meanwhile.
//!
//! Small entries are copied, and a writer hands its copies over every 16 KiB. The capacity has a
//! margin for those, and writers wait while slow listeners keep more than that. A large value is never
//! copied: its extent is *held*, and stays charged until the listener has returned.

use std::sync::Arc;

use pagealloc::{Location, WORD};

use crate::Cause;
use crate::bytes::layout::{EntryRef, NodeIndex};
use crate::bytes::pages::{Backlog, Capacity, Pages, held_value};
use crate::core::listener::{Batch, Listener, Show};
use crate::core::wait;

/// A writer hands over its copies once it has this many bytes of them.
const BATCH_BYTES: usize = 16 << 10;
/// A smaller batch is no more than a stack frame, and is not counted.
const UNCOUNTED_BYTES: usize = 1024;

/// Copies of entries, packed: for each, its cause in a byte, two lengths of four bytes, its key and
/// its value.
#[derive(Debug, Default)]
pub struct Copies(Vec<u8>);

impl Copies {
    const CAUSES: [Cause; 4] = [Cause::Evicted, Cause::Expired, Cause::Replaced, Cause::Removed];

    /// The entry must be locked. False if the memory is refused.
    fn push(&mut self, entry: EntryRef, cause: Cause) -> bool {
        // The entry's own header and padding, and one word more, cover the lengths and the copies.
        if self.0.try_reserve(entry.header.bytes() + WORD).is_err() {
            return false;
        }
        self.0.push(cause as u8);
        for len in [entry.header.key_len(), entry.header.value_len()] {
            self.0.extend((len as u32).to_ne_bytes());
        }
        entry.append_key(&mut self.0);
        entry.append_value(&mut self.0);
        true
    }
}

impl Batch for Copies {
    type Key = [u8];
    type Value = [u8];

    fn drain(self, show: Show<Self>) {
        let mut rest = &self.0[..];
        let entries = std::iter::from_fn(move || {
            let cause = Self::CAUSES[usize::from(*rest.split_off_first()?)];
            let mut len =
                || Some(u32::from_ne_bytes(*rest.split_off(..4)?.first_chunk()?) as usize);
            let (key_len, value_len) = (len()?, len()?);
            Some((rest.split_off(..key_len)?, rest.split_off(..value_len)?, cause))
        });
        entries.for_each(|(key, value, cause)| show(key, value, cause));
    }
}

/// What one call has removed and not yet told the listener of.
#[derive(Debug, Default)]
pub struct Removals {
    copies: Copies,
    held: Vec<(NodeIndex, Location, Cause)>,
    /// Whether the memory for any copy was refused.
    has_gaps: bool,
}

impl Removals {
    /// Whether to deliver these before removing more.
    #[inline]
    pub fn is_large(&self) -> bool {
        self.copies.0.len() >= BATCH_BYTES || !self.held.is_empty()
    }
}

/// The listener, and accounts of what it is keeping.
pub struct Notifier {
    listener: Arc<Listener<Copies>>,
    /// The copies that listeners are going through.
    copied: Backlog,
}

impl Notifier {
    pub fn new(listener: Arc<Listener<Copies>>) -> Box<Self> {
        Box::new(Self { listener, copied: Backlog::default() })
    }

    /// Whether the calling thread is inside the listener, and so must not wait for it.
    pub fn is_nested(&self) -> bool {
        self.listener.is_running()
    }

    /// Whether waiting for the listeners is likely to bring room.
    pub fn will_free_memory(&self, pages: &Pages) -> bool {
        pages.held.exceeds(0) && !self.is_nested()
    }

    /// Keeps a locked entry for the listener.
    #[inline(never)]
    pub fn keep(
        &self,
        pages: &Pages,
        (owner, location, entry): (NodeIndex, Location, EntryRef),
        cause: Cause,
        removals: &mut Removals,
    ) {
        let (page, _) = pages.page_at(owner, location);
        // The listener's own calls need their room before the listener can be told of anything.
        if page.is_extent() && entry.header.is_huge() && !self.is_nested() {
            pages.lists().hold(page);
            removals.held.push((owner, location, cause));
        } else if !removals.copies.push(entry, cause) {
            removals.has_gaps = true;
        }
    }

    /// Waits while slow listeners have more copies than the margin allows. The caller holds no lock.
    #[inline]
    pub fn wait_for_margin(&self, pages: &Pages) {
        let allowed = Capacity::listener_margin(pages.budget().limit()).max(BATCH_BYTES);
        wait(|| (!self.copied.exceeds(allowed) || self.is_nested()).then_some(()));
    }

    /// Tells the listener of some removals. The caller holds no lock.
    pub fn deliver(&self, pages: &Pages, Removals { copies, held, has_gaps }: Removals) {
        if has_gaps {
            tracing::error!("the listener missed a removal, for want of memory to copy it to");
        }
        let bytes = copies.0.len();
        if held.is_empty() && bytes == 0 {
            return;
        }
        if held.is_empty() && (bytes <= UNCOUNTED_BYTES || self.is_nested()) {
            return self.listener.deliver(copies);
        }
        self.copied.add(bytes);
        self.listener.run(|show| {
            copies.drain(&|key, value, cause| {
                self.copied.record_progress();
                show(key, value, cause);
            });
            self.copied.remove(bytes);
            for (owner, location, cause) in held {
                let entry = pages.entry_at(owner, location);
                show(&entry.key(), held_value(&entry), cause);
                pages.release_hold(pages.page_at(owner, location).0);
            }
        });
    }

    /// Tells the listener of a value that was never stored.
    pub fn report_unstored(&self, key: &[u8], value: &[u8], cause: Cause) {
        let lens = [key.len(), value.len()].map(|len| (len as u32).to_ne_bytes());
        self.listener.deliver(Copies([&[cause as u8], lens.as_flattened(), key, value].concat()));
    }
}
