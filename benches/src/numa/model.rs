//! Counting what crosses between nodes, on simulated nodes or real ones.

use anyhow::Result;
use clap::ValueEnum;
use furrballs::{Cache, NodeId, NodeStats, Topology};
use furrballs_harness::report::{Table, number, print_json, progress};
use furrballs_harness::timing::{in_threads, race};
use furrballs_peers::{Client, Driver};
use itertools::{Itertools, iproduct};
use serde::Serialize;

use super::Options;
use super::traffic::{ENTRY_BYTES, Pattern, READ_MOSTLY, Seat, Traffic};
use super::variant::Variant;
use crate::ours;

/// The requests that one simulated node makes before the next takes its turn.
const TURN: usize = 4;
/// The cache keeps one store if it has less than this for each node.
const LEAST_BYTES_PER_NODE: usize = 256 << 10;
const LOCAL_DISTANCE: f64 = 10.0;
/// A batch of sixteen announcements fills four lines of a ring, and takes one more for its place.
const LINES_PER_ANNOUNCEMENT: f64 = 5.0 / 16.0;

#[derive(Serialize)]
struct Row {
    simulated: bool,
    nodes: u32,
    workload: Pattern,
    settings: String,
    hit_percent: f64,
    /// Of the hits.
    remote_percent: f64,
    /// Of the remote hits.
    directed_percent: f64,
    probes_per_read: f64,
    moves_per_1000_reads: f64,
    modelled_cost: f64,
    mops: Option<f64>,
}

pub fn simulate(options: &Options) -> Result<()> {
    let machines = options.nodes.iter().map(|&nodes| Topology::simulated(nodes as usize));
    let title = "Simulated nodes. These are counts, and the cost is a model, not a time.";
    compare(options, &machines.collect_vec(), title)
}

pub fn measure(options: &Options, machine: &Topology) -> Result<()> {
    if machine.memory_nodes().len() == 1 {
        eprintln!("This machine has one node, so no NUMA speed can be measured on it.");
        return Ok(());
    }
    let title = format!("{machine}\n\nA pinned thread for each CPU. The cost is a model.");
    compare(options, std::slice::from_ref(machine), &title)
}

fn compare(options: &Options, machines: &[Topology], title: &str) -> Result<()> {
    let variants = Variant::list(options.all);
    let runs = iproduct!(machines, &options.workloads, &variants).collect_vec();
    let bar = progress(runs.len() as u64);
    let mut rows = Vec::new();
    for (machine, &pattern, variant) in bar.wrap_iter(runs.into_iter()) {
        rows.push(run(options, machine, pattern, variant)?);
    }
    drop(bar);
    if options.output.json {
        return Ok(rows.iter().try_for_each(print_json)?);
    }
    let headings = "nodes,workload,settings,hit %,remote %,directed %,probes,moves/1000,cost,Mop/s";
    let columns = if rows.iter().any(|row| row.mops.is_some()) { 10 } else { 9 };
    let mut table = Table::new(3, headings.split(',').take(columns));
    for row in rows {
        let workload = row.workload.to_possible_value().expect("none is hidden");
        let cells = [
            row.nodes.to_string(),
            workload.get_name().to_owned(),
            row.settings,
            number(row.hit_percent, 1),
            number(row.remote_percent, 1),
            number(row.directed_percent, 0),
            number(row.probes_per_read, 3),
            number(row.moves_per_1000_reads, 1),
            number(row.modelled_cost, 2),
            number(row.mops, 1),
        ];
        table.row(cells.into_iter().take(columns));
    }
    Ok(options.output.print(&table.captioned(title))?)
}

/// The nodes on which threads can run, each with the number of them.
fn crews(machine: &Topology) -> Vec<(NodeId, usize)> {
    let threads = |cpus: usize| if machine.is_simulated() { 1 } else { cpus };
    let all = machine.nodes().iter().map(|node| (node.id(), threads(node.allowed_cpus().len())));
    all.filter(|&(_, threads)| threads > 0).collect()
}

