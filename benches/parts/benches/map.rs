//! The map beside dashmap and papaya, on 64-bit keys and values. Each starts small and grows.

mod calls;
mod interleave;

use std::hint::black_box;
use std::time::Instant;

use calls::{Call, Subject, among, each_key, steady};
use foldhash::fast::RandomState;
use interleave::{Comparison, Sampler};
use papaya::ResizeMode;

type Map = cmap_seqlock::Map<u64, u64>;
type DashMap = dashmap::DashMap<u64, u64, RandomState>;
type Papaya = papaya::HashMap<u64, u64, RandomState>;

impl Subject for Map {
    fn empty(_: u64) -> Self {
        Self::new()
    }

    fn run(&self, calls: impl Iterator<Item = Call>) {
        for call in calls {
            black_box(match call {
                Call::Get(key) => self.get(&key),
                Call::Insert(key) => self.insert(key, key),
                Call::Remove(key) => self.remove(&key),
            });
        }
    }
}

impl Subject for DashMap {
    /// Its default on 32 cores. That on two has too few shards for 64 threads.
    fn empty(_: u64) -> Self {
        Self::with_hasher_and_shard_amount(RandomState::default(), 128)
    }

    fn run(&self, calls: impl Iterator<Item = Call>) {
        for call in calls {
            black_box(match call {
                Call::Get(key) => self.get(&key).map(|value| *value),
                Call::Insert(key) => self.insert(key, key),
                Call::Remove(key) => self.remove(&key).map(|(_, value)| value),
            });
        }
    }
}

impl Subject for Papaya {
    /// Resizing all at once is its mode for throughput.
    fn empty(_: u64) -> Self {
        let builder = papaya::HashMap::builder().hasher(RandomState::default());
        builder.resize_mode(ResizeMode::Blocking).build()
    }

    fn run(&self, calls: impl Iterator<Item = Call>) {
        let map = self.pin();
        for call in calls {
            black_box(match call {
                Call::Get(key) => map.get(&key).copied(),
                Call::Insert(key) => map.insert(key, key).copied(),
                Call::Remove(key) => map.remove(&key).copied(),
            });
        }
    }
}

/// Fills new maps, and times either that or the removal of every key.
fn whole<S: Subject>((keys, threads): (u64, u64), removal: bool) -> Sampler<'static> {
    let maps = (100_000 / keys).max(1);
    let sample = move |_| {
        let start = Instant::now();
        let map = S::empty(keys);
        let making = start.elapsed().as_nanos() as f64 / keys as f64;
        let filling = making + each_key(&map, keys, threads, Call::Insert);
        if removal { each_key(&map, keys, threads, Call::Remove) } else { filling }
    };
    Box::new(move || (0..maps).map(sample).sum::<f64>() / maps as f64)
}

fn main() {
    Comparison::run(&["Nanoseconds a call", "Keys, threads"], ["Ours", "dashmap", "papaya"], rows);
}

fn rows(comparison: &mut Comparison<3>) {
    for (name, keys) in [("1k", 1000), ("1M", 1_000_000)] {
        for threads in [1, 2, 64] {
            macro_rules! row {
                ($work:literal, $kind:ident, $detail:expr) => {
                    comparison.row(&[$work, &format!("{name}, {threads}")], || {
                        [
                            $kind::<Map>((keys, threads), $detail),
                            $kind::<DashMap>((keys, threads), $detail),
                            $kind::<Papaya>((keys, threads), $detail),
                        ]
                    })
                };
            }
            calls::steady_rows!(row, keys);
            if keys == 1000 {
                row!("hot key's hit", steady, |_| Call::Get(black_box(7)));
                row!("hot key's overwrite", steady, |_| Call::Insert(black_box(7)));
            }
            // A small map is full before a second thread has woken.
            if keys > 1000 || threads == 1 {
                row!("fill", whole, false);
                row!("remove all", whole, true);
            }
        }
    }
}
