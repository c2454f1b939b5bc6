//! moka: TinyLFU over a lock-free table, in its blocking and its asynchronous form.

use std::borrow::Borrow;
use std::hint::black_box;

use foldhash::fast::RandomState;

use crate::all_calls::{AllCalls, Entry, Step, count, each, found};
use crate::driver::block_on;
use crate::{Bytes, Call, Driver, Room, Setup, Shape, Subject, boxed, for_shape, touch};

pub(crate) const ENTRY: Entry = ("moka", |setup| Box::new(Moka::<Bytes>::new(setup)));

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
        if $setup.listens {
            builder =
                builder.eviction_listener(|key, value, cause| _ = black_box((key, value, cause)));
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
    fn hold(&self, key: &[u8]) -> bool {
        std::hint::black_box(&self.0.get::<S::Query>(S::query(key).borrow())).is_some()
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

impl AllCalls for Moka<Bytes> {
    fn run_step(&self, step: Step, keys: &[&[u8]], value: &[u8]) -> Option<usize> {
        let cache = &self.0;
        let write_all = || each(keys, |key| self.write(key, value));
        // Its own call only marks the entries, and leaves the work to later ones.
        let clear = || {
            cache.invalidate_all();
            self.settle();
            keys.len().saturating_sub(cache.iter().count())
        };
        Some(match step {
            Step::InsertNew | Step::Overwrite | Step::Lengthen => write_all(),
            // These need another builder, which would slow the other calls.
            Step::InsertWithTtl => {
                write_all();
                return None;
            }
            Step::RetainNone => {
                clear();
                return None;
            }
            // It is brought up to date, since its count lags.
            Step::RetainAll | Step::LoadPresentAsync => {
                self.settle();
                return None;
            }
            Step::TimeLeft | Step::Stats | Step::Shrink => return None,
            Step::Borrow | Step::Get | Step::GetMany | Step::GetAbsent => {
                count(keys, |key| found(self.read(key)) != (step == Step::GetAbsent))
            }
            Step::Contains | Step::ContainsAbsent => {
                count(keys, |key| self.contains(key) == (step == Step::Contains))
            }
            Step::LoadPresent | Step::LoadAbsent => each(keys, |key| self.load(key, || value)),
            Step::InsertIfAbsentHit | Step::InsertIfAbsentMiss => count(keys, |key| {
                let entry = cache.entry(Bytes::key(key)).or_insert_with(|| Bytes::value(value));
                entry.is_fresh() == (step == Step::InsertIfAbsentMiss)
            }),
            Step::Compute => count(keys, |key| {
                let entry = cache.entry(Bytes::key(key)).and_upsert_with(|old| {
                    black_box(old.map(|old| touch(old.value())));
                    Bytes::value(value)
                });
                entry.is_old_value_replaced()
            }),
            Step::Remove | Step::RemoveAbsent => {
                count(keys, |key| cache.remove(key).is_some() == (step == Step::Remove))
            }
            Step::Iterate => cache.iter().filter(|(_, value)| found(Some(touch(value)))).count(),
            Step::Len => count(keys, |_| black_box(cache).entry_count() == keys.len() as u64),
            Step::Maintain => each(keys, |_| self.settle()),
            Step::Clear => clear(),
        })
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
