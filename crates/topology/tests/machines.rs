//! Discovery against captures of real machines.

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
};

use topology::{NodeId, Topology};

/// Where data belongs on the machines that have nodes unfit for it.
const MEMORY_NODES: [(&str, &[usize]); 3] = [
    ("intel-11n-memoryless", &[5, 6, 8, 9]),
    ("power9-gpu-memory", &[0, 8]),
    ("qemu-7n-hbm-nvm", &[0, 1, 2]),
];

#[derive(Debug, PartialEq)]
struct Row {
    node: usize,
    cpus: Vec<usize>,
    memory: Option<u64>,
    distances: Vec<u32>,
}

fn captures() -> PathBuf {
    Path::new(&env::var_os("FURRBALLS_FIXTURES").expect("FURRBALLS_FIXTURES")).join("topologies")
}

fn expected() -> BTreeMap<String, Vec<Row>> {
    let mut machines = BTreeMap::<_, Vec<_>>::new();
    for line in fs::read_to_string(captures().join("expected.tsv")).unwrap().lines().skip(1) {
        let fields: Vec<_> = line.split('\t').collect();
        let cpus = fields[2].split(',').filter(|&range| range != "-").flat_map(|range| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            first.parse::<usize>().unwrap()..=last.parse().unwrap()
        });
        let distances = if fields[4] == "-" { "10" } else { fields[4] };
        machines.entry(fields[0].to_owned()).or_default().push(Row {
            node: fields[1].parse().unwrap(),
            cpus: cpus.collect(),
            memory: Some(fields[3].parse().unwrap()),
            distances: distances.split(' ').map(|text| text.parse().unwrap()).collect(),
        });
    }
    assert_eq!(machines.len(), 11);
    machines
}

fn rows(machine: &Topology) -> Vec<Row> {
    let row = |node: &topology::Node| Row {
        node: node.id().get(),
        cpus: node.cpus().iter().map(|cpu| cpu.get()).collect(),
        memory: node.memory(),
        distances: machine.nodes().iter().map(|to| machine.distance(node.id(), to.id())).collect(),
    };
    machine.nodes().iter().map(row).collect()
}

fn memory_nodes(machine: &Topology) -> Vec<usize> {
    machine.memory_nodes().into_iter().map(NodeId::get).collect()
}

fn from_sysfs(name: &str) -> Topology {
    Topology::from_sysfs(captures().join(name)).unwrap()
}

#[test]
#[ignore = "needs the topologies in FURRBALLS_FIXTURES"]
fn sysfs_describes_every_machine() {
    for (name, expected) in expected() {
        let machine = from_sysfs(&name);
        assert_eq!(rows(&machine), expected, "{name}");
        let holders = match MEMORY_NODES.iter().find(|(odd, _)| *odd == name) {
            Some((_, holders)) => holders.to_vec(),
            None => expected.iter().map(|row| row.node).collect(),
        };
        assert_eq!(memory_nodes(&machine), holders, "{name}");
    }
}

#[test]
#[ignore = "needs the topologies in FURRBALLS_FIXTURES"]
fn nodes_without_memory_use_their_nearest() {
    let machine = from_sysfs("intel-11n-memoryless");
    let nearest = |node: usize| machine.nearest_memory_node(node.into()).map(NodeId::get);
    assert_eq!(
        [0, 1, 2, 3, 5, 11].map(nearest),
        [Some(5), Some(8), Some(6), Some(9), Some(5), None]
    );
}

#[cfg(feature = "hwloc")]
#[test]
#[ignore = "needs the topologies in FURRBALLS_FIXTURES"]
fn hwloc_describes_every_machine() {
    for (name, expected) in expected() {
        let machine =
            Topology::from_hwloc_xml(captures().join(&name).join("topology.xml")).unwrap();
        assert_eq!(rows(&machine), expected, "{name}");
        // Only the XML of this capture records its cpuset.
        if name == "amd-8n-cpuset-offline" {
            assert_eq!((memory_nodes(&machine), machine.cpu_count()), (vec![1, 2, 3], 10));
        } else {
            assert_eq!(memory_nodes(&machine), memory_nodes(&from_sysfs(&name)), "{name}");
        }
    }
    assert!(Topology::from_hwloc_xml(captures().join("expected.tsv")).is_err());
}
