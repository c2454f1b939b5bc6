//! Prints this machine's nodes, and where the calling thread's data belongs.

use topology::Topology;

fn main() {
    let machine = Topology::discover();
    let here = machine.current_node();
    let home = machine.nearest_memory_node(here).expect("the thread's node exists");
    println!("{machine}\nthis thread runs on node {here}; its data belongs on node {home}");
}
