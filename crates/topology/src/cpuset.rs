//! What the process's cpuset allows.
//!
//! Thread affinity is left out on purpose: a program that pins each thread to one core would
//! otherwise see one node, that of whichever thread asked first.

use std::{fs, path::Path};

use crate::ids::{IdSet, parse_list};

/// Where each version of cgroups is mounted, and its file of effective CPUs.
const CGROUP_V1: (&str, &str) = ("sys/fs/cgroup/cpuset", "cpuset.effective_cpus");
const CGROUP_V2: (&str, &str) = ("sys/fs/cgroup", "cpuset.cpus.effective");

/// The allowed ids. `None` allows all.
pub(crate) struct Cpuset {
    cpus: Option<IdSet>,
    nodes: Option<IdSet>,
}

impl Cpuset {
    pub fn read(root: &Path) -> Self {
        Self { cpus: allowed_cpus(root), nodes: allowed_nodes(root) }
    }

    pub fn allows_cpu(&self, cpu: usize) -> bool {
        self.cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu))
    }

    pub fn allows_node(&self, node: usize) -> bool {
        self.nodes.as_ref().is_none_or(|nodes| nodes.contains(&node))
    }
}

fn allowed_nodes(root: &Path) -> Option<IdSet> {
    // The file also holds the program's name, which need not be UTF-8.
    let status = fs::read(root.join("proc/self/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    parse_list(status.lines().find_map(|line| line.strip_prefix("Mems_allowed_list:"))?.trim())
}

fn allowed_cpus(root: &Path) -> Option<IdSet> {
    let groups = fs::read_to_string(root.join("proc/self/cgroup")).ok()?;
    let group_of = |controller: &str| {
        groups.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            controllers.split(',').any(|name| name == controller).then_some(path)
        })
    };
    let (group, (mount, file)) = match group_of("cpuset") {
        Some(group) => (group, CGROUP_V1),
        None => (group_of("")?, CGROUP_V2),
    };
    // A group without the controller inherits from its parent, and a container sees its own group
    // at the top of the mount.
    Path::new(group.trim_start_matches('/')).ancestors().find_map(|group| {
        let list = fs::read_to_string(root.join(mount).join(group).join(file)).ok()?;
        parse_list(list.trim()).filter(|cpus| !cpus.is_empty())
    })
}
