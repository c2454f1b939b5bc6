//! Turning runs into tables, JSON and a chart.

use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;
use furrballs_peers::{Contender, Side};
use itertools::Itertools;
use serde_json::json;

use super::cells::{Cell, HEADLINE};
use super::job::Experiment;
use crate::chart::{self, Panel};
use crate::figures::{Figures, geometric_mean};
use crate::report::{Table, number, print_json};

/// A figure's name, its heading and its decimal places.
type Column = (&'static str, &'static str, usize);

const HITS: Column = ("hit_percent", "hit %", 1);
const P50: Column = ("p50_ns", "p50 ns", 0);
const P99: Column = ("p99_ns", "p99 ns", 0);
const P999: Column = ("p999_ns", "p99.9 ns", 0);
const ENTRIES: Column = ("entries", "entries", 0);
const OVERHEAD: Column = ("overhead_bytes", "extra B/entry", 1);

const TABLES: [(Experiment, &str, &[Column]); 4] = [
    (
        Experiment::Speed,
        "Speed",
        &[
            ("mops", "Mop/s", 3),
            ("ratio", "× best peer", 2),
            HITS,
            P50,
            P99,
            P999,
            ENTRIES,
            OVERHEAD,
        ],
    ),
    (
        Experiment::Growth,
        "Reads while the index grows",
        &[HITS, P50, P99, P999, ("longest_ns", "longest ns", 0)],
    ),
    (
        Experiment::Footprint,
        "Resident memory beyond keys and values, after churn",
        &[ENTRIES, OVERHEAD],
    ),
    (
        Experiment::Shift,
        "Shifting value sizes: resident memory, and keys and values held, as % of the capacity",
        &[
            ("peak_percent", "peak resident", 1),
            ("fill_percent_8", "8 B", 1),
            ("fill_percent_100", "100 B", 1),
            ("fill_percent_1k", "1 KiB", 1),
            ("fill_percent_30k", "30 KiB", 1),
            ("fill_percent_2m", "2 MiB", 1),
        ],
    ),
];

/// One cache's runs in a contest. It has none if it lacks a call that the cell needs.
pub(super) struct Entrant {
    pub name: &'static str,
    side: Side,
    pub runs: Vec<Figures>,
}

impl Entrant {
    pub fn new(contender: &Contender) -> Self {
        Self { name: contender.name, side: contender.side, runs: Vec::new() }
    }

    fn throughput(&self) -> Option<f64> {
        Figures::medians(&self.runs).get("mops")
    }
}

/// One cell at one thread count.
pub(super) struct Contest {
    pub cell: Cell,
    pub threads: usize,
    pub entrants: Vec<Entrant>,
}

impl Contest {
    fn best_peer(&self) -> Option<(&'static str, f64)> {
        let peers = self.entrants.iter().filter(|entrant| entrant.side == Side::Peer);
        peers
            .filter_map(|peer| Some((peer.name, peer.throughput()?)))
            .max_by(|a, b| a.1.total_cmp(&b.1))
    }

    fn figures(&self, entrant: &Entrant) -> Figures {
        let mut figures = Figures::medians(&entrant.runs);
        figures.set(
            "ratio",
            entrant.throughput().zip(self.best_peer()).map(|(own, best)| own / best.1),
        );
        figures
    }
}

/// One of our configurations at one thread count, against the best peer of each cell.
struct Standing<'a> {
    subject: &'static str,
    threads: usize,
    cells: Vec<(&'a Cell, f64, (&'static str, f64))>,
}

impl Standing<'_> {
    fn headline_ratios(&self) -> impl Iterator<Item = f64> {
        let headline = self.cells.iter().filter(|(cell, ..)| cell.group == HEADLINE);
        headline.map(|(_, own, best)| own / best.1)
    }
}

