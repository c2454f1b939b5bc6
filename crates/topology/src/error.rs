use std::{io, path::PathBuf};

use crate::NodeId;

/// Why a topology could not be read, or a thread not pinned.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The topology has no node with this id.
    #[error("there is no node {0}")]
    NoSuchNode(NodeId),
    /// The node has no CPU, or the cpuset allows none of them.
    #[error("node {0} has no CPU that this process may use")]
    NoCpus(NodeId),
    /// The system refused to change the thread's affinity.
    #[error("cannot pin the thread to node {node}")]
    Pin {
        /// The node that was asked for.
        node: NodeId,
        /// The system's answer.
        source: io::Error,
    },
    /// A file that describes the machine is unreadable or malformed.
    #[error("cannot read {}", path.display())]
    Read {
        /// The file or folder.
        path: PathBuf,
        /// What is wrong with it.
        source: io::Error,
    },
    /// hwloc could not describe the machine.
    #[cfg(feature = "hwloc")]
    #[error("hwloc cannot describe the machine")]
    Hwloc(#[source] Box<dyn std::error::Error + Send + Sync>),
}
