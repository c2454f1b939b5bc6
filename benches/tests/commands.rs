//! Both commands on small inputs. Nothing here depends on how fast a cache is.

mod common;

use std::fs::File;

use common::{command, rows, rows_of, run};
use serde_json::Value;
use tempfile::tempdir;

const BRIEFLY: &str = "--rounds 1 --duration 0.01";

fn figure(row: &Value, name: &str) -> f64 {
    row[name].as_f64().unwrap_or_else(|| panic!("no {name} in {row}"))
}

#[test]
fn every_cache_hits_when_all_keys_fit() {
    let folder = tempdir().unwrap();
    let rows = rows(
        folder.path(),
        &format!("bench --cells read-only --keys 5000 --threads 2 --svg a.svg {BRIEFLY}"),
    );
    let (mean, caches) = rows.split_last().unwrap();
    assert_eq!(caches.len(), 6);
    let chart = std::fs::read_to_string(folder.path().join("a.svg")).unwrap();
    for row in caches {
        assert!(figure(row, "hit_percent") > 99.9, "{row}");
        assert!(chart.contains(row["subject"].as_str().unwrap()));
    }
    let best = caches[1..].iter().map(|row| figure(row, "mops")).fold(0.0, f64::max);
    assert!((figure(mean, "ratio") * best / figure(&caches[0], "mops") - 1.0).abs() < 1e-9);
}

#[test]
fn evicting_caches_hold_equally_many() {
    // Long enough for an unoptimised peer to serve a fair sample.
    let arguments = "bench --cells cache-aside --keys 100000 --skew 0 --threads 1";
    let arguments = format!("{arguments} --rounds 1 --duration 0.2");
    for row in &rows(tempdir().unwrap().path(), &arguments)[..6] {
        assert!((9400.0..10_600.0).contains(&figure(row, "entries")), "{row}");
        assert!((6.0..14.0).contains(&figure(row, "hit_percent")), "{row}");
    }
}

/// Runs cells, checks that their hits fit their workloads, and returns how many there were.
fn cells_run(arguments: &str) -> usize {
    let arguments = format!("bench {arguments} --threads 2 {BRIEFLY}");
    let rows = rows(tempdir().unwrap().path(), &arguments);
    for row in &rows {
        let expected = match row["cell"].as_str().unwrap() {
            "miss-heavy" => 3.0..25.0,
            "load" | "load-async" | "remove-heavy" | "mixed-churn" | "up-to-8m-churn" => 5.0..95.0,
            // So few keys may all fit in the least capacity.
            "64k-cache" | "256k-cache" | "2m-cache" => 5.0..100.1,
            random if random.contains("Zipf") => 5.0..100.1,
            _ => 80.0..100.1,
        };
        assert!(expected.contains(&figure(row, "hit_percent")), "{row}");
    }
    rows.iter().filter(|row| row["subject"] == "furrballs").count()
}

#[test]
fn every_cache_runs_each_kind_of_call() {
    assert_eq!(cells_run("--cells get-many,growth,service,owned,remove-heavy --keys 2000"), 9);
}

#[test]
fn objects_are_measured_beside_their_rivals() {
    for (arguments, rival) in [
        ("--cells hot --objects u64 --owned", "quick_cache"),
        ("--cells get-many --objects string", "quick_cache"),
        ("--cells full-service", "moka"),
    ] {
        let arguments = format!("bench {arguments} --keys 2000 --threads 2 {BRIEFLY}");
        let rows = rows(tempdir().unwrap().path(), &arguments);
        assert_eq!([&rows[0]["subject"], &rows[1]["subject"]], ["furrballs-objects", rival]);
        assert!(rows[..2].iter().all(|row| figure(row, "hit_percent") > 5.0), "{rows:?}");
    }
}

#[test]
fn every_shape_runs() {
    assert_eq!(cells_run("--cells shapes --subjects furrballs,quick_cache --keys 200"), 12);
}

#[test]
fn random_shapes_run() {
    assert_eq!(cells_run("--cells random --shapes 3 --subjects furrballs --keys 200"), 3);
}

