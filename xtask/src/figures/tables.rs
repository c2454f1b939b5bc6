//! The tables that are generated, and the commands that measure them.

use super::table::{Column, Table};

/// The run that the README's chart comes from too.
const DEFAULT: &str = "bench --svg docs/speed.svg";

const CELLS: Column = Column::text("Cell", "subject=furrballs", "cell");

/// The best peer is the one whose ratio is one.
const RATIOS: &[Column] = &[
    Column::number("Two threads", "subject=furrballs threads=2|64", "ratio", 2),
    Column::text("Best peer", "threads=2|64 ratio=1", "subject"),
    Column::number("One thread", "subject=furrballs threads=1", "ratio", 2),
    Column::text("Best peer", "threads=1 ratio=1", "subject"),
];

pub const TABLES: &[Table] = &[
    Table {
        name: "random",
        command: "bench --cells random --seed 2028 --subjects furrballs,quick_cache,segcache,tinyufo --duration 0.1",
        rows: Column::text(
            "Value, capacity, keys for each that fits, skew, writes",
            "subject=furrballs",
            "cell",
        ),
        columns: RATIOS,
    },
    Table {
        name: "nine-cells",
        command: DEFAULT,
        rows: CELLS,
        columns: &[
            Column::number("Two threads", "subject=furrballs threads=2", "mops", 1),
            Column::number("Best peer", "threads=2 ratio=1", "mops", 1),
            Column::number("Ratio", "subject=furrballs threads=2", "ratio", 2),
            Column::number("One thread", "subject=furrballs threads=1", "mops", 1),
            Column::number("Best peer", "threads=1 ratio=1", "mops", 1),
            Column::number("Ratio", "subject=furrballs threads=1", "ratio", 2),
        ],
    },
    Table {
        name: "latency",
        command: DEFAULT,
        rows: Column::text("Nanoseconds", "cell=churn", "subject"),
        columns: &[
            Column::number("Evicting inserts, p99", "cell=churn threads=2", "p99_ns", 0),
            Column::number("p99.9", "cell=churn threads=2", "p999_ns", 0),
            Column::number("Reads while the index grows, p99", "cell=growth", "p99_ns", 0),
            Column::number("p99.9", "cell=growth", "p999_ns", 0),
        ],
    },
    Table {
        name: "memory",
        command: DEFAULT,
        rows: Column::text("Cache", "cell=footprint", "subject"),
        columns: &[
            Column::number("Bytes an entry", "cell=footprint", "overhead_bytes", 1),
            Column::number("Peak resident, %", "cell=shift", "peak_percent", 1),
            Column::number("Held at 8 B, %", "cell=shift", "fill_percent_8", 1),
            Column::number("100 B", "cell=shift", "fill_percent_100", 1),
            Column::number("1 KiB", "cell=shift", "fill_percent_1k", 1),
            Column::number("30 KiB", "cell=shift", "fill_percent_30k", 1),
            Column::number("2 MiB", "cell=shift", "fill_percent_2m", 1),
        ],
    },
    Table {
        name: "other-cells",
        command: "bench --cells service,shapes,limits --subjects furrballs,quick_cache,segcache,tinyufo --duration 0.1",
        rows: CELLS,
        columns: RATIOS,
    },
];
