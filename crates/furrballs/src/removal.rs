//! Telling the user's listener of entries that have left.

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

    /// The calling thread may have nothing to do with these entries, so a panic stops here.
    fn deliver_to(&mut self, listener: &Listener) {
        for (key, value, cause) in self.0.drain(..) {
            if catch_unwind(AssertUnwindSafe(|| listener(&key, &value, cause))).is_err() {
                tracing::error!(?cause, "the removal listener panicked");
            }
        }
    }
}
