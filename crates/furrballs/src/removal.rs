//! Telling the user's listener of entries that have left.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crate::Value;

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
    static RUNNING: RefCell<Vec<(usize, Removals)>> = const { RefCell::new(Vec::new()) };
}

/// Copies of entries that left under a lock, kept until the thread holds none.
#[derive(Debug, Default)]
pub(crate) struct Removals(Vec<(Value, Value, Cause)>);

impl Removals {
    pub fn push(&mut self, key: Value, value: Value, cause: Cause) {
        self.0.push((key, value, cause));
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
        if self.0.is_empty() {
            return;
        }
        let id = Arc::as_ptr(listener).addr();
        let deferred = RUNNING.try_with(|running| {
            let mut running = running.borrow_mut();
            let backlog = running.iter_mut().find(|(other, _)| *other == id);
            let deferred = backlog.map(|(_, backlog)| backlog.0.append(&mut self.0)).is_some();
            if !deferred {
                running.push((id, Self::default()));
            }
            deferred
        });
        if deferred == Ok(true) {
            return;
        }
        while !self.0.is_empty() {
            for (key, value, cause) in self.0.drain(..) {
                // The calling thread may have nothing to do with this entry, so a panic stops here.
                if catch_unwind(AssertUnwindSafe(|| listener(&key, &value, cause))).is_err() {
                    tracing::error!(?cause, "the removal listener panicked");
                }
            }
            let _ = RUNNING.try_with(|running| {
                running.borrow_mut().last_mut().map(|(_, backlog)| self.0.append(&mut backlog.0))
            });
        }
        let _ = RUNNING.try_with(|running| running.borrow_mut().pop());
    }
}