#[test]
fn the_cells_at_the_limits_run() {
    assert_eq!(cells_run("--cells limits,scale --subjects furrballs --keys 200"), 12);
}

#[test]
fn every_call_has_its_effect_and_a_time() {
    for shape in ["--keys 100 --value-size 100000", "--keys 1000 --peers quick_cache"] {
        let rows = rows(tempdir().unwrap().path(), &format!("bench calls {shape} --rounds 1"));
        assert_eq!(rows.iter().filter(|row| row["furrballs"].is_number()).count(), 29, "{rows:?}");
    }
}

#[test]
fn each_read_of_a_mirror_is_timed_beside_quick_cache() {
    let arguments = "bench mirror --parts hits --keys 100 --runs 1 --millis 1";
    let rows = rows(tempdir().unwrap().path(), arguments);
    assert_eq!((rows.len(), figure(&rows[0], "Uniform, ratio")), (10, 1.0));
    assert!(rows.iter().all(|row| row["Zipf 0.99, M/s"].is_number()), "{rows:?}");
}

#[test]
fn a_loop_one_longer_than_the_cache() {
    let folder = tempdir().unwrap();
    std::fs::write(folder.path().join("<a&b>"), "a\nb\nc\n".repeat(4)).unwrap();
    for room in ["--entries 2,3", "--bytes 40,60 --value-size 4"] {
        let rows =
            rows(folder.path(), &format!("sim <a&b> --policy lru,belady {room} --svg a.svg"));
        let hits: Vec<_> = rows.iter().map(|row| figure(row, "hits")).collect();
        assert_eq!(hits, [0.0, 5.0, 9.0, 9.0]);
        assert!((figure(&rows[1], "avoided") - 5.0 / 12.0).abs() < 1e-9);
    }
    let chart = std::fs::read_to_string(folder.path().join("a.svg")).unwrap();
    assert!(chart.contains("&lt;a&amp;b&gt;"));
}

#[test]
fn a_trace_may_come_on_standard_input_with_no_capacity() {
    let folder = tempdir().unwrap();
    let trace: String = (0..200).map(|time| format!("{time}\t{}\n", time % 100)).collect();
    std::fs::write(folder.path().join("trace"), trace).unwrap();
    let mut sim =
        command(folder.path(), r"sim - --delimiter \t --key-column 2 --policy lru --json");
    let rows = rows_of(sim.stdin(File::open(folder.path().join("trace")).unwrap()));
    let column = |name| rows.iter().map(|row| figure(row, name) as u64).collect::<Vec<_>>();
    assert_eq!([column("entries"), column("hits")], [[1, 3, 10, 30, 100], [0, 0, 0, 0, 100]]);
}

