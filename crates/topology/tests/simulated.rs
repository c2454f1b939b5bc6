//! Simulated machines. Threads take their nodes in process-wide order, so just one test may ask.

use std::thread;

use topology::{Error, NodeId, Topology};

#[test]
fn threads_take_nodes_in_turn_until_pinned() {
    let machine = Topology::simulated(3);
    let visit = || {
        let first = machine.current_node();
        assert_eq!(machine.current_node(), first);
        machine.pin_current_thread(1.into()).unwrap();
        assert_eq!(machine.current_node(), NodeId::from(1));
        first.get()
    };
    let nodes = [(); 6].map(|()| thread::scope(|scope| scope.spawn(visit).join().unwrap()));
    assert_eq!(nodes, [0, 1, 2, 0, 1, 2]);
}

#[test]
fn some_nodes_are_nearer_than_others() {
    let from_zero = |count| {
        let machine = Topology::simulated(count);
        machine
            .memory_nodes()
            .into_iter()
            .map(|to| machine.distance(0.into(), to))
            .collect::<Vec<_>>()
    };
    assert_eq!(from_zero(2), [10, 21]);
    assert_eq!(from_zero(8), [10, 12, 21, 21, 32, 32, 21, 21]);
    assert_eq!(from_zero(0), [10]);
    assert_eq!(from_zero(usize::MAX).len(), 1024);
}

#[test]
fn a_missing_node_is_refused() {
    let (machine, missing) = (Topology::simulated(2), NodeId::from(2));
    assert_eq!(machine.nearest_memory_node(missing), None);
    assert_eq!(machine.distance(0.into(), missing), u32::MAX);
    assert!(matches!(machine.pin_current_thread(missing), Err(Error::NoSuchNode(_))));
}
