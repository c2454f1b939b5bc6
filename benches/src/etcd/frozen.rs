//! The peak memory of a client that catches up after it was frozen, in a process of its own.

use std::io::{self, BufRead, BufReader};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use furrballs::{Cache, Etcd, Mirror};
use furrballs_cluster::{until, while_frozen};
use furrballs_harness::figures::Figures;
use furrballs_harness::process::THRIFTY;
use furrballs_harness::report::{Table, number, print_json};

use super::{Bench, MIB, PREFIX, full_key, key, peak_during};

const WRITES: u32 = 600;
const SHORTEST_FREEZE: Duration = Duration::from_secs(7);
const COLUMNS: [&str; 3] = ["Peak, MiB", "Next read, s", "New snapshots"];

pub fn run(bench: &Bench) -> Result<()> {
    let mut table = Table::new(0, ["Keys written"].into_iter().chain(COLUMNS));
    for keys in [10, WRITES] {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["bench", "etcd", "--frozen-from", &bench.endpoint(0)]);
        command.envs(THRIFTY.iter().copied()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut client = command.spawn()?;
        let mut output = BufReader::new(client.stdout.take().context("no pipe")?);
        ensure!(output.read_line(&mut String::new())? > 0, "the client did not start");
        while_frozen(&client, || {
            let began = Instant::now();
            for write in 0..WRITES {
                bench.cluster.put(full_key(&key(write % keys)), vec![7; 1 << 20]);
            }
            thread::sleep(SHORTEST_FREEZE.saturating_sub(began.elapsed()));
        });
        drop(client.stdin.take());
        let figures: Figures = serde_json::from_reader(output).context("the client failed")?;
        client.wait()?;
        let cells = COLUMNS.map(|name| number(figures.get(name), 1));
        table.row([keys.to_string()].into_iter().chain(cells));
    }
    bench.print(table)
}

/// Prints a line when it is ready to be frozen, and reads once its input has closed.
pub fn measure(endpoint: &str) -> Result<()> {
    let mirror = Mirror::new(Etcd::prefix([endpoint], PREFIX).connect()?, &Cache::new(16 << 20)?);
    mirror.refresh()?;
    let (seconds, peak) = peak_during(|| {
        println!();
        io::read_to_string(io::stdin())?;
        let began = Instant::now();
        until("a read", || mirror.get(key(0)).ok()).context("the key is missing")?;
        Ok(began.elapsed().as_secs_f64())
    })?;
    let values = [peak / MIB, seconds, (mirror.stats().snapshots - 1) as f64];
    let mut figures = Figures::default();
    COLUMNS.into_iter().zip(values).for_each(|(name, value)| figures.set(name, value));
    Ok(print_json(&figures)?)
}