fn standings(contests: &[Contest]) -> Vec<Standing<'_>> {
    let mut standings: Vec<Standing> = Vec::new();
    for contest in contests {
        for entrant in contest.entrants.iter().filter(|entrant| entrant.side == Side::Ours) {
            let Some((own, best)) = entrant.throughput().zip(contest.best_peer()) else { continue };
            let (subject, threads, line) =
                (entrant.name, contest.threads, (&contest.cell, own, best));
            match standings
                .iter_mut()
                .find(|standing| (standing.subject, standing.threads) == (subject, threads))
            {
                Some(standing) => standing.cells.push(line),
                None => standings.push(Standing { subject, threads, cells: vec![line] }),
            }
        }
    }
    standings
}

pub(super) fn print_tables(contests: &[Contest]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    for (experiment, title, columns) in TABLES {
        let headings =
            ["cell", "threads", "cache"].into_iter().chain(columns.iter().map(|column| column.1));
        let mut table = Table::new(3, headings);
        let mut shown =
            contests.iter().filter(|contest| contest.cell.experiment == experiment).peekable();
        if shown.peek().is_none() {
            continue;
        }
        for contest in shown {
            for entrant in &contest.entrants {
                let figures = contest.figures(entrant);
                let labels = [
                    contest.cell.name.to_owned(),
                    contest.threads.to_string(),
                    entrant.name.to_owned(),
                ];
                let numbers =
                    columns.iter().map(|&(name, _, places)| number(figures.get(name), places));
                table.row(labels.into_iter().chain(numbers));
            }
        }
        writeln!(out, "{title}\n\n{table}\n")?;
    }
    for standing in standings(contests) {
        let mut table =
            Table::new(2, ["cell", "best peer", "its Mop/s", standing.subject, "ratio"]);
        for &(cell, own, (peer, best)) in &standing.cells {
            table.row([
                cell.name.to_owned(),
                peer.to_owned(),
                number(best, 3),
                number(own, 3),
                number(own / best, 2),
            ]);
        }
        if let Some(mean) = geometric_mean(standing.headline_ratios()) {
            let label = format!("geometric mean, {} headline", standing.headline_ratios().count());
            table.row([label, String::new(), String::new(), String::new(), number(mean, 2)]);
        }
        writeln!(out, "Against the best peer, threads: {}\n\n{table}\n", standing.threads)?;
    }
    Ok(())
}

pub(super) fn print_rows(contests: &[Contest]) -> Result<()> {
    for contest in contests {
        for entrant in contest.entrants.iter().filter(|entrant| !entrant.runs.is_empty()) {
            let mut row = serde_json::to_value(contest.figures(entrant))?;
            row["cell"] = json!(contest.cell.name);
            row["threads"] = json!(contest.threads);
            row["subject"] = json!(entrant.name);
            row["mops_by_round"] = entrant.runs.iter().filter_map(|run| run.get("mops")).collect();
            print_json(&row)?;
        }
    }
    for standing in standings(contests) {
        if let Some(ratio) = geometric_mean(standing.headline_ratios()) {
            let Standing { subject, threads, .. } = standing;
            print_json(
                &json!({"cell": "geometric-mean", "threads": threads, "subject": subject, "ratio": ratio}),
            )?;
        }
    }
    Ok(())
}

pub(super) fn draw(path: &Path, contests: &[Contest]) -> Result<()> {
    let timed = || contests.iter().filter(|contest| contest.cell.experiment == Experiment::Speed);
    let names = timed()
        .flat_map(|contest| &contest.entrants)
        .map(|entrant| entrant.name)
        .unique()
        .collect_vec();
    let panel = |threads: usize| {
        let series = |&name: &&str| {
            let points =
                timed().filter(|contest| contest.threads == threads).filter_map(|contest| {
                    let entrant = contest.entrants.iter().find(|entrant| entrant.name == name)?;
                    Some((contest.cell.name.to_owned(), entrant.throughput()?))
                });
            (name.to_owned(), points.collect())
        };
        Panel {
            title: format!("{threads} {}", if threads == 1 { "thread" } else { "threads" }),
            x_label: String::new(),
            y_label: "million operations a second".to_owned(),
            series: names.iter().map(series).collect(),
        }
    };
    let panels = timed().map(|contest| contest.threads).unique().map(panel).collect_vec();
    chart::bars(path, &panels)
}
