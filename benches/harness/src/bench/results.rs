//! Turning runs into tables, JSON and a chart.

use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;
use furrballs_peers::{Contender, Side};
use itertools::Itertools;
use serde_json::json;

use super::cells::{Cell, HEADLINE, RANDOM};
use super::job::Experiment;
use crate::chart::{self, Panel};
use crate::figures::{Figures, geometric_mean, median};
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

/// One cache's runs in a comparison. It has none if it lacks a call that the cell needs.
pub(super) struct SubjectRuns {
    pub name: &'static str,
    side: Side,
    pub runs: Vec<Figures>,
}

impl SubjectRuns {
    pub fn new(contender: &Contender) -> Self {
        Self { name: contender.name, side: contender.side, runs: Vec::new() }
    }

    fn throughput(&self) -> Option<f64> {
        Figures::medians(&self.runs).get("mops")
    }
}

/// One cell at one thread count.
pub(super) struct Comparison {
    pub cell: Cell,
    pub threads: usize,
    pub subjects: Vec<SubjectRuns>,
}

impl Comparison {
    fn best_peer(&self) -> Option<&SubjectRuns> {
        let peers = self.subjects.iter().filter(|subject| subject.side == Side::Peer);
        let timed = peers.filter_map(|peer| Some((peer, peer.throughput()?)));
        timed.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(peer, _)| peer)
    }

    /// The median of each round's ratio to the best peer. If the machine's speed changes between
    /// rounds, two medians can come from different speeds.
    fn ratio(&self, subject: &SubjectRuns) -> Option<f64> {
        let rounds = subject.runs.iter().zip(&self.best_peer()?.runs);
        median(rounds.filter_map(|(own, best)| Some(own.get("mops")? / best.get("mops")?)))
    }

    fn figures(&self, subject: &SubjectRuns) -> Figures {
        let mut figures = Figures::medians(&subject.runs);
        figures.set("ratio", self.ratio(subject));
        figures
    }
}

/// One of our configurations at one thread count, against the best peer of each cell.
struct Summary<'a> {
    subject: &'static str,
    threads: usize,
    cells: Vec<Line<'a>>,
}

struct Line<'a> {
    cell: &'a Cell,
    own: &'a SubjectRuns,
    best: &'a SubjectRuns,
    ratio: f64,
}

impl Summary<'_> {
    /// Each group that is judged as a whole, with its number of cells and their geometric mean.
    fn means(&self) -> impl Iterator<Item = (&'static str, usize, f64)> {
        [RANDOM, HEADLINE].into_iter().filter_map(|group| {
            let cells = self.cells.iter().filter(move |line| line.cell.group == group);
            let ratios = cells.map(|line| line.ratio);
            Some((group, ratios.clone().count(), geometric_mean(ratios)?))
        })
    }
}

fn summaries(comparisons: &[Comparison]) -> Vec<Summary<'_>> {
    let mut summaries: Vec<Summary> = Vec::new();
    for comparison in comparisons {
        for subject in comparison.subjects.iter().filter(|subject| subject.side == Side::Ours) {
            let Some((ratio, best)) = comparison.ratio(subject).zip(comparison.best_peer()) else {
                continue;
            };
            let (name, threads) = (subject.name, comparison.threads);
            let line = Line { cell: &comparison.cell, own: subject, best, ratio };
            match summaries
                .iter_mut()
                .find(|summary| (summary.subject, summary.threads) == (name, threads))
            {
                Some(summary) => summary.cells.push(line),
                None => summaries.push(Summary { subject: name, threads, cells: vec![line] }),
            }
        }
    }
    summaries
}

pub(super) fn print_tables(comparisons: &[Comparison]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    for (experiment, title, columns) in TABLES {
        let headings =
            ["cell", "threads", "cache"].into_iter().chain(columns.iter().map(|column| column.1));
        let mut table = Table::new(3, headings);
        let mut shown = comparisons
            .iter()
            .filter(|comparison| comparison.cell.experiment == experiment)
            .peekable();
        if shown.peek().is_none() {
            continue;
        }
        for comparison in shown {
            for subject in &comparison.subjects {
                let figures = comparison.figures(subject);
                let labels = [
                    comparison.cell.name.clone(),
                    comparison.threads.to_string(),
                    subject.name.to_owned(),
                ];
                let numbers =
                    columns.iter().map(|&(name, _, places)| number(figures.get(name), places));
                table.row(labels.into_iter().chain(numbers));
            }
        }
        writeln!(out, "{title}\n\n{table}\n")?;
    }
    for summary in summaries(comparisons) {
        let mut table = Table::new(2, ["cell", "best peer", "its Mop/s", summary.subject, "ratio"]);
        for &Line { cell, own, best, ratio } in &summary.cells {
            table.row([
                cell.name.clone(),
                best.name.to_owned(),
                number(best.throughput(), 3),
                number(own.throughput(), 3),
                number(ratio, 2),
            ]);
        }
        for (group, count, mean) in summary.means() {
            let label = format!("geometric mean, {count} {group}");
            table.row([label, String::new(), String::new(), String::new(), number(mean, 2)]);
        }
        writeln!(out, "Against the best peer, threads: {}\n\n{table}\n", summary.threads)?;
    }
    Ok(())
}

pub(super) fn print_rows(comparisons: &[Comparison]) -> Result<()> {
    for comparison in comparisons {
        for subject in comparison.subjects.iter().filter(|subject| !subject.runs.is_empty()) {
            let mut row = serde_json::to_value(comparison.figures(subject))?;
            row["cell"] = json!(comparison.cell.name);
            row["threads"] = json!(comparison.threads);
            row["subject"] = json!(subject.name);
            row["mops_by_round"] = subject.runs.iter().filter_map(|run| run.get("mops")).collect();
            print_json(&row)?;
        }
    }
    for summary in summaries(comparisons) {
        for (group, _, ratio) in summary.means() {
            let Summary { subject, threads, .. } = summary;
            print_json(
                &json!({"cell": "geometric-mean", "group": group, "threads": threads, "subject": subject, "ratio": ratio}),
            )?;
        }
    }
    Ok(())
}

pub(super) fn draw(path: &Path, comparisons: &[Comparison]) -> Result<()> {
    let timed =
        || comparisons.iter().filter(|comparison| comparison.cell.experiment == Experiment::Speed);
    let names = timed()
        .flat_map(|comparison| &comparison.subjects)
        .map(|subject| subject.name)
        .unique()
        .collect_vec();
    let panel = |threads: usize| {
        let series = |&name: &&str| {
            let points = timed().filter(|comparison| comparison.threads == threads).filter_map(
                |comparison| {
                    let subject =
                        comparison.subjects.iter().find(|subject| subject.name == name)?;
                    Some((comparison.cell.name.clone(), subject.throughput()?))
                },
            );
            (name.to_owned(), points.collect())
        };
        Panel {
            title: format!("{threads} {}", if threads == 1 { "thread" } else { "threads" }),
            x_label: String::new(),
            y_label: "million operations a second".to_owned(),
            series: names.iter().map(series).collect(),
        }
    };
    let panels = timed().map(|comparison| comparison.threads).unique().map(panel).collect_vec();
    chart::bars(path, &panels)
}
