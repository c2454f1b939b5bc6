//! Telling the user's listener of entries that have left.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use pagealloc::WORD;

use crate::engine::Stored;

/// Why an entry left the cache. Moving to another node is not leaving.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cause {
    /// The policy chose it to make room.
    Evicted,
    /// Its deadline passed. This wins over the other causes.
    Expired,
    /// Its key was given another value.
    Replaced,
    /// The caller removed it, or an insert that would have replaced it was refused.
    Removed,
}

pub(crate) type Listener = Arc<dyn Fn(&[u8], &[u8], Cause) + Send + Sync>;

thread_local! {
    /// The addresses of the listeners that this thread is inside, and what each has yet to be told.
    static RUNNING: RefCell<Vec<(usize, VecDeque<Removals>)>> = const { RefCell::new(Vec::new()) };
}

/// Copies of entries that left under a lock, kept until the thread holds none. They are packed, since
/// one large write can evict millions.
#[derive(Debug, Default)]
pub(crate) struct Removals {
    /// For each: its cause in a byte, two lengths of four bytes, its key and its value.
    packed: Vec<u8>,
    /// Whether the memory for any copy was refused.
    has_gaps: bool,
}

impl Removals {
    /// The entry must be locked.
    #[inline(never)]
    pub fn push(&mut self, entry: Stored, cause: Cause) {
        // The entry's own header and padding, and one word more, cover the lengths and the copies.
        if self.packed.try_reserve(entry.header.bytes() + WORD).is_err() {
            self.has_gaps = true;
            return;
        }
        self.packed.push(cause as u8);
        for len in [entry.header.key_len(), entry.header.value_len()] {
            self.packed.extend((len as u32).to_ne_bytes());
        }
        entry.append_key(&mut self.packed);
        entry.append_value(&mut self.packed);
    }

    fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8], Cause)> {
        const CAUSES: [Cause; 4] =
            [Cause::Evicted, Cause::Expired, Cause::Replaced, Cause::Removed];
        let mut rest = &self.packed[..];
        std::iter::from_fn(move || {
            let cause = CAUSES[usize::from(*rest.split_off_first()?)];
            let mut len =
                || Some(u32::from_ne_bytes(*rest.split_off(..4)?.first_chunk()?) as usize);
            let (key_len, value_len) = (len()?, len()?);
            Some((rest.split_off(..key_len)?, rest.split_off(..value_len)?, cause))
        })
    }

    #[inline]
    pub fn deliver(&mut self, listener: &Option<Listener>) {
        if let Some(listener) = listener {
            self.deliver_to(listener);
        }
    }

    /// What the listener's own calls remove waits until it has returned. Otherwise one that inserts
    /// into a full cache would recurse without bound, and one that holds a lock would wait for itself.
    fn deliver_to(&mut self, listener: &Listener) {
        if std::mem::take(&mut self.has_gaps) {
            tracing::error!("the listener missed a removal, for want of memory to copy it to");
        }
        if self.packed.is_empty() {
            return;
        }
        let (id, mut next) = (Arc::as_ptr(listener).addr(), Some(std::mem::take(self)));
        let _ = RUNNING.try_with(|running| {
            let mut running = running.borrow_mut();
            match running.iter_mut().find(|(other, _)| *other == id) {
                Some((_, backlog)) => backlog.extend(next.take()),
                None => running.push((id, VecDeque::new())),
            }
        });
        if next.is_none() {
            return;
        }
        while let Some(removals) = next {
            for (key, value, cause) in removals.iter() {
                // The calling thread may have nothing to do with this entry, so a panic stops here.
                if catch_unwind(AssertUnwindSafe(|| listener(key, value, cause))).is_err() {
                    tracing::error!(?cause, "the removal listener panicked");
                }
            }
            let deferred =
                RUNNING.try_with(|running| running.borrow_mut().last_mut()?.1.pop_front());
            next = deferred.ok().flatten();
        }
        let _ = RUNNING.try_with(|running| running.borrow_mut().pop());
    }
}
