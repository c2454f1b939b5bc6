//! foyer's memory tier with S3-FIFO, under which a read takes only a shared lock.

use std::borrow::Borrow;
use std::convert::Infallible;
use std::future::ready;

use foldhash::quality::RandomState;
use foyer_memory::{Cache, CacheBuilder, S3FifoConfig};

use crate::for_shape;
use crate::{Call, Driver, Setup, Shape, Subject};

pub(crate) fn build(setup: &Setup) -> Option<Box<dyn Driver>> {
    (setup.time_to_live.is_none() && !setup.listens && setup.call != Call::Load)
        .then(|| for_shape!(Foyer, setup))
}

struct Foyer<S: Shape>(Cache<S::Key, S::Value, RandomState>);

impl<S: Shape> Foyer<S> {
    fn new(setup: &Setup) -> Self {
        let weigher = setup.weigher();
        let builder = CacheBuilder::new(setup.total_weight())
            .with_shards(setup.shards())
            .with_eviction_config(S3FifoConfig::default())
            .with_hash_builder(RandomState::default())
            .with_weighter(move |key: &S::Key, value: &S::Value| {
                weigher.weigh(S::payload(key, value))
            });
        Self(builder.build())
    }
}

impl<S: Shape> Subject for Foyer<S> {
    #[inline]
    fn read(&self, key: &[u8]) -> Option<u64> {
        self.0.get::<S::Query>(S::query(key).borrow()).map(|entry| S::touch(entry.value()))
    }

    #[inline]
    fn hold(&self, key: &[u8]) -> bool {
        std::hint::black_box(&self.0.get::<S::Query>(S::query(key).borrow())).is_some()
    }

    #[inline]
    fn write(&self, key: &[u8], value: &[u8]) {
        self.0.insert(S::key(key), S::value(value));
    }

    #[inline]
    fn remove(&self, key: &[u8]) {
        self.0.remove::<S::Query>(S::query(key).borrow());
    }

    fn entries(&self) -> Option<usize> {
        Some(self.0.entries())
    }

    #[inline]
    async fn load_async<'v>(&self, key: &[u8], fetch: impl FnOnce() -> &'v [u8]) -> u64 {
        // `get_or_fetch` makes its future even for a hit, and ours must own the value.
        if let Some(sum) = self.read(key) {
            return sum;
        }
        let fetch = || ready(Ok::<_, Infallible>(S::value(fetch())));
        let entry = self.0.get_or_fetch::<S::Key, _, _, _, _>(&S::key(key), fetch).await;
        S::touch(entry.expect("the loader cannot fail").value())
    }

    fn contains(&self, key: &[u8]) -> bool {
        self.0.contains::<S::Query>(S::query(key).borrow())
    }
}
