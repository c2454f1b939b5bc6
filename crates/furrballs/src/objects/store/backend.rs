//! One key of the object store, as the core's loads and updates see it.

use std::cell::Cell;
use std::convert::Infallible;
use std::time::Duration;

use cmap_hazard::{Disposed, KeyHash, Phase, Pin, Reader};
use equivalent::Equivalent;

use super::departures::Departures;
use super::marks::Marks;
use super::write::{Cargo, Guard};
use super::{Store, wide};
use crate::Cause;
use crate::core::Core;
use crate::core::backend::{Backend, Expected, Found};
use crate::core::expiry::{Expiration, Ttl};
use crate::core::load::WriteKind;

/// What a load hands to its waiters.
pub type Handed<K, V> = (Disposed<K>, Disposed<V>);

pub struct ObjectKey<'a, K, V, Q: ?Sized> {
    pub store: &'a Store<K, V>,
    pub hash: KeyHash,
    pub key: &'a Q,
}

impl<K, V: Clone, Q: Equivalent<K> + ?Sized> ObjectKey<'_, K, V, Q> {
    /// As [`load::hit`](crate::core::load::hit), which would take a counted pin to see the expiration.
    #[inline(always)]
    pub fn hit(&self) -> Option<V> {
        let (store, expiry) = (self.store, &self.store.core.expiry);
        store.read((self.hash, self.key), true, |pin| {
            let expiration = || store.deadlines.get(pin.slot(), Marks::of(pin.state()));
            let is_due = expiry.refreshes() && expiry.is_refresh_due(&expiration());
            (!is_due).then(|| pin.entry().1.clone())
        })?
    }
}

impl<'a, K: Eq, V: Clone, Q> ObjectKey<'a, K, V, Q>
where
    Q: Equivalent<K> + ToOwned<Owned = K> + ?Sized,
{
    /// Leaves the witness of an entry whose deadline has been changed, to prove that its value has not.
    #[inline(always)]
    fn take_witness(&self, seen: &Found<Self>) -> Option<Pin<'a, K, V>> {
        let pin = seen.witness.take()?;
        let marks = Marks::of(self.store.slab.state(pin.slot()));
        if self.store.deadlines.get(pin.slot(), marks).ttl_end == seen.expiration.ttl_end {
            return Some(pin);
        }
        seen.witness.set(Some(pin));
        None
    }
}

impl<'a, K: Eq, V: Clone, Q> Expected<'_, ObjectKey<'a, K, V, Q>>
where
    Q: Equivalent<K> + ToOwned<Owned = K> + ?Sized,
{
    /// Adds what is expected of the key's liveness and deadline to `guard`.
    #[inline(always)]
    fn and(&self, guard: impl Fn() -> bool) -> impl Guard {
        let ttl_end = match self {
            Self::Anything => None,
            Self::Exactly(seen) => Some(seen.map(|seen| seen.expiration.ttl_end)),
        };
        move |live: Option<&Expiration>| {
            ttl_end.is_none_or(|ttl_end| ttl_end == live.map(|live| live.ttl_end)) && guard()
        }
    }
}

