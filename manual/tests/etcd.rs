//! The example, against a real cluster.
#![cfg(unix)]

#[path = "../../crates/furrballs/examples/etcd.rs"]
#[expect(dead_code, reason = "its `main` only passes the arguments on")]
mod example;

use furrballs_cluster::{Cluster, QUICK};

#[test]
#[ignore = "needs etcd"]
fn the_example_reads_its_write() {
    let cluster = Cluster::start(1, QUICK);
    assert_eq!(example::greet(cluster.endpoints()).unwrap(), "Hello, Ada");
}
