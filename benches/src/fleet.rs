//! `bench peers`: processes that pool their memory, beside processes that do not.

use std::env::current_exe;
use std::process::Command as Program;

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use furrballs_fleet::{Authority, Command, GROUP, Process, Report, Settings, Timings, until};
use furrballs_harness::figures::median;
use furrballs_harness::report::{Output, Table, number};
use furrballs_harness::timing::in_threads;

/// The keys that hits are timed on, if that many take at most a fiftieth of the capacity.
const HOT_KEYS: u32 = 1000;

#[derive(Args)]
pub struct Options {
    /// Processes in the group
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u32).range(2..=32))]
    processes: u32,
    /// The percentage of the values that a process without peers has room for
    #[arg(long, default_value_t = 40, value_parser = value_parser!(u32).range(5..=90))]
    room: u32,
    /// Bytes in a value
    #[arg(long, value_delimiter = ',', default_value = "100,1024,16384", value_parser = value_parser!(u32).range(8..=1 << 20))]
    value_bytes: Vec<u32>,
    /// Mebibytes of values at the primary, of which each process has a copy
    #[arg(long, default_value_t = 24, value_parser = value_parser!(u32).range(8..=2048))]
    mebibytes: u32,
    /// Reads by each process, after as many to warm it
    #[arg(long, default_value_t = 30_000, value_parser = value_parser!(u32).range(1000..=10_000_000))]
    reads: u32,
    /// Rounds of the timings, of which the median is shown
    #[arg(long, default_value_t = 15, value_parser = value_parser!(u32).range(1..))]
    runs: u32,
    #[command(flatten)]
    output: Output,
    /// Be one of the processes
    #[arg(long, hide = true)]
    member: bool,
}

pub fn run(options: &Options) -> Result<()> {
    if options.member {
        furrballs_fleet::obey();
        return Ok(());
    }
    let mut load = Table::new(
        1,
        ["Value", "Keys", "To the primary alone, %", "With peers, %", "Ratio", "Directed, %"],
    );
    let mut fetches = Table::new(
        1,
        [
            "Value",
            "Bare TLS, µs",
            "`get`, µs",
            "`get`, ratio",
            "`get_async`, µs",
            "`get_async`, ratio",
        ],
    );
    let mut hits =
        Table::new(1, ["Value", "Hit alone, ns", "With peers, ns", "Hit, ratio", "Own region, ns"]);
    for &bytes in &options.value_bytes {
        let settings = settings(options, bytes)?;
        let mut alone = fleet(options.processes, &Settings { identity: None, ..settings.clone() })?;
        let mut pooled = fleet(options.processes, &settings)?;
        let label = || [format!("{bytes} B")].into_iter();

        let [without, with] =
            [&mut alone, &mut pooled].map(|fleet| Traffic::of(fleet, options.reads));
        let percent = |share: f64| number(100.0 * share, 2);
        load.row(label().chain([
            settings.keys.to_string(),
            percent(without.to_primary),
            percent(with.to_primary),
            number(with.to_primary / without.to_primary, 3),
            percent(with.directed),
        ]));

        let [bare, fetched, fetched_async, own] = time_reads(&mut pooled, options.runs)?;
        let beside_bare = |time: f64| [number(time / 1e3, 1), number(time / bare, 2)];
        let times = [fetched, fetched_async].into_iter().flat_map(beside_bare);
        fetches.row(label().chain([number(bare / 1e3, 1)]).chain(times));

        let hot =
            (settings.capacity / 50 / (bytes as usize + 64)).clamp(1, HOT_KEYS as usize) as u32;
        let [without, with] = time_hits([&mut alone, &mut pooled], hot, options.runs);
        let cells =
            [number(without, 1), number(with, 1), number(with / without, 2), number(own, 0)];
        hits.row(label().chain(cells));
    }
    Ok([load, fetches, hits].iter().try_for_each(|table| options.output.print(table))?)
}

