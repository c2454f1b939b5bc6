//! What the code for several nodes costs where no memory is really remote.

use anyhow::{Context, Result};
use furrballs::{Cache, Topology};
use furrballs_harness::bench::Workload;
use furrballs_harness::figures::median;
use furrballs_harness::report::{Table, number, print_json, progress};
use furrballs_harness::timing::{in_threads, race};
use furrballs_peers::{Driver, PEERS};
use serde::Serialize;

use super::Options;
use super::traffic::{Pattern, READ_MOSTLY, Seat, Traffic};
use crate::ours;

const NODES: u32 = 2;
const CELLS: [(&str, Pattern, f64); 3] = [
    ("own keys, read-mostly", Pattern::Partitioned, READ_MOSTLY),
    ("shared keys, read-mostly", Pattern::Shared, READ_MOSTLY),
    ("shared keys, update-heavy", Pattern::Shared, 0.5),
];

#[derive(Serialize)]
struct Row {
    cell: &'static str,
    two_nodes_mops: Option<f64>,
    annex_mops: Option<f64>,
    one_node_mops: Option<f64>,
    quick_cache_mops: Option<f64>,
    /// This and the next are medians of each round's ratio.
    against_one_node: Option<f64>,
    against_quick_cache: Option<f64>,
}

pub fn run(options: &Options) -> Result<()> {
    let bar = progress(CELLS.len() as u64);
    let rows = bar.wrap_iter(CELLS.into_iter()).map(|(name, pattern, writes)| {
        cell(options, name, Traffic { pattern, keys: options.timed_keys(), nodes: NODES, writes })
    });
    let rows: Vec<Row> = rows.collect::<Result<_>>()?;
    drop(bar);
    if options.output.json {
        return Ok(rows.iter().try_for_each(print_json)?);
    }
    let headings = "cell,two nodes,with the annex,one node,quick_cache,x one node,x quick_cache";
    let mut table = Table::new(1, headings.split(','));
    for row in rows {
        let speeds = [row.two_nodes_mops, row.annex_mops, row.one_node_mops, row.quick_cache_mops];
        let ratios = [row.against_one_node, row.against_quick_cache].map(|it| number(it, 2));
        let speeds = speeds.map(|speed| number(speed, 1));
        table.row([row.cell.to_owned()].into_iter().chain(speeds).chain(ratios));
    }
    let caption =
        "Two threads on simulated nodes, Mop/s. This times the code, and is no NUMA speed.";
    Ok(options.output.print(&table.captioned(caption))?)
}

fn cell(options: &Options, cell: &'static str, traffic: Traffic) -> Result<Row> {
    let setup = Workload { keys: traffic.keys, ..Workload::default() }.setup(NODES as usize);
    let machine = Topology::simulated(NODES as usize);
    let settings = Cache::builder(ours::capacity(&setup, Default::default()));
    let peer = PEERS.iter().find(|peer| peer.name == "quick_cache");
    let caches: [Box<dyn Driver>; 4] = [
        ours::driver(settings.clone().topology(machine.clone()).build()?),
        ours::driver(settings.clone().topology(machine.clone()).annex(true).build()?),
        ours::driver(settings.topology(Topology::simulated(1)).build()?),
        peer.and_then(|peer| (peer.build)(&setup)).context("quick_cache cannot be built")?,
    ];

    let mut seats: Vec<_> = machine.nodes().iter().map(|it| Seat::new(&machine, it.id())).collect();
    in_threads(seats.iter_mut().zip(0..), |(seat, node)| {
        caches.iter().for_each(|cache| seat.load(&**cache, traffic.part(node)));
        // Long enough that its keys do not stay in the processor's caches.
        let length = (2 * traffic.keys as usize).max(1 << 18);
        seat.deal(traffic.requests(node, node.into()).take(length));
    });
    let mut round = |_| {
        let cache = caches.each_ref();
        cache.map(|it| race(&mut seats, options.duration(), |seat| seat.serve_endlessly(&**it)))
    };
    // The first round warms the caches.
    let rounds: Vec<[f64; 4]> = (0..=options.rounds).map(&mut round).collect();
    let over = |figure: fn(&[f64; 4]) -> f64| median(rounds[1..].iter().map(figure));
    Ok(Row {
        cell,
        two_nodes_mops: over(|round| round[0] / 1e6),
        annex_mops: over(|round| round[1] / 1e6),
        one_node_mops: over(|round| round[2] / 1e6),
        quick_cache_mops: over(|round| round[3] / 1e6),
        against_one_node: over(|round| round[0] / round[2]),
        against_quick_cache: over(|round| round[0] / round[3]),
    })
}