impl<'a, K: Eq, V: Clone, Q> Backend for ObjectKey<'a, K, V, Q>
where
    Q: Equivalent<K> + ToOwned<Owned = K> + ?Sized,
{
    type Value = Disposed<V>;
    /// A pinned entry cannot be overwritten in place, so it is unchanged for as long as it is live. A
    /// write takes the pin, and puts it back if the entry has gone.
    type Witness = Cell<Option<Pin<'a, K, V>>>;
    type Handed = Handed<K, V>;
    type Error = Infallible;

    const RUNS_USER_CODE: bool = true;

    #[inline(always)]
    fn core(&self) -> &Core<Handed<K, V>> {
        &self.store.core
    }

    #[inline(always)]
    fn hash(&self) -> u64 {
        wide(self.hash)
    }

    #[inline(always)]
    fn get(&self) -> Option<Disposed<V>> {
        self.store.read((self.hash, self.key), true, |pin| Disposed::new(pin.entry().1.clone()))
    }

    /// A look-up waits for a locked chain or entry, so no write barrier is needed.
    #[inline]
    fn find(&self, is_access: bool) -> Result<Option<Found<Self>>, Infallible> {
        Ok(self.store.pin_live(Reader::Rare, (self.hash, self.key), is_access).map(|pin| {
            let expiration = self.store.deadlines.get(pin.slot(), Marks::of(pin.state()));
            Found {
                value: Disposed::new(pin.entry().1.clone()),
                expiration,
                witness: Some(pin).into(),
            }
        }))
    }

    #[inline]
    fn prefetch_insert(&self) {
        self.store.ghosts.prefetch(self.hash);
    }

    #[inline]
    fn ttl_for(&self, value: &Disposed<V>) -> Option<Duration> {
        self.store.lifetime.as_ref().map(|lifetime| lifetime(&self.key.to_owned(), value))
    }

    fn is_same(first: &Found<Self>, second: &Found<Self>) -> bool {
        let slot = |found: &Found<Self>| {
            let pin = found.witness.take();
            let slot = pin.as_ref().map(Pin::slot);
            found.witness.set(pin);
            slot
        };
        slot(first).is_some_and(|first| Some(first) == slot(second))
    }

    #[inline]
    fn put_if(
        &self,
        value: &Disposed<V>,
        ttl: Option<&Ttl>,
        expected: Expected<Self>,
        guard: impl Fn() -> bool,
    ) -> Result<bool, Infallible> {
        let (store, guard) = (self.store, expected.and(guard));
        let cargo = &mut Cargo::new(self.key.to_owned(), V::clone(value));
        let terms = store.prepare(self.hash, cargo.entry(), ttl, WriteKind::Conditional);
        let Expected::Exactly(Some(seen)) = expected else {
            return Ok(store.put(cargo, &terms, guard));
        };
        Ok(self.take_witness(seen).is_some_and(|pin| {
            let attempt = store.try_put(Ok(pin), cargo, (&terms, &guard));
            attempt.map_err(|pin| seen.witness.set(pin)) == Ok(true)
        }))
    }

    fn remove_if(&self, expected: Expected<Self>, guard: impl Fn() -> bool) -> bool {
        let (store, guard) = (self.store, expected.and(guard));
        let departures = &mut Departures::new(store);
        let Expected::Exactly(Some(seen)) = expected else {
            return store
                .remove((self.hash, self.key), WriteKind::Conditional, guard, departures)
                .is_some();
        };
        self.take_witness(seen).is_some_and(|pin| {
            let removal =
                store.try_remove((self.hash, WriteKind::Conditional), Ok(pin), &guard, departures);
            removal.map_err(|pin| seen.witness.set(pin)).is_ok_and(|removal| removal.is_some())
        })
    }

    fn update_renewal(&self, change: impl Fn(Expiration) -> Option<Expiration>) {
        if let Ok(pin) = self.store.find(self.hash, self.key) {
            drop(self.store.retime(pin, change));
        }
    }

    fn confirms(&self, kind: WriteKind, seen: Option<&Found<Self>>) -> bool {
        seen.and_then(|seen| seen.witness.take()).is_some_and(|pin| {
            let state = self.store.slab.state(pin.slot());
            state.phase() == Phase::Retired && Marks::of(state).ending() == kind
        })
    }

    fn report_replaced(&self, value: &Disposed<V>) {
        if self.store.listener.is_some() {
            self.store.depart((self.key.to_owned(), V::clone(value)), Cause::Replaced);
        }
    }

    fn hand_over(&self, value: &Disposed<V>) -> Option<Handed<K, V>> {
        Some((Disposed::new(self.key.to_owned()), Disposed::new(V::clone(value))))
    }

    fn receive(&self, (key, value): &Handed<K, V>) -> Option<Disposed<V>> {
        self.key.equivalent(key).then(|| Disposed::new(V::clone(value)))
    }
}