/// Finds the capacity at which a process without peers has the room that was asked for.
fn settings(options: &Options, value_bytes: u32) -> Result<Settings> {
    let (bytes, room) = ((options.mebibytes as usize) << 20, f64::from(options.room) / 100.0);
    let keys = (bytes / value_bytes.max(256) as usize) as u32;
    ensure!(keys >= 500, "values of {value_bytes} bytes need more --mebibytes");
    let mut settings = Settings {
        keys,
        value_bytes: value_bytes as usize,
        capacity: (room * f64::from(keys) * f64::from(value_bytes + 64)) as usize,
        timeout: None,
        ..Settings::new(Authority::generate().issue(&[GROUP]))
    };
    for _ in 0..2 {
        let mut alone = fleet(1, &Settings { identity: None, ..settings.clone() })?;
        let held = 1.0 - Traffic::of(&mut alone, options.reads).to_primary;
        settings.capacity = (settings.capacity as f64 * room / held) as usize;
    }
    Ok(settings)
}

/// Processes that have loaded the primary and are connected to each other.
fn fleet(size: u32, settings: &Settings) -> Result<Vec<Process>> {
    let program = current_exe()?;
    let mut fleet = in_threads(0..size, |_| {
        let mut member = Program::new(&program);
        member.args(["bench", "peers", "--member"]);
        Process::start(member, settings)
    });
    let members = Vec::from_iter(fleet.iter().map(|process| process.address.clone()));
    for command in [Command::Members(members), Command::Rewrite(0..0)] {
        in_threads(&mut fleet, |process| process.run(command.clone()));
    }
    for process in &mut fleet {
        until("the peers", || process.report().unreachable.is_empty().then_some(()));
    }
    Ok(fleet)
}

/// Where the uniform reads of a whole fleet went.
struct Traffic {
    /// The share of the reads.
    to_primary: f64,
    /// The share of the requests to peers.
    directed: f64,
}

impl Traffic {
    fn of(fleet: &mut [Process], reads: u32) -> Self {
        let [warm, end] =
            [(); 2].map(|()| in_threads(&mut *fleet, |it| it.run(Command::ReadAny(reads))));
        let total = |count: &dyn Fn(&Report) -> u64| {
            warm.iter().zip(&end).map(|(warm, end)| (count(end) - count(warm)) as f64).sum::<f64>()
        };
        let [directed, by_key] = ["directed_reads", "fetches_by_key"]
            .map(|name| total(&|report| report.peers.get(name).copied().unwrap_or(0)));
        Self {
            to_primary: total(&|report| report.primary_reads) / total(&|report| report.reads),
            directed: directed / (directed + by_key),
        }
    }
}

/// The medians of [`Timings`] in the first process, while the others only serve.
fn time_reads(fleet: &mut [Process], runs: u32) -> Result<[f64; 4]> {
    let servers = fleet[1..].iter_mut().map(|it| it.exchange(&Command::ServeBare)).collect();
    let Timings { bare, fetched, fetched_async, own_region } =
        fleet[0].exchange(&Command::TimeReads(1000 * runs, servers));
    let medians = [bare, fetched, fetched_async, own_region].into_iter().map(median);
    let medians: Vec<_> =
        medians.collect::<Option<_>>().context("a kind of read never happened")?;
    Ok(medians.try_into().expect("there are four"))
}

/// The median time of a hit in each fleet. Every process takes its turn, since each has its own seeds.
fn time_hits(mut fleets: [&mut Vec<Process>; 2], keys: u32, runs: u32) -> [f64; 2] {
    let mut times = [Vec::new(), Vec::new()];
    for member in (0..runs).flat_map(|_| 0..fleets[0].len()).collect::<Vec<_>>() {
        for (fleet, times) in fleets.iter_mut().zip(&mut times) {
            times.push(fleet[member].exchange(&Command::TimeHits(keys)));
        }
    }
    times.map(|times| median(times).expect("there is a run"))
}
