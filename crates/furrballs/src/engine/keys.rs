//! Listing the keys in the order of their hashes, which no resize, sweep or migration changes.

use super::Engine;
use super::key::Space;
use crate::Value;

/// The keys that are copied at once, on average.
const BATCH: u64 = 32;
/// One past the largest high half of a hash.
const END: u64 = 1 << 32;

/// A position among the keys.
#[derive(Debug, Default)]
pub struct KeyCursor {
    /// The high half of the first hash that has not been listed.
    position: u64,
    batch: Vec<Value>,
}

impl KeyCursor {
    pub fn next(&mut self, engine: &Engine, space: Space) -> Option<Value> {
        while self.batch.is_empty() && self.position < END {
            self.position = engine.list_keys(self.position, space, &mut self.batch);
        }
        self.batch.pop()
    }
}

impl Engine {
    /// Copies the keys of a short range of hashes, and returns where it ends.
    fn list_keys(&self, start: u64, space: Space, keys: &mut Vec<Value>) -> u64 {
        let homes: usize = self.stores.iter().map(|store| store.index.homes()).sum();
        let mut end = END.min(start + (END * BATCH / 7).div_ceil(homes as u64));
        // With the stripe locked, no key of the range can move to a node that has been passed.
        let _stripe = self.numa.as_ref().map(|numa| {
            end = end.min((numa.stripes.last_beside(start << 32) >> 32) + 1);
            numa.stripes.lock(start << 32)
        });
        for owner in self.homes.all() {
            self.store(owner).index.visit(start..end, |location, range| {
                let entry = self.entry_at(owner, location);
                if entry.header.space() == space
                    && range.contains(&(entry.hash(&self.hasher) >> 32))
                {
                    keys.push(entry.key());
                }
            });
        }
        end
    }
}
