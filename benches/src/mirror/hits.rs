//! Reads that find their key, beside quick_cache's `get`.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use furrballs::Mirror;
use furrballs::mirror::Embedded;
use furrballs_harness::report::{Table, number, progress};
use furrballs_harness::stream::Zipf;
use furrballs_peers::all_calls::at_once;
use furrballs_peers::touch;
use leafcache_delta::Lru;

use super::race::{Quick, Reader, middle, quick_with_room_for, speed};
use super::{Key, Options, Remote, all_keys, cache_with_room_for, key};

const SKEWS: [f64; 2] = [0.99, 0.0];

struct Subjects<'a> {
    options: &'a Options,
    value: Vec<u8>,
    store: Embedded,
    mirror: Mirror,
    quick: Quick<Key>,
}

impl<'a> Subjects<'a> {
    fn new(options: &'a Options) -> Result<Self> {
        let (value, store) = (vec![b'v'; options.value_bytes as usize], Embedded::new());
        let quick = quick_with_room_for(options.keys, options)?;
        all_keys(options.keys).for_each(|key| quick.insert(key, value[..].into()));
        for key in all_keys(options.keys) {
            store.put(key, &value);
        }
        let mirror = Mirror::new(store.clone(), &cache_with_room_for(options.keys, &value)?);
        mirror.refresh()?;
        Ok(Self { options, value, store, mirror, quick })
    }

    fn quick_get(&self, keys: &[Key]) -> u64 {
        each(keys, |key| self.quick.get(key).as_deref().map(touch))
    }

    fn mirror_get(&self, keys: &[Key]) -> u64 {
        each(keys, |key| self.mirror.get(key).unwrap().as_deref().map(touch))
    }

    fn stream(&self, skew: f64, seed: u64) -> Vec<Key> {
        let mut zipf = Zipf::new(self.options.keys, skew, seed);
        let length = (2 * self.options.keys).clamp(1 << 18, 1 << 22);
        (0..length).map(|_| key(zipf.draw())).collect()
    }

    fn streams(&self, skew: f64) -> Vec<Vec<Key>> {
        (0..self.options.threads).map(|thread| self.stream(skew, thread.into())).collect()
    }

    fn ensure_all_were_hits(&self) -> Result<()> {
        let stats = self.mirror.stats();
        ensure!(stats.misses + stats.delegated == 0, "not every read was a hit: {stats:?}");
        Ok(())
    }
}

#[inline(always)]
fn each(keys: &[Key], read: impl Fn(&Key) -> Option<u64>) -> u64 {
    keys.iter().fold(0, |sum, key| sum ^ read(key).expect("every key is present"))
}

