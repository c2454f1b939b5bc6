//! Hits through the leaves' [doors](Door): no row, no reference count and no shared write.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use super::Core;
use super::router::Directory;
use super::stats::Event;
use crate::leaf::{Door, Pass};
use crate::payloads::{Scope, Take};
use crate::{Payloads, Tag};

/// A thread's own reference to the directory.
pub(super) type Seat = RefCell<Option<Arc<Directory>>>;

impl<S: Payloads> Core<S> {
    /// The value of `key`, if it is resident behind an open door.
    #[inline(always)]
    pub(super) fn express<T: Take<S>>(
        &self,
        key: &[u8],
        window: Duration,
        take: &mut T,
    ) -> Option<T::Output> {
        let seat = self.seats.get()?.borrow();
        let directory = seat.as_deref()?;
        let (_, pass) = self.enter(directory, key, window)?;
        let accept = |tag| {
            let hit = self.is_live(tag) && directory.since().is_some();
            if hit {
                self.count(Event::Hit, 1);
            }
            hit
        };
        pass.scope.name(key, |name| take.stored(&self.context.payloads, name, accept))
    }

    /// The values of `keys`, if all are resident behind doors that stay open throughout, and no
    /// leaf is behind another's batches.
    pub(super) fn express_many<K: AsRef<[u8]>>(
        &self,
        keys: &[K],
        window: Duration,
    ) -> Option<Vec<Option<S::Value>>> {
        let seat = self.seats.get()?.borrow();
        let directory = seat.as_deref()?;
        let mut passes = Vec::with_capacity(keys.len());
        let mut spelled = Vec::with_capacity(keys.len() * 32);
        for key in keys.iter().map(K::as_ref) {
            let (door, pass) = self.enter(directory, key, window)?;
            pass.scope.name(key, |name| spelled.extend_from_slice(name));
            passes.push((door, pass, Scope::BYTES + key.len()));
        }
        let mut rest = &spelled[..];
        let names: Option<Vec<_>> = passes.iter().map(|it| rest.split_off(..it.2)).collect();

        let mut values = Vec::with_capacity(keys.len());
        self.context.payloads.get_many(&names?, |position, tag, bytes| {
            if position == values.len() && self.is_live(tag) {
                values.push(Some(bytes.into()));
            }
        });
        let (mut applied, mut committed) = (0, u64::MAX);
        for (door, pass, _) in passes {
            let batches = door.leave(pass)?;
            (applied, committed) = (applied.max(batches.applied), committed.min(batches.committed));
        }
        directory.since().filter(|_| values.len() == keys.len() && applied <= committed)?;
        self.count(Event::Hit, values.len());
        Some(values)
    }

    #[inline(always)]
    fn enter<'a>(
        &self,
        directory: &'a Directory,
        key: &[u8],
        window: Duration,
    ) -> Option<(&'a Door, Pass)> {
        let door = &*directory.doors[directory.routes.position(key)];
        Some((door, door.enter(directory.since()?, window, &*self.context.clock)?))
    }

    #[inline(always)]
    pub(super) fn is_live(&self, tag: Tag) -> bool {
        tag.expires.is_none_or(|at| crate::clock::unix_nanos(self.context.clock.wall()) < at)
    }

    /// Gives this thread the current directory, unless it is inside a read of the old one.
    pub(super) fn take_seat(&self, directory: &Arc<Directory>) {
        if let Ok(mut seat) = self.seats.get_or_default().try_borrow_mut()
            && !seat.as_ref().is_some_and(|held| Arc::ptr_eq(held, directory))
        {
            *seat = Some(directory.clone());
        }
    }
}
