//! Hits through the leaves' [doors](Door): no row, no reference count and no shared write.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use super::Core;
use super::router::Directory;
use super::stats::{Counts, Event};
use crate::clock::unix_nanos;
use crate::leaf::{Door, Pass};
use crate::payloads::{Names, Take};
use crate::{Payloads, Tag};

/// What a thread keeps for itself. A thread that ends leaves its seat to a later one.
#[repr(align(128))]
pub(super) struct Seat {
    directory: RefCell<Option<Arc<Directory>>>,
    counts: Arc<Counts>,
}

/// A thread reads the clock for the sake of idle leaves once in this many events of a kind.
const IDLE_CHECK_INTERVAL: u64 = 256;

impl<S: Payloads> Core<S> {
    /// The value of `key`, if it is resident behind an open door.
    #[inline(always)]
    pub(super) fn express<T: Take<S>>(
        &self,
        key: &[u8],
        window: Duration,
        take: &mut T,
    ) -> Option<T::Output> {
        // First, so that routing and the gate pass while the store waits for memory.
        self.context.payloads.anticipate(self.context.family.0, key);
        let seat = self.seats.get()?;
        let directory = seat.directory.borrow();
        let directory = directory.as_deref()?;
        let (_, pass) = self.enter(directory, key, window)?;
        let accept = |tag| {
            let hit = self.is_live(tag) && directory.since().is_some();
            if hit {
                self.count_at(seat, Event::Hit, 1);
            }
            hit
        };
        pass.scope.name(
            key,
            #[inline(always)]
            |name| take.stored(&self.context.payloads, name, accept),
        )
    }

    /// The values of `keys`, if all are resident behind doors that stay open throughout, and no
    /// leaf is behind another's batches.
    pub(super) fn express_many<K: AsRef<[u8]>>(
        &self,
        keys: &[K],
        window: Duration,
    ) -> Option<Vec<Option<S::Value>>> {
        let seat = self.seats.get()?;
        let directory = seat.directory.borrow();
        let directory = directory.as_deref()?;
        let mut passes = Vec::with_capacity(keys.len());
        let mut names = Names::with_capacity(keys.len());
        for key in keys.iter().map(K::as_ref) {
            let (door, pass) = self.enter(directory, key, window)?;
            names.push(pass.scope, key);
            passes.push((door, pass));
        }

        let mut values = Vec::with_capacity(keys.len());
        self.context.payloads.get_many(&names.list(), |position, tag, bytes| {
            if position == values.len() && self.is_live(tag) {
                values.push(Some(bytes.into()));
            }
        });
        let (mut applied, mut committed) = (0, u64::MAX);
        for (door, pass) in passes {
            let batches = door.leave(pass)?;
            (applied, committed) = (applied.max(batches.applied), committed.min(batches.committed));
        }
        directory.since().filter(|_| values.len() == keys.len() && applied <= committed)?;
        self.count_at(seat, Event::Hit, values.len());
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
        Some((door, door.enter(key, directory.since()?, window, &self.context.clock)?))
    }

    #[inline(always)]
    pub(super) fn is_live(&self, tag: Tag) -> bool {
        tag.expires.is_none_or(|expires| self.wall() < expires)
    }

    #[cold]
    fn wall(&self) -> u64 {
        unix_nanos(self.context.clock.wall())
    }

    pub(super) fn count(&self, event: Event, count: usize) {
        self.count_at(self.seat(), event, count);
    }

    #[inline(always)]
    fn count_at(&self, seat: &Seat, event: Event, count: usize) {
        if seat.counts.add(event, count) % IDLE_CHECK_INTERVAL < count as u64 {
            self.drop_idle_if_due();
        }
    }

    #[inline]
    fn seat(&self) -> &Seat {
        self.seats.get_or(|| {
            let counts = Arc::<Counts>::default();
            self.counts.lock().push(counts.clone());
            Seat { directory: RefCell::default(), counts }
        })
    }

    /// Gives this thread the current directory, unless it is inside a read of the old one.
    pub(super) fn take_seat(&self, directory: &Arc<Directory>) {
        if let Ok(mut seat) = self.seat().directory.try_borrow_mut()
            && !seat.as_ref().is_some_and(|held| Arc::ptr_eq(held, directory))
        {
            *seat = Some(directory.clone());
        }
    }
}
