//! Everything that changes where rows live without changing what reads return.

use std::time::SystemTime;

use bytes::Bytes;

use super::{Embedded, State, copy};
use crate::{Row, Slot, Slots};

/// Why an [`Embedded`] store did not change shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ReshapeError {
    /// A [`Migration`] is in progress.
    #[error("slots are being moved")]
    Busy,
    /// The shard's index is not below the number of shards.
    #[error("there is no shard {0}")]
    NoSuchShard(usize),
    /// A store has from 1 to [`Slot::COUNT`] shards.
    #[error("{0} shards is outside the limits of 1 to {max}", max = Slot::COUNT)]
    ShardCount(usize),
    /// There has been no resize since the last undo.
    #[error("there is no resize to undo")]
    NothingToUndo,
}

pub(super) struct Move {
    slots: Slots,
    from: usize,
    to: usize,
    switched: bool,
}

impl Move {
    pub(super) fn undrained_source(&self, key: &[u8]) -> Option<usize> {
        (self.switched && self.slots.covers(key)).then_some(self.from)
    }
}

/// Slots on their way to another shard, from [`Embedded::move_slots`]. Dropping it completes the
/// move.
#[derive(Debug)]
pub struct Migration(Embedded);

impl Embedded {
    /// In every shard, splits the leaf whose range holds `key` so that a leaf starts there.
    pub fn split_at(&self, key: impl AsRef<[u8]>) {
        let key = copy(key);
        let tree = &mut self.0.write().tree;
        (0..tree.shards.len()).for_each(|shard| tree.split(shard, key.clone()));
    }

    /// Gives every leaf a new epoch, as if the store had been reloaded.
    pub fn restart(&self) {
        self.0.write().tree.leaves_mut().for_each(|leaf| leaf.log.restart());
    }

    /// Removes tombstones, and rows that have expired by `now`. An older write that arrives
    /// afterwards is no longer outranked by them.
    pub fn purge(&self, now: SystemTime) -> Result<(), ReshapeError> {
        let mut state = self.0.write();
        let State { tree, commits, .. } = state.at_rest()?;
        for shard in 0..tree.shards.len() {
            for (key, row) in tree.rows_in(shard, &Slot::all().collect()) {
                if row.value_at(now).is_none() {
                    tree.set(shard, key, None, *commits);
                }
            }
        }
        Ok(())
    }

    /// The shard that owns `key`.
    pub fn shard_of(&self, key: impl AsRef<[u8]>) -> usize {
        self.0.read().tree.shard_of(key.as_ref())
    }

    /// Begins to move those of `slots` that shard `from` owns to shard `to`, by copying their rows.
    /// Moving slots to a shard that they once left folds them back.
    pub fn move_slots(
        &self,
        slots: impl IntoIterator<Item = Slot>,
        from: usize,
        to: usize,
    ) -> Result<Migration, ReshapeError> {
        let slots: Slots = slots.into_iter().collect();
        let mut state = self.0.write();
        let state = state.at_rest()?;
        if from.max(to) >= state.tree.shards.len() {
            return Err(ReshapeError::NoSuchShard(from.max(to)));
        }
        let owned = state.tree.slots_of(from);
        let slots = slots.iter().filter(|&slot| from != to && owned.contains(slot)).collect();
        state.moving = Some(Move { slots, from, to, switched: false });
        state.copy_moving_rows(|_| true);
        Ok(Migration(self.clone()))
    }

    /// Copies the data to a new tree of `shards` shards and points the alias at it.
    pub fn resize(&self, shards: usize) -> Result<(), ReshapeError> {
        if !(1..=Slot::COUNT).contains(&shards) {
            return Err(ReshapeError::ShardCount(shards));
        }
        let mut state = self.0.write();
        let state = state.at_rest()?;
        let mut next = state.tree.sibling(state.trees, shards);
        state.trees += 1;
        next.copy_from(&state.tree, state.commits);
        state.tree.touch(state.commits);
        state.previous = Some(std::mem::replace(&mut state.tree, next));
        Ok(())
    }

    /// Points the alias back at the tree before the last resize, with the writes made since, and
    /// discards the resized copy.
    pub fn undo_resize(&self) -> Result<(), ReshapeError> {
        let mut state = self.0.write();
        let state = state.at_rest()?;
        let mut previous = state.previous.take().ok_or(ReshapeError::NothingToUndo)?;
        previous.copy_from(&state.tree, state.commits);
        state.tree.touch(state.commits);
        state.discarded.push(std::mem::replace(&mut state.tree, previous).id);
        Ok(())
    }
}

impl Migration {
    /// Seals the slots at the source and routes them to the destination, if that has not been done.
    /// Writes that the source took since the copy reach the destination when the move completes.
    pub fn switch(&mut self) {
        let state = &mut *self.0.0.write();
        if state.moving.as_ref().is_some_and(|moving| moving.switched) {
            return;
        }
        // A key that the destination lacks would be a false miss, so those cannot wait.
        state.copy_moving_rows(|held| held.is_none());
        let Some(Move { slots, from, to, switched }) = &mut state.moving else { return };
        *switched = true;
        state.tree.shards[*from].iter_mut().for_each(|leaf| leaf.log.seal(slots));
        state.tree.shards[*to].iter_mut().for_each(|leaf| leaf.log.unseal(slots));
        slots.iter().for_each(|slot| state.tree.shard_of_slot[slot.index()] = *to);
        state.tree.touch(state.commits);
    }
}

impl Drop for Migration {
    fn drop(&mut self) {
        self.switch();
        let mut state = self.0.0.write();
        state.copy_moving_rows(|held| held.is_some_and(|row| row.migrated));
        state.moving = None;
    }
}

impl State {
    fn at_rest(&mut self) -> Result<&mut Self, ReshapeError> {
        if self.moving.is_some() { Err(ReshapeError::Busy) } else { Ok(self) }
    }

    /// Gives the destination the source's state of each moving key for which `replace` accepts
    /// what the destination holds.
    fn copy_moving_rows(&mut self, replace: impl Fn(Option<&Row>) -> bool) {
        let Some(Move { slots, from, to, .. }) = &self.moving else { return };
        let rows = self.tree.rows_in(*from, slots).into_iter().chain(self.tree.rows_in(*to, slots));
        for key in rows.map(|(key, _)| key).collect::<Vec<Bytes>>() {
            let row_in = |shard| self.tree.leaf_of(shard, &key).rows.get(&key);
            let row = row_in(*from).map(|row| Row { migrated: true, ..row.clone() });
            if replace(row_in(*to)) && row_in(*to) != row.as_ref() {
                self.tree.set(*to, key, row, self.commits);
            }
        }
    }
}
