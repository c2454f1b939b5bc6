//! `ObjectCache` as a subject of the benchmarks, with the same types as the peers.

use std::borrow::Borrow;
use std::hint::black_box;
use std::time::Duration;

use furrballs::{ObjectCache, Update};
use furrballs_harness::bench::OBJECTS;
use furrballs_peers::all_calls::{AllCalls, Entry, Step, at_once, count, each, found};
use furrballs_peers::{Bytes, Contender, Room, Setup, Shape, Side, Subject, for_shape};

use crate::all_calls::common_step;

pub const CONTENDER: Contender = Contender {
    name: OBJECTS,
    side: Side::Ours,
    bounds_memory: false,
    build: |setup| setup.nodes.is_none().then(|| for_shape!(Objects, setup)),
};

pub const ENTRY: Entry = (OBJECTS, |setup| Box::new(Objects::<Bytes>::new(setup)));

struct Objects<S: Shape>(ObjectCache<S::Key, S::Value>);

impl<S: Shape> Objects<S> {
    fn new(setup: &Setup) -> Self {
        let mut builder = ObjectCache::builder(setup.total_weight() as u64)
            .time_to_live(setup.time_to_live.unwrap_or(Duration::MAX));
        if let Room::Bytes { overhead, .. } = setup.room {
            builder = builder.weigher(move |key, value| (S::payload(key, value) + overhead) as u64);
        }
        if setup.listens {
            builder =
                builder.removal_listener(|key, value, cause| _ = black_box((key, value, cause)));
        }
        if !setup.timed {
            // Hit counts then repeat from one replay to the next.
            builder = builder.seed(0);
        }
        Self(builder.build())
    }
}

impl<S: Shape> Subject for Objects<S> {
    #[inline]
    fn read(&self, key: &[u8]) -> Option<u64> {
        self.0.get_with::<S::Query, _>(S::query(key).borrow(), S::touch)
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
        Some(self.0.len())
    }

    #[inline]
    fn read_owned(&self, key: &[u8]) -> Option<u64> {
        self.0.get::<S::Query>(S::query(key).borrow()).map(|value| S::touch(&value))
    }

    #[inline]
    fn hold(&self, key: &[u8]) -> bool {
        std::hint::black_box(&self.0.get::<S::Query>(S::query(key).borrow())).is_some()
    }

    #[inline]
    fn read_many(&self, keys: &[&[u8]], mut hit: impl FnMut(usize, u64)) {
        let queries: Vec<_> = keys.iter().map(|key| S::query(key)).collect();
        let queries = queries.iter().map(Borrow::borrow);
        self.0.get_many::<S::Query>(queries, |position, value| hit(position, S::touch(value)));
    }

    #[inline]
    fn load<'v>(&self, key: &[u8], fetch: impl FnOnce() -> &'v [u8]) -> u64 {
        S::touch(&self.0.get_or_insert_with(&S::key(key), || S::value(fetch())))
    }

    #[inline]
    async fn load_async<'v>(&self, key: &[u8], fetch: impl FnOnce() -> &'v [u8]) -> u64 {
        S::touch(&self.0.get_or_insert_async(&S::key(key), async { S::value(fetch()) }).await)
    }

    fn contains(&self, key: &[u8]) -> bool {
        self.0.contains_key::<S::Query>(S::query(key).borrow())
    }
}

impl AllCalls for Objects<Bytes> {
    fn run_step(&self, step: Step, keys: &[&[u8]], value: &[u8]) -> Option<usize> {
        let (cache, hour) = (&self.0, Duration::from_secs(3600));
        Some(match step {
            Step::InsertNew | Step::Overwrite | Step::Lengthen => {
                each(keys, |key| self.write(key, value))
            }
            Step::InsertWithTtl => {
                each(keys, |key| cache.insert_with_ttl(Bytes::key(key), Bytes::value(value), hour))
            }
            Step::LoadPresent | Step::LoadAbsent => each(keys, |key| self.load(key, || value)),
            Step::LoadPresentAsync => {
                count(keys, |key| found(at_once(self.load_async(key, || value))))
            }
            Step::InsertIfAbsentHit | Step::InsertIfAbsentMiss => count(keys, |key| {
                let is_absent = step == Step::InsertIfAbsentMiss;
                cache.insert_if_absent(Bytes::key(key), Bytes::value(value)) == is_absent
            }),
            Step::Compute => count(keys, |key| {
                found(cache.compute(&Bytes::key(key), |old| match found(old.map(Bytes::touch)) {
                    true => Update::Insert(Bytes::value(value)),
                    false => Update::Keep,
                }))
            }),
            Step::Remove | Step::RemoveAbsent => {
                count(keys, |key| cache.remove(key).is_some() == (step == Step::Remove))
            }
            Step::Shrink => {
                cache.resize(cache.capacity() / 4);
                keys.len()
            }
            _ => common_step!(cache, step, keys, keys.iter().copied()),
        })
    }
}
