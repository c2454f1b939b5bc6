//! `sim` against hit counts that libCacheSim gave for public traces.

mod common;

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use furrballs_harness::trace::{Access, Dialect, Trace};

fn traces() -> PathBuf {
    Path::new(&std::env::var_os("FURRBALLS_FIXTURES").expect("FURRBALLS_FIXTURES is set"))
        .join("traces")
}

#[test]
#[ignore = "needs FURRBALLS_FIXTURES"]
fn exact_policies_equal_the_reference() {
    let reference = std::fs::read_to_string(traces().join("reference.tsv")).unwrap();
    let mut lines = reference.lines().map(|line| line.split('\t'));
    let headings = lines.next().unwrap();
    let reference: Vec<HashMap<_, _>> =
        lines.map(|line| headings.clone().zip(line).collect()).collect();
    assert_eq!(reference.len(), 45);

    for rows in reference.chunk_by(|a, b| a["trace"] == b["trace"]) {
        let trace = rows[0]["trace"];
        let found = common::rows(
            &traces(),
            &format!("sim {trace}.txt.zst --policy lru,arc,belady --entries 1%,10%,30%"),
        );
        assert_eq!(found.len(), 3 * rows.len());
        for (found, row) in found.iter().zip(rows.iter().flat_map(|row| [row; 3])) {
            let policy = found["policy"].as_str().unwrap();
            let counts = ["entries", "requests", "hits"].map(|name| found[name].to_string());
            assert_eq!(
                counts,
                [row["capacity"], row["requests"], row[policy]],
                "{trace}, {policy}"
            );
        }
    }
}

fn opening(mut trace: Trace, length: usize) -> Vec<Access> {
    let mut requests = Vec::new();
    let visit = |chunk: &[Access]| {
        requests.extend_from_slice(chunk);
        if requests.len() < length { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    trace.replay(visit).unwrap();
    requests[..length].to_vec()
}

#[test]
#[ignore = "needs FURRBALLS_FIXTURES"]
fn originals_equal_their_converted_forms() {
    let open = |name: &str| Trace::open(&traces().join(name), &Dialect::default()).unwrap();
    for (original, requests, keys, converted) in [
        ("P3.lis", 57_161, 54_762, "arc-p3"),
        ("multi3.trace", 2000, 1402, "lirs-multi3"),
        ("twitter_cluster52.csv", 2000, 842, "twitter-c52"),
        ("cloudPhysicsIO.csv", 2000, 813, "cloudphysics-io"),
        ("cloudPhysicsIO.oracleGeneral.bin", 2000, 813, "cloudphysics-io"),
    ] {
        let trace = open(&format!("originals/{original}"));
        assert_eq!((trace.requests, trace.keys), (requests as u64, keys), "{original}");
        let mut pair =
            [trace, open(&format!("{converted}.txt.zst"))].map(|trace| opening(trace, requests));
        if original.ends_with(".bin") {
            // This format gives a key one size, while the disk's requests for a block vary.
            pair.iter_mut().flatten().for_each(|access| access.size = 0);
        }
        assert!(pair[0] == pair[1], "{original}");
    }

    let msr = "sim originals/msr-cambridge1-sample.csv --policy lru --entries 100%";
    assert!(!common::run(&traces(), msr).status.success());
    let row = &common::rows(&traces(), &format!("{msr} --key-column 5 --size-column 6"))[0];
    assert_eq!([&row["requests"], &row["entries"], &row["hits"]], [1000, 713, 287]);
}
