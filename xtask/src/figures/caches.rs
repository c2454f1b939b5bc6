//! The tables about `Cache` and `ObjectCache`, and the commands that measure them.

use super::BENCHMARKS;
use super::table::Summary::{Least, Mean};
use super::table::{Column, Table};

/// The run that the README's chart comes from too.
const DEFAULT: &str = "xtask bench --svg docs/speed.svg";
const EQUAL_ENTRIES: &str = "xtask sim traces/*.zst --entries 1%,10%,30% --at-least 2000 --policy remarc,furrballs-objects,arc,lru,quick_cache,foyer,segcache,tinyufo,moka,belady";

const CELLS: Column = Column::text("Cell", "subject=furrballs", "cell");
const OBJECT_CELLS: Column = Column::text("Cell", "subject=furrballs-objects", "cell");

/// The best peer is the one whose ratio is one.
const RATIOS: &[Column] = &[
    Column::number("Two threads", "subject=furrballs & threads=2|64", "ratio", 2),
    Column::text("Best peer", "threads=2|64 & ratio=1", "subject"),
    Column::number("One thread", "subject=furrballs & threads=1", "ratio", 2),
    Column::text("Best peer", "threads=1 & ratio=1", "subject"),
];

const fn object_ratio(heading: &'static str, filter: &'static str) -> Column {
    Column::number(heading, filter, "ratio", 2)
}

