//! Furrballs as a subject of the benchmarks.

use std::borrow::Borrow;
use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use furrballs::{Cache, Codec, Policy, Serde, Topology, TypedCache};
use furrballs_peers::{
    Contender, Driver, Profile, Records, Room, Setup, Shape, Side, Subject, Types, Words, boxed,
    touch,
};

/// The default cache.
pub const DEFAULT: Contender = contender("furrballs", |setup| build(setup, Policy::default()));
/// The cache with exact ARC.
pub const ARC: Contender = contender("furrballs-arc", |setup| build(setup, Policy::Arc));
/// The cache with exact LRU.
pub const LRU: Contender = contender("furrballs-lru", |setup| build(setup, Policy::Lru));

const fn contender(name: &'static str, build: fn(&Setup) -> Option<Box<dyn Driver>>) -> Contender {
    Contender { name, side: Side::Ours, bounds_memory: true, build }
}

const ENTRY_HEADER: usize = 8;
/// About what the index, the ghosts and the open pages add to an entry.
const ENTRY_UPKEEP: usize = 16;
/// What the lists of the exact policies add to that.
const LIST_UPKEEP: usize = 64;
const LEAST_CAPACITY: usize = 64 << 10;

/// The bytes that give the set-up its room. The harness corrects this where the count matters.
pub fn capacity(setup: &Setup, policy: Policy) -> usize {
    let upkeep = ENTRY_UPKEEP + if policy == Policy::default() { 0 } else { LIST_UPKEEP };
    let entry = (ENTRY_HEADER + setup.key_bytes + setup.value_bytes).next_multiple_of(8);
    match setup.room {
        Room::Entries(entries) => (entries * (entry + upkeep)).max(LEAST_CAPACITY),
        Room::Bytes { capacity, .. } => capacity,
    }
}

fn build(setup: &Setup, policy: Policy) -> Option<Box<dyn Driver>> {
    let mut builder = Cache::builder(capacity(setup, policy)).policy(policy);
    if setup.listens {
        builder = builder.removal_listener(|key, value, cause| _ = black_box((key, value, cause)));
    }
    if let Some(lifetime) = setup.time_to_live {
        builder = builder.time_to_live(lifetime);
    }
    if !setup.timed {
        // Hit counts then repeat from one replay to the next.
        builder = builder.seed(0);
    }
    if let Some(nodes) = setup.nodes {
        let cache = builder.topology(Topology::simulated(nodes)).build().ok()?;
        // A small cache keeps one store, and must not pass for several nodes.
        return (cache.node_stats().len() == nodes).then(|| boxed(Spread::new(&cache)));
    }
    let cache = builder.build().ok()?;
    Some(match setup.types {
        Types::Bytes => boxed(Bytes(cache)),
        Types::Words => boxed(Typed::<Words>(cache.into())),
        Types::Records => boxed(Typed::<Records>(cache.into())),
        Types::Numbered | Types::Named => return None,
    })
}

/// Drives a cache that is already built.
pub fn driver(cache: Cache) -> Box<dyn Driver> {
    boxed(Bytes(cache))
}

/// Makes each read, and the write that may follow it, on a node that is unrelated to the key.
struct Spread {
    nodes: Vec<Bytes>,
    reads: AtomicU64,
}

impl Spread {
    fn new(cache: &Cache) -> Self {
        let on_node = |&node| Bytes(cache.on_node(node).expect("the node is the cache's own"));
        Self {
            nodes: cache.topology().memory_nodes().iter().map(on_node).collect(),
            reads: 0.into(),
        }
    }

    fn current(&self) -> &Bytes {
        // In plain rotation, a loop over a multiple of the nodes would keep each key on one.
        let spread =
            self.reads.load(Relaxed).wrapping_pow(2).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        &self.nodes[((spread * self.nodes.len() as u64) >> 32) as usize]
    }
}

impl Subject for Spread {
    fn read(&self, key: &[u8]) -> Option<u64> {
        self.reads.fetch_add(1, Relaxed);
        self.current().read(key)
    }

    fn write(&self, key: &[u8], value: &[u8]) {
        self.current().write(key, value);
    }

    fn remove(&self, key: &[u8]) {
        self.current().remove(key);
    }

    fn entries(&self) -> Option<usize> {
        self.current().entries()
    }

    fn contains(&self, key: &[u8]) -> bool {
        self.current().contains(key)
    }
}

struct Bytes(Cache);

impl Subject for Bytes {
    #[inline]
    fn read(&self, key: &[u8]) -> Option<u64> {
        self.0.get_with(key, touch)
    }

    #[inline]
    fn write(&self, key: &[u8], value: &[u8]) {
        let _ = self.0.insert(key, value);
    }

    #[inline]
    fn remove(&self, key: &[u8]) {
        self.0.remove(key);
    }

    fn entries(&self) -> Option<usize> {
        Some(self.0.len())
    }

    #[inline]
    fn read_owned(&self, key: &[u8]) -> Option<u64> {
        self.0.get(key).map(|value| touch(&value))
    }

    #[inline]
    fn hold(&self, key: &[u8]) -> bool {
        std::hint::black_box(&self.0.get(key)).is_some()
    }

    #[inline]
    fn read_many(&self, keys: &[&[u8]], mut hit: impl FnMut(usize, u64)) {
        self.0.get_many(keys, |position, value| hit(position, touch(value)));
    }

    #[inline]
    fn load<'v>(&self, key: &[u8], fetch: impl FnOnce() -> &'v [u8]) -> u64 {
        touch(&self.0.get_or_insert_with(key, fetch))
    }

    #[inline]
    async fn load_async<'v>(&self, key: &[u8], fetch: impl FnOnce() -> &'v [u8]) -> u64 {
        touch(&self.0.get_or_insert_async(key, async { fetch() }).await)
    }

    fn contains(&self, key: &[u8]) -> bool {
        self.0.contains_key(key)
    }
}

/// The codecs that keep a [`Shape`]'s keys and values.
trait Codecs: Shape {
    type Keys: Codec<Borrowed = Self::Query>;
    type Values: Codec;

    fn owned(value: &[u8]) -> <Self::Values as Codec>::Owned;
    fn touch_owned(value: <Self::Values as Codec>::Owned) -> u64;
}

impl Codecs for Words {
    type Keys = u64;
    type Values = u64;

    fn owned(value: &[u8]) -> u64 {
        Self::value(value)
    }

    fn touch_owned(value: u64) -> u64 {
        value
    }
}

impl Codecs for Records {
    type Keys = String;
    type Values = Serde<Profile>;

    fn owned(value: &[u8]) -> Profile {
        Profile::new(value)
    }

    fn touch_owned(value: Profile) -> u64 {
        value.touch()
    }
}

struct Typed<S: Codecs>(TypedCache<S::Keys, S::Values>);

impl<S: Codecs> Subject for Typed<S> {
    #[inline]
    fn read(&self, key: &[u8]) -> Option<u64> {
        self.0.get(S::query(key).borrow()).expect("what was encoded decodes").map(S::touch_owned)
    }

    #[inline]
    fn write(&self, key: &[u8], value: &[u8]) {
        let _ = self.0.insert(S::query(key).borrow(), S::owned(value).borrow());
    }

    fn remove(&self, key: &[u8]) {
        let _ = self.0.remove(S::query(key).borrow());
    }

    fn entries(&self) -> Option<usize> {
        Some(self.0.len())
    }
}
