//! Discovery on this machine and on made-up file trees.

use std::{fs, path::Path};

use topology::{Error, NodeId, Topology};

const TWO_NODES: [(&str, &str); 6] = [
    ("sys/devices/system/node/node0/cpulist", "0-1\n"),
    ("sys/devices/system/node/node0/distance", "10 21\n"),
    ("sys/devices/system/node/node0/meminfo", "Node 0 MemTotal: 2048 kB\n"),
    ("sys/devices/system/node/node4/cpulist", "2-3\n"),
    ("sys/devices/system/node/node4/distance", "21 10\n"),
    ("sys/devices/system/node/node4/meminfo", "Node 4 MemTotal: 4096 kB\n"),
];

fn read_tree(name: &str, files: &[(&str, &str)]) -> Result<Topology, Error> {
    let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join("sysfs").join(name);
    for (path, text) in files {
        fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
        fs::write(root.join(path), text).unwrap();
    }
    let machine = Topology::from_sysfs(&root);
    fs::remove_dir_all(root).unwrap();
    machine
}

fn two_nodes_with(name: &str, files: &[(&str, &str)]) -> Result<Topology, Error> {
    read_tree(name, &[&TWO_NODES, files].concat())
}

#[test]
fn this_thread_has_a_home() {
    let machine = Topology::discover();
    assert!(!machine.is_simulated());
    let home = machine.nearest_memory_node(machine.current_node()).unwrap();
    assert!(machine.node(home).unwrap().has_usable_memory());
    assert!(machine.cpu_count() >= std::thread::available_parallelism().unwrap().get());
}

#[test]
fn a_kernel_without_numa_has_one_node() {
    let files = [("sys/devices/system/cpu/online", "0-5\n"), ("proc/meminfo", "MemTotal: 8192 kB")];
    let machine = read_tree("flat", &files).unwrap();
    assert_eq!(machine.to_string(), "1 NUMA node, 6 CPUs\n  node 0: CPUs 0-5, 8 MiB, distances 10");
    assert_eq!(machine.current_node(), NodeId::from(0));
}

#[test]
fn either_version_of_cgroups_limits_the_cpus() {
    let v1 = [
        ("proc/self/cgroup", "4:cpu,cpuacct:/x\n3:cpuset:/docker/1\n0::/\n"),
        ("sys/fs/cgroup/cpuset/cpuset.effective_cpus", "3\n"),
    ];
    let v2 = [
        ("proc/self/cgroup", "0::/pods/one\n"),
        ("sys/fs/cgroup/cpuset.cpus.effective", "0-3\n"),
        ("sys/fs/cgroup/pods/cpuset.cpus.effective", "3\n"),
    ];
    for machine in [two_nodes_with("v1", &v1).unwrap(), two_nodes_with("v2", &v2).unwrap()] {
        assert_eq!((machine.memory_nodes(), machine.cpu_count()), (vec![4.into()], 1));
        assert!(matches!(machine.pin_current_thread(0.into()), Err(Error::NoCpus(_))));
    }
}

#[test]
fn disallowed_memory_holds_no_data() {
    let status = [("proc/self/status", "Name:\tx\nMems_allowed_list:\t4\n")];
    let machine = two_nodes_with("mems", &status).unwrap();
    assert_eq!(machine.nearest_memory_node(0.into()), Some(4.into()));
    assert_eq!(
        machine.to_string(),
        "2 NUMA nodes, 4 CPUs\n  node 0: CPUs 0-1, 2 MiB (not allowed), distances 10 21\n  \
         node 4: CPUs 2-3, 4 MiB, distances 21 10"
    );
}

#[test]
fn a_damaged_file_is_named() {
    let file = "sys/devices/system/node/node4/cpulist";
    let error = two_nodes_with("damaged", &[(file, "0-4000000000")]).unwrap_err();
    assert!(matches!(error, Error::Read { path, .. } if path.ends_with(file)));
    assert!(matches!(read_tree("empty", &[("other", "")]), Err(Error::Read { .. })));
}
