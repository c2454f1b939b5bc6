//! Nodes that do not exist, and the threads that pretend to run on them.

use std::{
    cell::Cell,
    sync::atomic::{AtomicU32, Ordering},
};

use crate::{Node, machine::LOCAL_DISTANCE};

/// As many as Linux supports.
const MAX_NODES: usize = 1024;

const SAME_SOCKET: u32 = 12;
const NEXT_SOCKET: u32 = 21;
const FAR_SOCKET: u32 = 32;

static NEXT_SEAT: AtomicU32 = AtomicU32::new(0);

thread_local! {
    /// The thread's number in order of first use, or the node it was pinned to.
    static SEAT: Cell<Option<u32>> = const { Cell::new(None) };
}

/// Nodes on a ring of sockets, sharing `memory` evenly.
pub(crate) fn nodes(count: usize, memory: Option<u64>) -> Vec<Node> {
    let count = count.clamp(1, MAX_NODES);
    let per_socket = if count > 2 { 2 } else { 1 };
    let sockets = count.div_ceil(per_socket);
    let distance = |from: usize, to: usize| {
        let apart = (from / per_socket).abs_diff(to / per_socket);
        match apart.min(sockets - apart) {
            0 if from == to => LOCAL_DISTANCE,
            0 => SAME_SOCKET,
            1 => NEXT_SOCKET,
            _ => FAR_SOCKET,
        }
    };
    let node = |id: usize| Node {
        id: id.into(),
        cpus: Vec::new(),
        allowed_cpus: Vec::new(),
        memory: memory.map(|bytes| bytes / count as u64),
        memory_allowed: true,
        distances: (0..count).map(|to| distance(id, to)).collect(),
    };
    (0..count).map(node).collect()
}

/// The calling thread's node among `count` simulated ones.
#[inline]
pub(crate) fn current_node(count: u32) -> usize {
    (SEAT.get().unwrap_or_else(take_seat) % count) as usize
}

pub(crate) fn pin(node: usize) {
    SEAT.set(Some(node as u32));
}

#[cold]
fn take_seat() -> u32 {
    // Relaxed: the number publishes nothing.
    let seat = NEXT_SEAT.fetch_add(1, Ordering::Relaxed);
    SEAT.set(Some(seat));
    seat
}