pub(super) fn quiet(options: &Options) -> Result<()> {
    let subjects = Subjects::new(options)?;
    let Subjects { mirror, store, value, .. } = &subjects;
    let cache = cache_with_room_for(options.keys, value)?;
    let windowed = Mirror::new(Remote::new(store, Duration::ZERO), &cache).within(Duration::MAX);
    windowed.refresh()?;
    let alone = leafcache_delta::Mirror::new(store.clone(), Lru::unbounded());
    alone.refresh()?;

    let plain = cache_with_room_for(options.keys, value)?;
    all_keys(options.keys).try_for_each(|key| plain.insert(key, value))?;

    let many = |keys: &[Key]| {
        let values = keys.chunks(32).flat_map(|keys| mirror.get_many(keys).expect("it is local"));
        values.fold(0, |sum, value| sum ^ touch(&value.expect("every key is present")))
    };
    let readers: [(&str, Reader<'_, Key>); 10] = [
        ("quick_cache `get`", &|keys| subjects.quick_get(keys)),
        ("`Cache::get`, no mirror", &|keys| each(keys, |key| plain.get(key).as_deref().map(touch))),
        ("`get`", &|keys| subjects.mirror_get(keys)),
        ("`get_with`", &|keys| each(keys, |key| mirror.get_with(key, touch).ok()?)),
        ("`get_async`", &|keys| {
            each(keys, |key| at_once(mirror.get_async(key))?.unwrap().as_deref().map(touch))
        }),
        ("`get_many`, 32 keys", &many),
        ("`exists`", &|keys| each(keys, |key| mirror.exists(key).ok()?.then_some(1))),
        ("`get`, remote, inside a window", &|keys| {
            each(keys, |key| windowed.get(key).unwrap().as_deref().map(touch))
        }),
        ("`get_with`, remote, inside a window", &|keys| {
            each(keys, |key| windowed.get_with(key, touch).ok()?)
        }),
        ("`get`, with `Lru` payloads", &|keys| {
            each(keys, |key| alone.get(key).unwrap().as_deref().map(touch))
        }),
    ];

    let bar = progress(SKEWS.len() as u64 * u64::from(options.runs));
    let runs = SKEWS.map(|skew| {
        let streams = subjects.streams(skew);
        let run = |_| readers.map(|(_, read)| speed(options, &streams, read));
        (0..options.runs).map(run).inspect(|_| bar.inc(1)).collect::<Vec<_>>()
    });
    drop(bar);
    subjects.ensure_all_were_hits()?;

    let mut table = Table::new(
        1,
        ["Hit", "Zipf 0.99, M/s", "Zipf 0.99, ratio", "Uniform, M/s", "Uniform, ratio"],
    );
    for (index, (name, _)) in readers.iter().enumerate() {
        let figures = runs.iter().flat_map(|runs| {
            let ratio = middle(runs, |run| run[index] / run[0]);
            [number(middle(runs, |run| run[index]), 1), number(ratio, 2)]
        });
        table.row([name.to_string()].into_iter().chain(figures));
    }
    Ok(options.output.print(&table)?)
}

/// Runs `measure` while another thread writes `keys` at `rate`. Returns the rate reached too.
fn while_writing(
    keys: &[Key],
    rate: f64,
    write: impl Fn(&Key) + Sync,
    measure: impl FnOnce() -> f64,
) -> (f64, f64) {
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let (start, mut written) = (Instant::now(), 0);
            while !done.load(Relaxed) {
                write(&keys[written % keys.len()]);
                written += 1;
                let due = Duration::from_secs_f64(written as f64 / rate);
                thread::sleep(due.saturating_sub(start.elapsed()));
            }
            written as f64 / start.elapsed().as_secs_f64()
        });
        let speed = measure();
        done.store(true, Relaxed);
        (speed, writer.join().expect("the writer panicked"))
    })
}

pub(super) fn beside_a_writer(options: &Options) -> Result<()> {
    struct Run {
        undisturbed: f64,
        quick: f64,
        mirror: f64,
        rate: f64,
        changes_a_refresh: f64,
    }
    let subjects = Subjects::new(options)?;
    let Subjects { store, quick, value, .. } = &subjects;
    let headings = [
        "Keys",
        "Changes a second",
        "Reached",
        "`get`, M/s",
        "To quick_cache alone",
        "To quick_cache with a writer",
        "Changes a refresh",
    ];
    let mut table = Table::new(2, headings);
    let bar = progress((SKEWS.len() * options.rates.len()) as u64);
    for skew in SKEWS {
        let (streams, changes) = (subjects.streams(skew), subjects.stream(skew, u64::MAX));
        let read_quick = || speed(options, &streams, &|keys| subjects.quick_get(keys));
        let read_mirror = || speed(options, &streams, &|keys| subjects.mirror_get(keys));
        for &rate in &options.rates {
            let run = |_| {
                let undisturbed = read_quick();
                let insert = |key: &Key| quick.insert(*key, value[..].into());
                let (quick, _) = while_writing(&changes, rate, insert, read_quick);
                let put = |key: &Key| _ = store.put(key, value);
                let (before, start) = (subjects.mirror.stats().refreshes, Instant::now());
                let (mirror, rate) = while_writing(&changes, rate, put, read_mirror);
                let refreshes = (subjects.mirror.stats().refreshes - before).max(1) as f64;
                let changes_a_refresh = rate * start.elapsed().as_secs_f64() / refreshes;
                Run { undisturbed, quick, mirror, rate, changes_a_refresh }
            };
            let runs: Vec<_> = (0..options.runs).map(run).collect();
            table.row([
                if skew == 0.0 { "Uniform".into() } else { format!("Zipf {skew}") },
                if rate.is_finite() { rate.to_string() } else { "no pause".into() },
                number(middle(&runs, |run| run.rate), 0),
                number(middle(&runs, |run| run.mirror), 1),
                number(middle(&runs, |run| run.mirror / run.undisturbed), 2),
                number(middle(&runs, |run| run.mirror / run.quick), 2),
                number(middle(&runs, |run| run.changes_a_refresh), 1),
            ]);
            bar.inc(1);
        }
    }
    drop(bar);
    options.output.print(&table)?;
    subjects.ensure_all_were_hits()
}
