//! Discovery and pinning on a multi-node kernel, which `cargo xtask test guest` boots.
#![cfg(target_os = "linux")]

use std::{env, fs, thread};

use topology::{Error, NodeId, Topology};

/// Whether this is the machine whose node 2 has no memory and whose node 3 has no CPUs.
fn is_odd() -> bool {
    env::var("FURRBALLS_GUEST").expect("a guest machine") == "odd"
}

fn ids<const N: usize>(ids: [usize; N]) -> Vec<NodeId> {
    ids.map(NodeId::from).into()
}

/// The CPU that last ran this thread, by the kernel's own account.
fn kernel_cpu() -> usize {
    let stat = fs::read_to_string("/proc/thread-self/stat").unwrap();
    stat.rsplit_once(") ").unwrap().1.split(' ').nth(36).unwrap().parse().unwrap()
}

#[test]
#[ignore = "needs a multi-node guest"]
fn the_machine_is_as_booted() {
    let machine = Topology::discover();
    let distances = [0, 1, 2, 3].map(|to| machine.distance(2.into(), to.into()));
    assert_eq!(distances, [32, 32, 10, 12]);
    let (holders, cpus, home) =
        if is_odd() { (ids([0, 1, 3]), 6, 3) } else { (ids([0, 1, 2, 3]), 8, 2) };
    assert_eq!((machine.memory_nodes(), machine.cpu_count()), (holders, cpus));
    assert_eq!(machine.nearest_memory_node(2.into()), Some(home.into()));
}

#[test]
#[ignore = "needs a multi-node guest"]
fn a_pinned_thread_runs_on_its_node() {
    let machine = Topology::discover();
    for node in ids([2, 0, 3, 1, 2]) {
        let pinned = machine.pin_current_thread(node);
        if is_odd() && node.get() == 3 {
            assert!(matches!(pinned, Err(Error::NoCpus(_))));
            continue;
        }
        pinned.unwrap();
        thread::yield_now();
        assert_eq!((machine.current_node(), kernel_cpu() / 2), (node, node.get()));
        // One thread's affinity must not shrink the machine.
        assert_eq!(Topology::from_sysfs("/").unwrap().nodes(), machine.nodes());
    }
}

#[test]
#[ignore = "needs a multi-node guest"]
fn a_cpuset_limits_the_nodes() {
    // Guests run one test at a time. The others must find the whole machine, before and after.
    let whole = Topology::discover();
    let write = |file: &str, text: &str| fs::write(format!("/sys/fs/cgroup/{file}"), text).unwrap();
    write("cgroup.subtree_control", "+cpuset");
    fs::create_dir("/sys/fs/cgroup/small").unwrap();
    write("small/cpuset.cpus", "3-4");
    write("small/cpuset.mems", "0,3");
    write("small/cgroup.procs", "0");
    let machine = Topology::from_sysfs("/").unwrap();
    let refused = whole.pin_current_thread(0.into());
    write("cgroup.procs", "0");

    assert_eq!((machine.memory_nodes(), machine.cpu_count()), (ids([0, 3]), 2));
    assert!(matches!(refused, Err(Error::Pin { .. })));
}
