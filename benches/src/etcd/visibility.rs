//! How soon a write by another process shows in a mirror, and in a bare watch.
//!
//! The leader takes the writes and one follower is watched. Each observer has a thread and a prefix
//! of its own, they take turns, and the writer polls both in the same way.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use anyhow::Result;
use furrballs::etcd::client::Client;
use furrballs_harness::report::{Table, number};
use furrballs_harness::timing::Latencies;
use tokio::runtime::Builder;

use super::{Bench, full_key};

const WRITES_A_RUN: u64 = 500;
const WARM_UP: u64 = 20;

pub fn run(bench: &Bench) -> Result<()> {
    let follower = bench.endpoint(1);
    let mirror = bench.mirror(vec![follower.clone()])?.1.within(Duration::from_secs(3600));

    let watching = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let mut watch = watching
        .block_on(async { Client::connect([follower], None).await?.watch("bare", None).await })?;
    let watched = Arc::new(AtomicU64::new(0));
    let latest = watched.clone();
    let watcher = watching.spawn(async move {
        while let Ok(Some(response)) = watch.message().await {
            if let Some(entry) = response.events().last().and_then(|event| event.kv()) {
                latest.store(decode(entry.value()), SeqCst);
            }
        }
    });

    let writing = Builder::new_current_thread().enable_all().build()?;
    let mut client = writing.block_on(Client::connect([bench.endpoint(0)], None))?;
    let observers: [(_, &dyn Fn() -> Result<u64>); 2] = [
        (full_key(b"seen"), &|| Ok(mirror.get_with("seen", decode)?.unwrap_or(0))),
        (b"bare".to_vec(), &|| {
            anyhow::ensure!(!watcher.is_finished(), "the watch has ended");
            Ok(watched.load(SeqCst))
        }),
    ];
    let mut latencies = [(); 2].map(|()| Latencies::default());
    for write in 1..=WARM_UP + WRITES_A_RUN * u64::from(bench.options.runs) {
        for ((key, shown), latencies) in observers.iter().zip(&mut latencies) {
            writing.block_on(client.put(&key[..], write.to_le_bytes(), None))?;
            let wait = || {
                while shown()? != write {
                    std::thread::yield_now();
                }
                anyhow::Ok(())
            };
            if write > WARM_UP { latencies.time(wait) } else { wait() }?;
        }
    }

    let headings = ["From acknowledged to visible, µs", "Mirror", "Bare watch", "Ratio"];
    let mut table = Table::new(1, headings);
    for (name, share) in [("p50", 0.5), ("p90", 0.9), ("p99", 0.99)] {
        let [ours, bare] = latencies.each_mut().map(|it| it.quantile(share).unwrap_or(0.0) / 1e3);
        table.row([name.to_owned(), number(ours, 1), number(bare, 1), number(ours / bare, 2)]);
    }
    bench.print(table)
}

fn decode(value: &[u8]) -> u64 {
    value.try_into().map_or(0, u64::from_le_bytes)
}
