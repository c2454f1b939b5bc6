//! What deltas and snapshots cost as one leaf grows, from the call to the rows being readable.

use std::sync::Barrier;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use furrballs::Mirror;
use furrballs::mirror::Embedded;
use furrballs_harness::figures::median;
use furrballs_harness::report::{Table, number, progress};
use furrballs_harness::stream::Zipf;
use furrballs_harness::timing::in_threads;

use super::{Key, Options, Remote, all_keys, cache_with_room_for, key};

const SIZES: [u32; 3] = [1_000, 100_000, 1_000_000];
const DELTAS: usize = 2000;
const READERS: usize = 64;

pub(super) fn run(options: &Options) -> Result<()> {
    let headings = [
        "Rows",
        "Empty delta, ns",
        "Its rows",
        "10 changes, ns",
        "Their rows",
        "Snapshot, ms",
        "ns a row",
        "Bytes a row beyond its key",
    ];
    let mut table = Table::new(0, headings);
    let value = [b'v'; 64];
    for rows in progress(SIZES.len() as u64).wrap_iter(SIZES.into_iter()) {
        let store = Embedded::with_leaf_rows(usize::MAX);
        for key in all_keys(rows) {
            store.put(key, value);
        }
        let remote = Remote::new(&store, Duration::ZERO);
        let cold = || anyhow::Ok(Mirror::new(remote.clone(), &cache_with_room_for(rows, &value)?));
        let snapshots = (0..options.runs).map(|_| nanoseconds_to_refresh(&cold()?));
        let snapshot = median(snapshots.collect::<Result<Vec<_>>>()?).unwrap_or_default();

        let mirror = cold()?;
        mirror.refresh()?;
        let mut cells = vec![rows.to_string()];
        let mut random = Zipf::new(rows / 10, 0.0, 1);
        for changes in [0, 10] {
            remote.rows_sent.store(0, Relaxed);
            let times = (0..DELTAS).map(|_| {
                for tenth in 0..changes {
                    store.put(key(random.draw() * 10 + tenth), value);
                }
                nanoseconds_to_refresh(&mirror)
            });
            cells.push(number(median(times.collect::<Result<Vec<_>>>()?), 0));
            cells.push(number(remote.rows_sent.load(Relaxed) as f64 / DELTAS as f64, 0));
        }
        let row_bytes = mirror.stats().row_bytes as f64 / f64::from(rows);
        cells.push(number(snapshot / 1e6, 1));
        cells.push(number(snapshot / f64::from(rows), 0));
        cells.push(number(row_bytes - size_of::<Key>() as f64, 1));
        table.row(cells);
    }
    options.output.print(&table)?;
    shared_refreshes(options)
}

fn nanoseconds_to_refresh(mirror: &Mirror) -> Result<f64> {
    let start = Instant::now();
    mirror.refresh()?;
    Ok(start.elapsed().as_nanos() as f64)
}

fn shared_refreshes(options: &Options) -> Result<()> {
    let latency = Duration::from_millis(20);
    let remote = Remote::new(&Embedded::new(), latency);
    let mirror = Mirror::new(remote.clone(), &cache_with_room_for(0, &[])?);
    mirror.refresh()?;
    let mut most = 0;
    for _ in 0..options.runs {
        remote.calls.store(0, Relaxed);
        let gate = Barrier::new(READERS);
        let reads = in_threads(0..READERS, |_| {
            gate.wait();
            mirror.exists("key")
        });
        reads.into_iter().try_for_each(|read| read.map(drop))?;
        most = most.max(remote.calls.load(Relaxed));
    }
    let mut table = Table::new(1, ["Threads that each need a refresh", "Most calls"]);
    table.row([format!("{READERS}, with a latency of {latency:?}"), most.to_string()]);
    Ok(options.output.print(&table)?)
}