fn run(options: &Options, machine: &Topology, pattern: Pattern, variant: &Variant) -> Result<Row> {
    let (crews, simulated) = (crews(machine), machine.is_simulated());
    let keys = if simulated { options.keys.unwrap_or(100_000) } else { options.timed_keys() };
    let traffic = Traffic { pattern, keys, nodes: crews.len() as u32, writes: READ_MOSTLY };
    let room = if pattern == Pattern::OneLoader { 5 * keys / 2 } else { keys / 2 };
    let least = machine.memory_nodes().len() * LEAST_BYTES_PER_NODE;
    let settings = Cache::builder((room as usize * ENTRY_BYTES).max(least));
    let cache = variant.apply(settings.topology(machine.clone()).seed(0)).build()?;
    let driver = ours::driver(cache.clone());

    let (parts, mut seats): (Vec<u32>, Vec<Seat>) = (0..)
        .zip(&crews)
        .flat_map(|(part, &(node, threads))| (0..threads).map(move |_| (part, node)))
        .map(|(part, node)| (part, Seat::new(machine, node)))
        .unzip();
    let each = if simulated { options.requests as usize / seats.len() } else { 1 << 20 };
    let deal = |seats: &mut [Seat], shift: u32, phase: u64| {
        for ((seat, part), seed) in seats.iter_mut().zip(&parts).zip(phase << 32..) {
            seat.deal(traffic.requests((part + shift) % traffic.nodes, seed).take(each));
        }
    };
    if pattern == Pattern::OneLoader {
        let all = || (0..traffic.nodes).flat_map(|node| traffic.part(node));
        in_threads(&mut seats[..1], |seat| seat.load(&*driver, all()));
    } else {
        deal(&mut seats, 0, 0);
        serve_all(&*driver, &mut seats, simulated);
    }

    deal(&mut seats, u32::from(pattern == Pattern::Shifting), 1);
    let before = cache.node_stats();
    let mops = if simulated {
        serve_all(&*driver, &mut seats, true);
        None
    } else {
        Some(race(&mut seats, options.duration(), |seat| seat.serve_endlessly(&*driver)) / 1e6)
    };
    let counts = Counts { before, after: cache.node_stats() };
    let (reads, remote) = (counts.reads(), counts.of(|node| node.remote_hits));
    let hits = remote + counts.of(|node| node.local_hits);
    Ok(Row {
        simulated,
        nodes: counts.after.len() as u32,
        workload: pattern,
        settings: variant.name(),
        hit_percent: 100.0 * hits / reads,
        remote_percent: 100.0 * remote / hits.max(1.0),
        directed_percent: 100.0 * counts.of(|node| node.directed_hits) / remote.max(1.0),
        probes_per_read: counts.of(|node| node.probes) / reads,
        moves_per_1000_reads: 1000.0 * counts.of(|node| node.migrations) / reads,
        modelled_cost: counts.lines(machine, variant.has_annex(machine)?) / reads,
        mops,
    })
}

fn serve_all(cache: &dyn Driver, seats: &mut [Seat], in_turn: bool) {
    if in_turn {
        while seats.iter_mut().map(|seat| seat.serve(cache, TURN)).sum::<usize>() > 0 {}
    } else {
        in_threads(seats, |seat| while seat.serve(cache, Client::BATCH) > 0 {});
    }
}

/// The statistics at both ends of a run.
struct Counts {
    before: Vec<NodeStats>,
    after: Vec<NodeStats>,
}

impl Counts {
    fn of(&self, count: fn(&NodeStats) -> u64) -> f64 {
        let total = |nodes: &[NodeStats]| nodes.iter().map(count).sum::<u64>();
        (total(&self.after) - total(&self.before)) as f64
    }

    fn reads(&self) -> f64 {
        self.of(|node| node.local_hits + node.remote_hits + node.misses)
    }

    /// The cache lines that reads, moves and announcements touched, each weighted by its distance
    /// and none taken to be in a processor's cache. A local hit is two: a bucket and an entry.
    fn lines(&self, machine: &Topology, has_annex: bool) -> f64 {
        let pairs = self.after.iter().map(|stats| stats.node).permutations(2).collect_vec();
        let distances = pairs.iter().map(|pair| f64::from(machine.distance(pair[0], pair[1])));
        let far = distances.sum::<f64>() / pairs.len() as f64 / LOCAL_DISTANCE;

        let local_hits = self.of(|node| node.local_hits);
        let local = self.reads() + local_hits;
        let remote = self.of(|node| node.remote_distance) / LOCAL_DISTANCE;
        // A bucket, a filter and an entry on each side.
        let moves = self.of(|node| node.migrations) * 3.0 * (1.0 + far);
        // Each miss is followed by an insert, and each hint that arrives is filed in a directory.
        let sent = self.of(|node| node.misses) * (self.after.len() - 1) as f64;
        let arrived = (sent - self.of(|node| node.dropped_announcements)).max(0.0);
        let annex = self.reads() - local_hits + arrived * (1.0 + LINES_PER_ANNOUNCEMENT * far);
        local + remote + moves + if has_annex { annex } else { 0.0 }
    }
}
