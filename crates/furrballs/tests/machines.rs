//! The cache on machines that are described to it, whose nodes this kernel does not have.
#![cfg(target_os = "linux")]

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{env, fs};

use furrballs::{Cache, Error, Topology};
use tracing::{Event, Level, Metadata, Subscriber, span};

const MIB: usize = 1 << 20;

/// Warnings and mappings belong to the whole process.
static ALONE: Mutex<()> = Mutex::new(());
static WARNINGS: AtomicUsize = AtomicUsize::new(0);

struct CountWarnings;

impl Subscriber for CountWarnings {
    fn enabled(&self, metadata: &Metadata) -> bool {
        *metadata.level() <= Level::WARN
    }

    fn event(&self, _: &Event) {
        WARNINGS.fetch_add(1, Relaxed);
    }

    fn new_span(&self, _: &span::Attributes) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

fn alone() -> impl Sized {
    let turn = ALONE.lock();
    let _ = tracing::subscriber::set_global_default(CountWarnings);
    turn
}

/// Writes from every node and reads from the next. Returns the nodes that hold data.
fn exercise(machine: Topology) -> Vec<usize> {
    let cache = Cache::builder(16 * MIB).topology(machine.clone()).build().unwrap();
    let nodes: Vec<_> = machine.nodes().iter().map(|it| cache.on_node(it.id()).unwrap()).collect();
    for (position, node) in machine.nodes().iter().enumerate() {
        let key = node.id().to_string();
        let entries = || {
            let home = machine.nearest_memory_node(node.id());
            cache.node_stats().iter().find(|it| Some(it.node) == home).unwrap().entries
        };
        let before = entries();
        nodes[position].insert(&key, key.repeat(40_000)).unwrap();
        assert_eq!(entries(), before + 1);
        assert!(nodes[(position + 1) % nodes.len()].get(&key).unwrap() == *key.repeat(40_000));
    }
    // This thread's CPU may be one that the machine lacks.
    cache.insert("here", "value").unwrap();
    assert_eq!(cache.get("here").unwrap(), "value");
    for absent in (0..300).filter(|&id| machine.node(id.into()).is_none()) {
        assert!(matches!(cache.on_node(absent), Err(Error::NoSuchNode(_))));
    }
    cache.node_stats().iter().map(|it| it.node.get()).collect()
}

#[test]
fn a_refused_binding_is_warned_of_once() {
    let _alone = alone();
    let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join("far-nodes");
    for (node, cpu, distances) in [(900, 0, "10 20"), (1001, 1, "20 10")] {
        let folder = root.join(format!("sys/devices/system/node/node{node}"));
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("cpulist"), cpu.to_string()).unwrap();
        fs::write(folder.join("distance"), distances).unwrap();
        fs::write(folder.join("meminfo"), format!("Node {node} MemTotal: 1048576 kB")).unwrap();
    }
    for _ in 0..2 {
        assert_eq!(exercise(Topology::from_sysfs(&root).unwrap()), [900, 1001]);
        assert_eq!(WARNINGS.load(Relaxed), 1);
    }
}

#[test]
#[ignore = "needs FURRBALLS_FIXTURES"]
fn every_recorded_machine_gets_a_store_on_each_fit_node() {
    let _alone = alone();
    let folder = PathBuf::from(env::var_os("FURRBALLS_FIXTURES").unwrap()).join("topologies");
    let stores = |name: &str| exercise(Topology::from_sysfs(folder.join(name)).unwrap());
    assert_eq!(stores("amd-8n-sparse"), [0, 1, 2, 33, 34, 45, 72, 73]);
    assert_eq!(stores("amd-8n-cpuset-offline"), [0, 1, 2, 3, 4, 5, 6, 7]);
    assert_eq!(stores("intel-11n-memoryless"), [5, 6, 8, 9]);
    assert_eq!(stores("intel-node0-offline"), [1]);
    assert_eq!(stores("power7-8n-cpumap"), [0, 1, 4, 5, 8, 9, 12, 13]);
    assert_eq!(stores("power9-gpu-memory"), [0, 8]);
    assert_eq!(stores("qemu-7n-hbm-nvm"), [0, 1, 2]);
    assert_eq!(stores("arm-4n-kunpeng"), [0, 1, 2, 3]);
}

#[test]
fn mappings_stay_few_at_any_capacity() {
    let _alone = alone();
    let mappings = || fs::read_to_string("/proc/self/maps").unwrap().lines().count();
    for capacity in [4 * MIB, 64 * MIB, 256 << 30] {
        let before = mappings();
        let cache = Cache::builder(capacity).topology(Topology::simulated(8)).build().unwrap();
        let (nodes, value) =
            (Vec::from_iter((0..8).map(|it| cache.on_node(it).unwrap())), vec![7; MIB / 2]);
        for id in 0..20_000usize {
            let len = if id % 101 == 0 { id * 7919 % value.len() } else { id % 5000 };
            nodes[id % 8].insert(id.to_le_bytes(), &value[..len]).unwrap();
            cache.remove((id / 3 * 2).to_le_bytes());
        }
        // Each node has pages, three sizes of extent, two tables with filters, and its Annex.
        let added = mappings().saturating_sub(before);
        assert!(added <= 8 * 12, "{added} mappings for {capacity} bytes");
    }
}