#[test]
fn an_entry_grows_with_its_size_in_the_trace() {
    let folder = tempdir().unwrap();
    // Each key is first missed, with no size. At their true sizes, about a tenth of them fit.
    let requests = |sizes: &'static [u32]| {
        (0..1000).flat_map(move |key| sizes.iter().map(move |size| format!("{key},{size}\n")))
    };
    let trace: String = requests(&[0, 9000]).chain(requests(&[0])).collect();
    std::fs::write(folder.path().join("trace"), format!("key,size\n{trace}")).unwrap();
    for row in rows(folder.path(), "sim trace --bytes 1MiB --policy lru,remarc") {
        assert!((1000.0..1120.0).contains(&figure(&row, "hits")), "{row}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn huge_lines_and_sizes_take_little_memory() {
    let folder = tempdir().unwrap();
    let capped = |arguments: &str| {
        let mut shell = std::process::Command::new("sh");
        let script = format!(r#"ulimit -d 400000 && exec "$0" {arguments}"#);
        shell.current_dir(folder.path()).args(["-c", &script, common::PROGRAM]);
        shell
    };
    let output = capped("sim /dev/zero").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("line 1 is not text"), "{output:?}");

    let trace = format!("key,size\n{}", "a,100\nb,4000000000\n".repeat(2));
    std::fs::write(folder.path().join("trace"), trace).unwrap();
    let sim = "sim trace --bytes 1MiB --policy lru,remarc,quick_cache --json";
    let hits: Vec<_> = rows_of(&mut capped(sim)).iter().map(|row| figure(row, "hits")).collect();
    assert_eq!(hits, [1.0; 3]);
}

#[test]
fn the_real_cache_stays_within_its_entries() {
    let folder = tempdir().unwrap();
    let trace: String = (0..30_000).map(|key| format!("{key}\n{}\n", key % 10)).collect();
    std::fs::write(folder.path().join("trace"), trace).unwrap();
    for row in rows(folder.path(), "sim trace --policy remarc --entries 100,5000") {
        let entries = figure(&row, "entries");
        assert!(figure(&row, "most_held") <= entries, "{row}");
        assert!(figure(&row, "mean_held") >= 0.85 * entries, "{row}");
        assert!((29_000.0..=30_000.0).contains(&figure(&row, "hits")), "{row}");
    }
}

#[test]
fn a_replay_on_several_nodes_finds_keys_wherever_they_lie() {
    let folder = tempdir().unwrap();
    let trace: String = (0..10_000).map(|request| format!("{}\n", request % 1001)).collect();
    std::fs::write(folder.path().join("trace"), trace).unwrap();
    let replay = |nodes| {
        let arguments = format!("sim trace --policy remarc --bytes 512KiB,8MiB --nodes {nodes}");
        let rows = rows(folder.path(), &arguments);
        rows.iter()
            .map(|row| (figure(row, "bytes") as u64, figure(row, "hits")))
            .collect::<Vec<_>>()
    };
    assert_eq!(replay(1), [(512 << 10, 8999.0), (8 << 20, 8999.0)]);
    assert_eq!(replay(4), [(8 << 20, 8999.0)], "the smaller has too little for each node");
}

#[test]
fn the_numa_model_tells_settings_apart() {
    let arguments = "bench numa --parts model --nodes 4 --workloads partitioned --keys 2000";
    let rows = rows(tempdir().unwrap().path(), &format!("{arguments} --requests 4000"));
    assert!(rows.iter().all(|row| row["simulated"] == true && row["mops"].is_null()));
    let with = |settings: &str| rows.iter().find(|row| row["settings"] == settings).unwrap();
    let (local, spread) = (with("default"), with("round-robin"));
    assert_eq!(figure(local, "remote_percent"), 0.0, "each node reads what it wrote");
    assert!(figure(spread, "remote_percent") > 10.0, "{spread}");
    assert!(figure(spread, "modelled_cost") > figure(local, "modelled_cost"));
}

#[test]
fn the_numa_overhead_is_timed_in_each_cell() {
    let arguments = "bench numa --parts overhead --keys 1000 --millis 5 --rounds 1";
    let rows = rows(tempdir().unwrap().path(), arguments);
    assert_eq!(rows.len(), 3);
    for row in &rows {
        let ratio = figure(row, "two_nodes_mops") / figure(row, "one_node_mops");
        assert!((ratio / figure(row, "against_one_node") - 1.0).abs() < 1e-9, "{row}");
    }
}

#[test]
fn bad_arguments_are_explained() {
    let folder = tempdir().unwrap();
    std::fs::write(folder.path().join("sized"), "a,1\n").unwrap();
    for (arguments, message) in [
        ("bench --subjects redis", "choose among"),
        ("bench --skew nan", "from 0 to 4"),
        ("bench --cells load --writes 0.5", "at most 0.00"),
        ("bench numa --nodes 1", "2..=64"),
        ("sim sized --entries 1 --nodes 65", "1..=64"),
        ("sim sized --entries 0", "from 1 to"),
        ("sim sized --entries 1 --policy fifo", "choose among"),
        ("sim sized --bytes 1MiB --policy belady", "equal sizes"),
        ("sim sized --delimiter ab", "one ASCII character"),
        ("sim absent --entries 1", "cannot read absent"),
    ] {
        let output = run(folder.path(), arguments);
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains(message), "{arguments}: {said}");
    }
}
