//! The tables in the sub-crates' own READMEs, and the commands that measure them.

use super::table::{Column, Table};

const SEQLOCK: &str = "crates/cmap-seqlock/README.md";

const LEADS: &[Column] = &[
    Column::number("1k keys, ns", "Keys, threads=1k, 1", "Ours", 1),
    Column::number("Lead", "Keys, threads=1k, 1", "Lead", 2),
    Column::number("On 2 threads", "Keys, threads=1k, 2", "Lead", 2),
    Column::number("On 64", "Keys, threads=1k, 64", "Lead", 2),
    Column::number("1M keys, ns", "Keys, threads=1M, 1", "Ours", 1),
    Column::number("Lead", "Keys, threads=1M, 1", "Lead", 2),
    Column::number("On 2 threads", "Keys, threads=1M, 2", "Lead", 2),
    Column::number("On 64", "Keys, threads=1M, 64", "Lead", 2),
];

pub const TABLES: &[Table] = &[
    Table {
        name: "index",
        page: SEQLOCK,
        commands: &["bench -p furrballs-parts --bench index --"],
        rows: Column::text("`Index`", "", "Nanoseconds a call"),
        columns: LEADS,
    },
    Table {
        name: "map",
        page: SEQLOCK,
        commands: &["bench -p furrballs-parts --bench map --"],
        rows: Column::text("`Map`", "", "Nanoseconds a call"),
        columns: LEADS,
    },
    Table {
        name: "ring",
        page: "crates/annex-ring/README.md",
        commands: &["bench -p furrballs-parts --bench ring --"],
        rows: Column::label("Nanoseconds a hint"),
        columns: &[
            Column::figure("`Ring`", 1),
            Column::figure("`ArrayQueue`", 1),
            Column::figure("Lead", 2),
        ],
    },
    Table {
        name: "heap",
        page: "crates/pagealloc/README.md",
        commands: &["bench -p furrballs-parts --bench heap --"],
        rows: Column::label("Nanoseconds a record"),
        columns: &[
            Column::figure("`Heap`", 0),
            Column::figure("mimalloc", 0),
            Column::figure("bumpalo", 0),
            Column::figure("Lead", 2),
        ],
    },
    Table {
        name: "arc",
        page: "crates/policy-arc/README.md",
        commands: &["bench -p furrballs-parts --bench arc --"],
        rows: Column::label("Nanoseconds a request"),
        columns: &[
            Column::figure("`Replacer`", 1),
            Column::figure("`lru`", 1),
            Column::figure("Lead", 2),
        ],
    },
];
