//! The tables about mirrors, and the commands that measure them.

use super::BENCHMARKS;
use super::table::{Column, Table};

const PEERS: &str = "xtask bench peers";
const ETCD_VISIBLE: &str = "From acknowledged to visible, µs";

pub const TABLES: &[Table] = &[
    Table {
        name: "mirror-hits",
        page: BENCHMARKS,
        commands: &[
            "xtask bench mirror --parts hits",
            "xtask bench mirror --parts hits --threads 1",
        ],
        rows: Column::label("Hit"),
        columns: &[
            Column::number("Two threads, Zipf 0.99, M/s", "run=0", "Zipf 0.99, M/s", 1),
            Column::number("Ratio", "run=0", "Zipf 0.99, ratio", 2),
            Column::number("Uniform", "run=0", "Uniform, ratio", 2),
            Column::number("One thread, Zipf 0.99", "run=1", "Zipf 0.99, ratio", 2),
            Column::number("Uniform", "run=1", "Uniform, ratio", 2),
        ],
    },
    Table {
        name: "mirror-writer",
        page: BENCHMARKS,
        commands: &["xtask bench mirror --parts writer"],
        rows: Column::text("Keys, changes a second", "", "Keys & Changes a second"),
        columns: &[
            Column::figure("`get`, M/s", 1),
            Column::figure("To quick_cache with a writer", 2),
            Column::figure("Changes a refresh", 1),
        ],
    },
    Table {
        name: "mirror-refreshes",
        page: BENCHMARKS,
        commands: &["xtask bench mirror --parts refreshes"],
        rows: Column::label("Rows"),
        columns: &[
            Column::figure("Empty delta, ns", 0),
            Column::figure("10 changes, ns", 0),
            Column::figure("Snapshot, ms", 1),
            Column::figure("Bytes a row beyond its key", 1),
        ],
    },
    Table {
        name: "etcd-reads",
        page: BENCHMARKS,
        commands: &["xtask bench etcd --parts reads"],
        rows: Column::label("Reads a second"),
        columns: &[
            Column::figure("Tasks", 0),
            Column::figure("Mirror", 0),
            Column::number("`etcd-client`", "", "Client", 0),
            Column::figure("Ratio", 1),
        ],
    },
    Table {
        name: "etcd-visibility",
        page: BENCHMARKS,
        commands: &["xtask bench etcd --parts visibility"],
        // Half of the time the bare watch has the write before its writer is told.
        rows: Column::text(ETCD_VISIBLE, "From acknowledged to visible, µs=p90|p99", ETCD_VISIBLE),
        columns: &[
            Column::figure("Mirror", 0),
            Column::figure("Bare watch", 0),
            Column::figure("Ratio", 2),
        ],
    },
    Table {
        name: "etcd-resync",
        page: BENCHMARKS,
        commands: &["xtask bench etcd --parts resync --runs 1"],
        rows: Column::label("Keys"),
        columns: &[
            Column::figure("First load, s", 1),
            Column::figure("Resync, s", 1),
            Column::figure("Rows, MiB", 0),
            Column::figure("Budget, MiB", 0),
            Column::figure("Peak, MiB", 0),
        ],
    },
    Table {
        name: "postgres-reads",
        page: BENCHMARKS,
        commands: &[
            "xtask bench postgres --parts reads",
            "xtask bench postgres --parts reads --note-bytes 8000 --rows 20000 --runs 3",
        ],
        rows: Column::label("Typed reads a second"),
        columns: &[
            Column::figure("Tasks", 0),
            Column::figure("Mirror", 0),
            Column::number("`SELECT`", "", "SELECT", 0),
            Column::figure("Ratio", 2),
            Column::number("With 8,000 bytes in TOAST", "run=1", "Ratio", 2),
        ],
    },
    Table {
        name: "postgres-visibility",
        page: BENCHMARKS,
        commands: &["xtask bench postgres --parts visibility"],
        rows: Column::text("Until a windowed read shows a commit, µs", "", "To visible, µs"),
        columns: &[
            Column::figure("Mirror", 0),
            Column::figure("Bare stream", 0),
            Column::figure("Ratio", 2),
        ],
    },
    Table {
        name: "postgres-load",
        page: BENCHMARKS,
        commands: &["xtask bench postgres --parts load"],
        rows: Column::label("Cache, MiB"),
        columns: &[
            Column::figure("Load, s", 2),
            Column::number("Binary `COPY`, s", "", "COPY, s", 2),
            Column::figure("Ratio", 2),
            Column::figure("Peak, MiB", 1),
            Column::figure("Cache and rows, MiB", 1),
        ],
    },
    Table {
        name: "peers-load",
        page: BENCHMARKS,
        commands: &[PEERS],
        rows: Column::label("Value"),
        columns: &[
            Column::figure("To the primary alone, %", 1),
            Column::figure("With peers, %", 2),
            Column::figure("Directed, %", 1),
            Column::figure("Hit alone, ns", 0),
            Column::figure("With peers, ns", 0),
        ],
    },
    Table {
        name: "peers-fetches",
        page: BENCHMARKS,
        commands: &[PEERS],
        rows: Column::label("Value"),
        columns: &[
            Column::figure("Bare TLS, µs", 0),
            Column::figure("`get`, ratio", 2),
            Column::figure("`get_async`, ratio", 2),
            Column::figure("Own region, ns", 0),
        ],
    },
];
