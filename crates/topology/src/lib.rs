#![doc = include_str!("../README.md")]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod cpuset;
mod error;
#[cfg(feature = "hwloc")]
mod hwloc;
mod ids;
mod machine;
mod node;
mod policy;
mod simulated;
mod sysfs;
mod thread;

pub use error::Error;
pub use machine::Topology;
pub use node::{CpuId, Node, NodeId};

/// As many nodes as Linux supports.
const MAX_NODES: usize = 1024;
