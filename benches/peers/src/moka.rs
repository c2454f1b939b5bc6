//! moka: TinyLFU over a lock-free table, in its blocking and its asynchronous form.

use std::borrow::Borrow;

use foldhash::fast::RandomState;

use crate::driver::block_on;
use crate::shape::{Bytes, for_shape};
use crate::{Call, Driver, Room, Setup, Shape, Subject, boxed};

pub(crate) fn build(setup: &Setup) -> Option<Box<dyn Driver>> {
    Some(match setup.call {
        Call::LoadAsync => boxed(AsyncMoka::<Bytes>::new(setup)),
        _ => for_shape!(Moka, setup),
    })
}

/// The two builders have the same methods but no common trait.
macro_rules! configure {
    ($builder:expr, $setup:expr) => {{
        let mut builder = $builder
            .max_capacity($setup.total_weight() as u64)
            .initial_capacity($setup.initial_entries());
        if let Room::Bytes { .. } = $setup.room {
            let weigher = $setup.weigher();
            builder =
                builder.weigher(move |key, value| weigher.weigh(S::payload(key, value)) as u32);
        }
        if let Some(lifetime) = $setup.time_to_live {
            builder = builder.time_to_live(lifetime);
        }
        builder.build_with_hasher(RandomState::default())
    }};
}

struct Moka<S: Shape>(moka::sync::Cache<S::Key, S::Value, RandomState>);

impl<S: Shape> Moka<S> {
    fn new(setup: &Setup) -> Self {
        Self(configure!(moka::sync::Cache::builder(), setup))
    }
}

impl<S: Shape> Subject for Moka<S> {
    #[inline]
    fn read(&self, key: &[u8]) -> Option<u64> {
        self.0.get::<S::Query>(S::query(key).borrow()).map(|value| S::touch(&value))
    }

    #[inline]
    fn write(&self, key: &[u8], value: &[u8]) {
        self.0.insert(S::key(key), S::value(value));
    }

    #[inline]
    fn remove(&self, key: &[u8]) {
        self.0.invalidate::<S::Query>(S::query(key).borrow());
    }

    fn entries(&self) -> Option<usize> {
        Some(self.0.entry_count() as usize)
    }

    #[inline]
    fn load<'v>(&self, key: &[u8], fetch: impl FnOnce() -> &'v [u8]) -> u64 {
        S::touch(&self.0.get_with(S::key(key), || S::value(fetch())))
    }

    fn contains(&self, key: &[u8]) -> bool {
        self.0.contains_key::<S::Query>(S::query(key).borrow())
    }

    fn settle(&self) {
        self.0.run_pending_tasks();
    }
}

struct AsyncMoka<S: Shape>(moka::future::Cache<S::Key, S::Value, RandomState>);

impl<S: Shape> AsyncMoka<S> {
    fn new(setup: &Setup) -> Self {
        Self(configure!(moka::future::Cache::builder(), setup))
    }
}

/// Only `load_async` is timed; the other calls prepare and inspect the cache.
impl<S: Shape> Subject for AsyncMoka<S> {
    fn read(&self, key: &[u8]) -> Option<u64> {
        block_on(self.0.get::<S::Query>(S::query(key).borrow())).map(|value| S::touch(&value))
    }

    fn write(&self, key: &[u8], value: &[u8]) {
        block_on(self.0.insert(S::key(key), S::value(value)));
    }

    fn remove(&self, key: &[u8]) {
        block_on(self.0.invalidate::<S::Query>(S::query(key).borrow()));
    }

    fn entries(&self) -> Option<usize> {
        Some(self.0.entry_count() as usize)
    }

    #[inline]
    async fn load_async<'v>(&self, key: &[u8], fetch: impl FnOnce() -> &'v [u8]) -> u64 {
        S::touch(&self.0.get_with(S::key(key), async { S::value(fetch()) }).await)
    }

    fn settle(&self) {
        block_on(self.0.run_pending_tasks());
    }
}
