//! What a caller does after a miss. Threads and tasks differ only in how they wait.

use super::flight::{Loaded, Waiter, Woken};
use super::nesting::{LoadId, Runner};
use crate::clock::Time;
use crate::engine::{Key, Stored};
use crate::{Cache, Value};

/// One call that wants a key's value.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub cache: &'a Cache,
    pub key: Key<'a>,
    pub runner: Runner,
}

pub enum Turn<'a> {
    Done(Value),
    Load(Load<'a>),
    Wait(Waiter),
}

impl Cache {
    #[inline(never)]
    fn get_unless_due(&self, key: &[u8]) -> Option<Value> {
        let request = Request { cache: self, key: self.key(key), runner: Runner::Thread };
        self.get(key).filter(|_| request.is_fresh() == Some(true))
    }
}

impl<'a> Request<'a> {
    /// The key's value, unless it has to be loaded or refreshed.
    #[inline(always)]
    pub fn hit(self) -> Option<Value> {
        let engine = &self.cache.engine;
        if engine.refresh_ahead.is_some() {
            return self.cache.get_unless_due(self.key.bytes);
        }
        engine.get_owned(self.cache.home_store_for(&self.key), self.key)
    }

    /// Whether the key is present and not due for a refresh, or `None` if it is absent.
    fn is_fresh(&self) -> Option<bool> {
        let engine = &self.cache.engine;
        let limit = engine.peek(self.cache.home(), self.key, |entry| entry.limit())?;
        Some(engine.refresh_ahead.is_none_or(|span| {
            let due = Time(limit.0.saturating_sub(Time(0).plus(span).0));
            limit == Time::NEVER || engine.expiry.clock.is_before(due)
        }))
    }

    /// The call has been counted as a hit or a miss already, so this is not an access.
    fn current(&self) -> Option<Value> {
        self.cache.engine.peek_value(self.cache.home(), self.key).ok()?
    }

    #[inline(always)]
    pub fn first_turn(self) -> Turn<'a> {
        let (loads, id) = (&self.cache.engine.loads, LoadId::new(self.runner));
        let home = self.cache.home_store();
        self.cache.engine.prefetch_insert(home, self.key.hash);
        loop {
            let Err(other) = loads.begin(self.key.hash, id) else {
                self.cache.engine.await_writer(self.cache.home(), &self.key);
                let is_absent = self.cache.engine.is_plainly_absent(home, self.key.hash);
                let fresh = if is_absent { None } else { self.is_fresh() };
                let load = Load { request: self, id, is_refresh: fresh.is_some() };
                return match fresh.filter(|&fresh| fresh).and_then(|_| self.current()) {
                    Some(value) => Turn::Done(value),
                    None => Turn::Load(load),
                };
            };
            if let Some(value) = self.current() {
                return Turn::Done(value);
            }
            if let Some(flight) = loads.join(self.key.hash, other) {
                return Turn::Wait(Waiter::new(other, flight));
            }
        }
    }

    pub fn turn_after(self, waiter: Waiter, woken: Woken) -> Turn<'a> {
        let engine = &self.cache.engine;
        match woken {
            Woken::Landed => {
                let usable = |loaded: &&Loaded| {
                    loaded.key == self.key.bytes && engine.expiry.clock.is_before(loaded.deadline)
                };
                let handed = || Value::try_copy(&waiter.loaded().filter(usable)?.value).ok();
                if let Some(value) = self.current().or_else(handed) {
                    return Turn::Done(value);
                }
            }
            Woken::Cycle => {
                tracing::debug!("a loader asked for a key whose load depends on it");
                // It is never attached, so the load that was there first is the one that stores.
                let id = LoadId::new(self.runner);
                return Turn::Load(Load { request: self, id, is_refresh: false });
            }
            Woken::Stalled => {
                tracing::debug!("a blocking call took over from an async load");
                engine.loads.detach(self.key.hash, waiter.load);
            }
            Woken::Overdue => {
                tracing::warn!("a load is overdue, and may depend on a caller that waits for it");
                // As the same load, so that whichever ends first stores and serves the other waiters.
                let load =
                    || Turn::Load(Load { request: self, id: waiter.load, is_refresh: false });
                return self.current().map_or_else(load, Turn::Done);
            }
        }
        self.first_turn()
    }
}

/// The duty to run a loader. Dropping it lets a waiter take over.
pub struct Load<'a> {
    request: Request<'a>,
    pub id: LoadId,
    is_refresh: bool,
}

impl Load<'_> {
    #[inline(always)]
    pub fn finish<E>(self, result: Result<impl AsRef<[u8]>, E>) -> Result<Value, E> {
        match result {
            Ok(value) => {
                let value = self.id.enclose(|| value.as_ref());
                self.store(value);
                Ok(value.into())
            }
            Err(error) if self.is_refresh => {
                tracing::warn!("a refresh failed");
                self.request.current().ok_or(error)
            }
            Err(error) => Err(error),
        }
    }

    #[inline(never)]
    fn store(self, value: &[u8]) {
        let (Request { cache, key, .. }, id) = (self.request, self.id);
        let engine = &*cache.engine;
        let is_attached = |_: Option<&Stored>| engine.loads.is_attached(key.hash, id);
        // The listener may run here, and may load, while this load's waiters are still waiting.
        let stored =
            id.enclose(|| engine.insert_if(cache.home_store(), key, value, None, is_attached));
        if let Err(error) = stored {
            tracing::debug!(%error, "a loaded value was not cached");
        }
        std::mem::forget(self);
        if let Some(flight) = engine.loads.end(key.hash, id) {
            let deadline = engine.expiry.lifetime(key.space, None).deadline;
            let copies = Value::try_copy(key.bytes).ok().zip(Value::try_copy(value).ok());
            flight.land(copies.map(|(key, value)| Loaded { key, value, deadline }));
        }
    }
}

impl Drop for Load<'_> {
    fn drop(&mut self) {
        if let Some(flight) = self.request.cache.engine.loads.end(self.request.key.hash, self.id) {
            flight.land(None);
        }
    }
}
