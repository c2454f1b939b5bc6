//! Turning replays into a table, JSON and curves.

use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use serde::Serialize;

use crate::chart::{self, Panel};
use crate::report::{Table, number};

/// One policy on one trace at one size.
#[derive(Serialize)]
pub(super) struct Row {
    pub trace: String,
    pub policy: String,
    /// With a capacity in bytes: the entries held, or failing that, those that would ideally fit.
    pub entries: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    pub requests: u64,
    pub hits: u64,
    pub miss_ratio: f64,
    /// The share of LRU's misses that this policy avoids, if LRU was replayed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub avoided: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mean_held: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub most_held: Option<usize>,
}

impl Row {
    fn capacity(&self) -> u64 {
        self.bytes.unwrap_or(self.entries)
    }

    fn unit(&self) -> &'static str {
        if self.bytes.is_some() { "bytes" } else { "entries" }
    }
}

fn percent(share: impl Into<Option<f64>>) -> String {
    number(share.into().map(|share| 100.0 * share), 2)
}

pub(super) fn print_tables(rows: &[Row]) -> io::Result<()> {
    let Some(first) = rows.first() else { return Ok(()) };
    let headings = [
        "trace",
        "policy",
        first.unit(),
        "requests",
        "hits",
        "miss %",
        "% of LRU's misses avoided",
        "mean held",
    ];
    let mut table = Table::new(2, headings);
    for row in rows {
        let labels = [row.trace.clone(), row.policy.clone()];
        let counts = [row.capacity(), row.requests, row.hits].map(|count| count.to_string());
        let shares = [percent(row.miss_ratio), percent(row.avoided), number(row.mean_held, 0)];
        table.row(labels.into_iter().chain(counts).chain(shares));
    }
    writeln!(io::stdout(), "{table}")?;

    let policies = rows.iter().map(|row| &row.policy).unique().collect_vec();
    if first.avoided.is_some() && rows.len() > policies.len() {
        let mut table = Table::new(1, ["policy", "rows", "mean % avoided", "worst", "best"]);
        for policy in policies {
            let shares =
                rows.iter().filter(|row| row.policy == *policy).filter_map(|row| row.avoided);
            let shares = shares.sorted_by(f64::total_cmp).collect_vec();
            let mean = shares.iter().sum::<f64>() / shares.len() as f64;
            let figures =
                [Some(mean), shares.first().copied(), shares.last().copied()].map(percent);
            table.row([policy.clone(), shares.len().to_string()].into_iter().chain(figures));
        }
        writeln!(io::stdout(), "\n{table}")?;
    }
    Ok(())
}

pub(super) fn draw(path: &Path, rows: &[Row]) -> Result<()> {
    let policies = rows.iter().map(|row| &row.policy).unique().collect_vec();
    let panel = |rows: &[Row]| {
        let curve = |&policy: &&String| {
            let own = rows.iter().filter(|row| row.policy == *policy);
            (
                policy.clone(),
                own.map(|row| (row.capacity() as f64, 100.0 * row.miss_ratio)).collect(),
            )
        };
        Panel {
            title: rows[0].trace.clone(),
            x_label: format!("capacity in {}", rows[0].unit()),
            y_label: "misses, % of requests".to_owned(),
            series: policies.iter().map(curve).collect(),
        }
    };
    chart::curves(path, &rows.chunk_by(|a, b| a.trace == b.trace).map(panel).collect_vec())
}
