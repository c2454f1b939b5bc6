//! The time and the memory of a first load.

use std::fs;
use std::time::Instant;

use anyhow::{Result, ensure};
use furrballs::postgres::client::{self, NoTls};
use furrballs::{Cache, Postgres, TableMirror};
use furrballs_harness::figures::median;
use furrballs_harness::process::{THRIFTY, run_self};
use furrballs_harness::report::{Table, number, print_json};
use futures_util::TryStreamExt;
use tokio::runtime::Builder;

use super::{Bench, User};

const MIB: f64 = (1 << 20) as f64;

pub fn run(bench: &Bench) -> Result<()> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let (client, connection) = runtime.block_on(client::connect(&bench.url(), NoTls))?;
    runtime.spawn(connection);
    // It keeps nothing, and looks inside no row.
    let copy = || async {
        let rows = client.copy_out("COPY users TO STDOUT (FORMAT binary)").await?;
        rows.try_fold(0, |count, _| async move { Ok(count + 1) }).await
    };
    let users = Postgres::table(bench.url(), "users").connect()?;

    let headings = [
        "Cache, MiB",
        "Load, s",
        "COPY, s",
        "Ratio",
        "Drop, s",
        "Peak, MiB",
        "Cache and rows, MiB",
    ];
    let mut table = Table::new(0, headings);
    for capacity in [bench.capacity(), bench.capacity() / 8] {
        let mut runs = Vec::new();
        for _ in 0..bench.options.runs {
            let (mirror, start) =
                (TableMirror::<User>::new(&users, &Cache::new(capacity)?), Instant::now());
            mirror.untyped().refresh()?;
            let loaded = start.elapsed();
            ensure!(runtime.block_on(copy())? >= bench.rows, "COPY gave too few rows");
            let copied = start.elapsed();
            ensure!(
                mirror.untyped().stats().rows == u64::from(bench.rows),
                "the mirror lacks rows"
            );
            drop(mirror);
            let times = [loaded, copied - loaded, start.elapsed() - copied];
            runs.push(times.map(|time| time.as_secs_f64()));
        }
        let [ours, theirs, dropped] =
            [0, 1, 2].map(|side| number(median(runs.iter().map(|run| run[side])), 3));
        let ratio = number(median(runs.iter().map(|[ours, theirs, _]| ours / theirs)), 2);
        let (peak, rows): (Option<f64>, f64) =
            run_self(&["--load-from", &bench.url(), &capacity.to_string()], THRIFTY)?;
        let sizes = [Some(capacity as f64), peak, Some(capacity as f64 + rows)];
        let [capacity, peak, bound] = sizes.map(|bytes| number(bytes.map(|it| it / MIB), 1));
        table.row([capacity, ours, theirs, ratio, dropped, peak, bound]);
    }
    bench.print(table)
}

/// Prints the most that a load adds to this process's resident memory, and the size of the rows.
pub fn measure_memory(url: &str, capacity: usize) -> Result<()> {
    let users = Postgres::table(url, "users").connect()?;
    let before = memory("VmRSS:");
    let mirror = TableMirror::<User>::new(&users, &Cache::new(capacity)?);
    mirror.untyped().refresh()?;
    let peak = memory("VmHWM:").zip(before).map(|(peak, before)| peak - before);
    Ok(print_json(&(peak, mirror.untyped().stats().row_bytes))?)
}

/// One of Linux's own counts, in bytes. Sampling could miss the peak, or count a mapping twice while
/// it grows.
fn memory(field: &str) -> Option<f64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix(field))?;
    Some(line.split_whitespace().next()?.parse::<f64>().ok()? * 1024.0)
}
