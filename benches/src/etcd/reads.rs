//! Reads a second, from the same tasks through a mirror and through the client.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use furrballs::Mirror;
use furrballs::etcd::client::{Client, GetOptions, KvClient};
use furrballs_harness::figures::median;
use furrballs_harness::report::{Table, number};
use tokio::runtime::Runtime;
use tokio::task::JoinSet;

use super::{Bench, Key, full_key};

const WINDOW: Duration = Duration::from_millis(100);
const WRITER_PAUSE: Duration = Duration::from_millis(2);

#[derive(Clone)]
enum Reader {
    Mirror(Mirror),
    Client(Box<(KvClient, GetOptions)>),
}

impl Reader {
    async fn finds(&mut self, key: &Key) -> Result<bool> {
        Ok(match self {
            Self::Mirror(mirror) => mirror.get_async(key).await?.is_some(),
            Self::Client(client) => {
                client.0.get(full_key(key), Some(client.1.clone())).await?.count() == 1
            }
        })
    }
}

pub fn run(bench: &Bench) -> Result<()> {
    // The leader answers soonest.
    let leader = bench.endpoint(0);
    let (runtime, keys) = (Runtime::new()?, Arc::new(bench.scattered_keys()));
    let (_, mirror) = bench.mirror(vec![leader.clone()])?;
    let client = runtime.block_on(Client::connect([leader], None))?.kv_client();
    let pair = |mirror, options| {
        [Reader::Mirror(mirror), Reader::Client(Box::new((client.clone(), options)))]
    };
    let local = pair(mirror.within(WINDOW), GetOptions::new().with_serializable());
    let strict = pair(mirror, GetOptions::new());
    let rows = [
        ("within 100 ms, or serializable", &local, 256, None),
        ("the same, beside a writer", &local, 256, Some(full_key(b"written"))),
        ("linearizable", &strict, 256, None),
        ("the same, beside a writer", &strict, 256, Some(full_key(b"written"))),
        ("the same, beside a writer of another prefix", &strict, 256, Some("other".into())),
        ("linearizable", &strict, 1, None),
    ];

    let mut table = Table::new(1, ["Reads a second", "Tasks", "Mirror", "Client", "Ratio"]);
    let duration = Duration::from_millis(bench.options.millis);
    for (name, readers, tasks, written) in rows {
        let rate = |reader| runtime.block_on(rate(reader, tasks, &keys, duration));
        let runs = beside_a_writer(bench, written, || {
            let runs =
                (0..bench.options.runs).map(|_| Ok([rate(&readers[0])?, rate(&readers[1])?]));
            runs.collect::<Result<Vec<_>>>()
        })?;
        let [ours, theirs] = [0, 1].map(|side| median(runs.iter().map(|run| run[side])));
        let ratio = median(runs.iter().map(|[ours, theirs]| ours / theirs));
        let cells = [tasks.to_string(), number(ours, 0), number(theirs, 0), number(ratio, 1)];
        table.row([name.to_owned()].into_iter().chain(cells));
    }
    println!("\n{table}");
    Ok(())
}

fn beside_a_writer<T>(bench: &Bench, key: Option<Vec<u8>>, work: impl FnOnce() -> T) -> T {
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while let Some(key) = key.as_ref().filter(|_| !done.load(Relaxed)) {
                bench.cluster.put(key, "value");
                thread::sleep(WRITER_PAUSE);
            }
        });
        let outcome = work();
        done.store(true, Relaxed);
        outcome
    })
}

async fn rate(
    reader: &Reader,
    tasks: usize,
    keys: &Arc<Vec<Key>>,
    duration: Duration,
) -> Result<f64> {
    let (start, done) = (Instant::now(), Arc::new(AtomicBool::new(false)));
    let readers = (0..tasks).map(|task| {
        let (mut reader, keys, done) = (reader.clone(), keys.clone(), done.clone());
        async move {
            let (mut reads, mut next) = (0_u64, task * keys.len() / tasks);
            while !done.load(Relaxed) {
                ensure!(reader.finds(&keys[next]).await?, "a key is missing");
                next = if next + 1 < keys.len() { next + 1 } else { 0 };
                reads += 1;
                // A read within a window never waits, and the other tasks must get their turn.
                if reads % 1024 == 0 {
                    tokio::task::yield_now().await;
                }
            }
            Ok(reads)
        }
    });
    let readers: JoinSet<_> = readers.collect();
    // This is the caller's thread, not one of the runtime's.
    thread::sleep(duration);
    done.store(true, Relaxed);
    let reads = readers.join_all().await.into_iter().sum::<Result<u64>>()?;
    Ok(reads as f64 / start.elapsed().as_secs_f64())
}
