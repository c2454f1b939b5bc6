//! The time and peak memory of replacing a loaded mirror, in a process that does nothing else.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use furrballs::etcd::client::Client;
use furrballs::{Cache, Etcd, Mirror};
use furrballs_harness::figures::Figures;
use furrballs_harness::process::{THRIFTY, resident_bytes, run_self};
use furrballs_harness::report::{Table, number, print_json};

use super::{Bench, MIB, PREFIX, peak_during};

const ALIAS: &str = "live";
const BUDGET: usize = 16 << 20;
const COLUMNS: [&str; 6] = [
    "First load, s",
    "Resync, s",
    "Rows, MiB",
    "Budget, MiB",
    "Peak, MiB",
    "(Peak - budget) / rows",
];

pub fn run(bench: &Bench) -> Result<()> {
    bench.cluster.put(ALIAS, PREFIX);
    let arguments = ["bench", "etcd", "--resync-from", &bench.endpoint(0)];
    let runs = (0..bench.options.runs).map(|_| run_self(&arguments, THRIFTY));
    let figures = Figures::medians(&runs.collect::<Result<Vec<_>>>()?);
    let mut table = Table::new(0, ["Keys"].into_iter().chain(COLUMNS));
    let cells = COLUMNS.map(|name| number(figures.get(name), 2));
    table.row([bench.keys.to_string()].into_iter().chain(cells));
    bench.print(table)
}

pub fn measure(endpoint: &str) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut client = runtime.block_on(Client::connect([endpoint], None))?;
    runtime.block_on(client.status())?;
    let etcd = Etcd::alias([endpoint], ALIAS).connect()?;
    let before = resident_bytes()?;

    let mirror = Mirror::new(etcd, &Cache::new(BUDGET)?).within(Duration::from_secs(3600));
    let timed_refresh = || {
        let start = Instant::now();
        mirror.refresh().map(|()| start.elapsed().as_secs_f64())
    };
    let (seconds, peak) = peak_during(|| {
        let first = timed_refresh()?;
        // Writing the alias begins a new epoch.
        runtime.block_on(client.put(ALIAS, PREFIX, None))?;
        Ok([first, timed_refresh()?])
    })?;

    let stats = mirror.stats();
    ensure!(stats.snapshots == 2, "there were {} snapshots", stats.snapshots);
    let [rows, budget, peak] =
        [stats.row_bytes as f64, BUDGET as f64, peak - before].map(|it| it / MIB);
    let values = [seconds[0], seconds[1], rows, budget, peak, (peak - budget) / rows];
    let mut figures = Figures::default();
    COLUMNS.into_iter().zip(values).for_each(|(name, value)| figures.set(name, value));
    Ok(print_json(&figures)?)
}
