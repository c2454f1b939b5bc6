//! The usual write: a small value with no deadline, under the default policy, with no listener.
//!
//! It is a third of the instructions of the general one, to which it leaves everything else.

use pagealloc::{Location, Pool, WORD, racy};
use policy_remarc::Score;

use super::key::{Key, Space};
use super::pages::entries_in;
use super::queues::Notes;
use super::record::{Header, Lifetime, Plain, Stored};
use super::write::Attempt;
use super::{Engine, Store};

impl Engine {
    /// Overwrites a plain entry with a value of the same length or, on one node, adds a new
    /// key. `None` means that the write is neither, and nothing was done.
    #[inline(always)]
    pub(super) fn attempt_plainly(
        &self,
        home: &Store,
        key: &Key,
        value: &[u8],
        condition: &mut impl FnMut(Option<&Stored>) -> bool,
    ) -> Option<Attempt> {
        let &Key { bytes, hash, space } = key;
        let home = match &self.numa {
            None => home,
            Some(numa) => self.store(self.guess_owner(numa, home.owner, hash)?),
        };
        let pool = &*home.pool;
        self.prefetch_ghost(hash);
        let mut slot = home.index.lock(hash, move |location| {
            let plain = pool
                .window(location)
                .and_then(|window| Plain::whatever_votes(window, &Key { bytes, hash, space }));
            plain.is_some() || has_key(pool, location, bytes, space)
        });

        if let Some(location) = slot.location() {
            let window = pool.window(location)?;
            let entry = Plain::like(window, key).filter(|entry| entry.is_as_long_as(value))?;
            if !condition(Some(&Stored::at(window))) {
                return Some(Attempt::Declined);
            }
            self.note_write(key);
            if self.numa.is_some() {
                Stored::at(window).mark_rewritten();
            }
            entry.overwrite(value);
            slot.set_score(self.remarc.on_hit(Score::from_bits(slot.score())).bits());
            return Some(Attempt::Written);
        }

        if self.numa.is_some() {
            return None;
        }
        if !condition(None) {
            return Some(Attempt::Declined);
        }
        slot.reserve().ok()?;
        let (mut lane, header) =
            (home.lanes.try_lock()?, Header::new(key, value.len(), &Lifetime::FOREVER));
        let size = (1 + racy::words_for(bytes.len()) + racy::words_for(value.len())) * WORD;
        let (queue, score) = self.remarc.admit(&mut lane.tally, self.ghosts.as_slice(), hash, size);
        let Some(location) = lane.bump(queue, size) else {
            return Some(Attempt::NeedsRoom(home.owner, Some((queue, score))));
        };
        Stored::create(pool.words(location), header, key, value, &Lifetime::FOREVER);
        self.note_write(key);
        slot.set(location, score.bits());
        drop(slot);
        home.counters.add(entries_in(space), 1);
        Some(self.note_append(&mut lane, home, size))
    }
}

#[cold]
#[inline(never)]
fn has_key(pool: &Pool<Notes>, location: Location, bytes: &[u8], space: Space) -> bool {
    Stored::at(pool.words(location)).has_key(&Key { bytes, hash: 0, space })
}