pub const TABLES: &[Table] = &[
    Table {
        name: "random",
        page: BENCHMARKS,
        commands: &[
            "xtask bench --cells random --seed 2028 --subjects furrballs,quick_cache,segcache,tinyufo --duration 0.1",
        ],
        rows: Column::text(
            "Value, capacity, keys for each that fits, skew, writes",
            "subject=furrballs",
            "cell",
        ),
        columns: RATIOS,
    },
    Table {
        name: "nine-cells",
        page: BENCHMARKS,
        commands: &[DEFAULT],
        rows: CELLS,
        columns: &[
            Column::number("Two threads", "subject=furrballs & threads=2", "mops", 1),
            Column::number("Best peer", "threads=2 & ratio=1", "mops", 1),
            Column::number("Ratio", "subject=furrballs & threads=2", "ratio", 2),
            Column::number("One thread", "subject=furrballs & threads=1", "mops", 1),
            Column::number("Best peer", "threads=1 & ratio=1", "mops", 1),
            Column::number("Ratio", "subject=furrballs & threads=1", "ratio", 2),
        ],
    },
    Table {
        name: "latency",
        page: BENCHMARKS,
        commands: &[DEFAULT],
        rows: Column::text("Nanoseconds", "cell=churn", "subject"),
        columns: &[
            Column::number("Evicting inserts, p99", "cell=churn & threads=2", "p99_ns", 0),
            Column::number("p99.9", "cell=churn & threads=2", "p999_ns", 0),
            Column::number("Reads while the index grows, p99", "cell=growth", "p99_ns", 0),
            Column::number("p99.9", "cell=growth", "p999_ns", 0),
        ],
    },
    Table {
        name: "memory",
        page: BENCHMARKS,
        commands: &[DEFAULT],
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
        page: BENCHMARKS,
        commands: &[
            "xtask bench --cells service,shapes,limits --subjects furrballs,quick_cache,segcache,tinyufo --duration 0.1",
            "xtask bench --cells scale --rounds 1 --duration 1",
        ],
        rows: CELLS,
        columns: RATIOS,
    },
    Table {
        name: "objects",
        page: BENCHMARKS,
        commands: &[
            "xtask bench --cells headline --objects u64 --owned --rounds 5",
            "xtask bench --cells headline --objects string --owned --rounds 5",
            "xtask bench --cells headline --objects u64 --threads 2 --rounds 5",
        ],
        rows: OBJECT_CELLS,
        columns: &[
            object_ratio("Two threads, `u64`", "subject=furrballs-objects & run=0 & threads=2"),
            object_ratio("`String`", "subject=furrballs-objects & run=1 & threads=2"),
            object_ratio("`u64`, borrowed", "subject=furrballs-objects & run=2"),
            object_ratio("One thread, `u64`", "subject=furrballs-objects & run=0 & threads=1"),
            object_ratio("`String`", "subject=furrballs-objects & run=1 & threads=1"),
        ],
    },
    Table {
        name: "object-cells",
        page: BENCHMARKS,
        commands: &["xtask bench --cells get-many --objects u64", "xtask bench --cells objects"],
        rows: OBJECT_CELLS,
        columns: &[
            object_ratio("Ratio", "subject=furrballs-objects"),
            Column::text("To", "ratio=1", "subject"),
            Column::number(
                "Bytes an entry",
                "subject=furrballs-objects & cell=object-footprint",
                "overhead_bytes",
                1,
            ),
            Column::number(
                "quick_cache's",
                "subject=quick_cache & cell=object-footprint",
                "overhead_bytes",
                1,
            ),
        ],
    },
    Table {
        name: "calls",
        page: BENCHMARKS,
        commands: &[
            "xtask bench calls --keys 1000,1000000 --peers quick_cache",
            "xtask bench calls --keys 1000,1000000 --peers quick_cache --objects",
        ],
        rows: Column::text("Call", "", "Nanoseconds a key"),
        columns: &[
            Column::number("`Cache`, 1,000 keys", "run=0 & Keys=1000", "furrballs", 0),
            Column::number("Ratio", "run=0 & Keys=1000", "Ratio", 2),
            Column::number("A million", "run=0 & Keys=1000000", "furrballs", 0),
            Column::number("Ratio", "run=0 & Keys=1000000", "Ratio", 2),
            Column::number("`ObjectCache`, 1,000", "run=1 & Keys=1000", "furrballs-objects", 0),
            Column::number("Ratio", "run=1 & Keys=1000", "Ratio", 2),
            Column::number("A million", "run=1 & Keys=1000000", "furrballs-objects", 0),
            Column::number("Ratio", "run=1 & Keys=1000000", "Ratio", 2),
        ],
    },
    Table {
        name: "hit-ratios",
        page: BENCHMARKS,
        commands: &[
            EQUAL_ENTRIES,
            "xtask sim traces/*.zst --bytes 1%,10%,30% --value-size 100 --at-least 2000 --policy remarc,lru,quick_cache,foyer,segcache,tinyufo,moka",
            "xtask sim traces/*.zst --entries 100,500,2000 --policy furrballs-objects,lru,quick_cache,foyer,segcache,tinyufo,moka",
        ],
        rows: Column::text("Cache or policy", "", "policy"),
        columns: &[
            Column::avoided("Equal entries, mean", "run=0", Mean),
            Column::avoided("Worst", "run=0", Least),
            Column::avoided("Equal memory, mean", "run=1", Mean),
            Column::avoided("Worst", "run=1", Least),
            Column::avoided("100 to 2,000 entries, mean", "run=2", Mean),
            Column::avoided("Worst", "run=2", Least),
        ],
    },
    Table {
        name: "traces",
        page: BENCHMARKS,
        commands: &[EQUAL_ENTRIES],
        rows: Column::text("Trace", "", "trace"),
        columns: &[
            Column::avoided("Remarc", "policy=remarc", Mean),
            Column::avoided("ARC", "policy=arc", Mean),
            Column::avoided("quick_cache", "policy=quick_cache", Mean),
            Column::avoided("foyer", "policy=foyer", Mean),
            Column::avoided("moka", "policy=moka", Mean),
            Column::avoided("Optimum", "policy=belady", Mean),
        ],
    },
    Table {
        name: "two-nodes",
        page: BENCHMARKS,
        commands: &["xtask bench numa --parts overhead --millis 100 --rounds 7"],
        rows: Column::text("Cell", "", "cell"),
        columns: &[
            Column::number("Two nodes", "", "two_nodes_mops", 1),
            Column::number("With the Annex", "", "annex_mops", 1),
            Column::number("× one node", "", "against_one_node", 2),
            Column::number("× quick_cache", "", "against_quick_cache", 2),
        ],
    },
    Table {
        name: "numa-model",
        page: BENCHMARKS,
        commands: &["xtask bench numa --parts model --nodes 4,8 --keys 40000 --requests 400000"],
        rows: Column::text("Nodes, workload", "", "nodes & workload"),
        columns: &[
            Column::number("Default", "settings=default", "modelled_cost", 2),
            Column::number("No gravity", "settings=no gravity", "modelled_cost", 2),
            Column::number("Filters", "settings=filters", "modelled_cost", 2),
            Column::number("Annex", "settings=annex", "modelled_cost", 2),
            Column::number("No Annex", "settings=no annex", "modelled_cost", 2),
            Column::number("Round-robin", "settings=round-robin", "modelled_cost", 2),
        ],
    },
];
