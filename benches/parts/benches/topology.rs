//! The calls that a cache makes on every read, and every time one is built.
#![allow(missing_docs, reason = "criterion_group! defines a public function")]

use std::{fs, hint::black_box, path::Path};

use criterion::{Criterion, criterion_group, criterion_main};
use topology::Topology;

/// Takes the path of a multi-node machine, which asks the kernel for the CPU, on any machine.
fn two_nodes() -> Topology {
    let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join("two-nodes");
    for (node, cpus) in [("node0", "0"), ("node1", "1-4095")] {
        let folder = root.join("sys/devices/system/node").join(node);
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("cpulist"), cpus).unwrap();
    }
    Topology::from_sysfs(root).unwrap()
}

fn topology(criterion: &mut Criterion) {
    let machines = [
        ("this_machine", Topology::discover()),
        ("two_nodes", two_nodes()),
        ("simulated", Topology::simulated(4)),
    ];
    for (name, machine) in machines {
        criterion.bench_function(&format!("current_node/{name}"), |bencher| {
            bencher.iter(|| black_box(&machine).current_node());
        });
    }
    criterion.bench_function("discover", |bencher| bencher.iter(Topology::discover));
}

criterion_group!(benches, topology);
criterion_main!(benches);
