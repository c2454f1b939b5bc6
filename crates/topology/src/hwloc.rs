//! Reads the nodes that hwloc describes.

use std::{error::Error, path::Path};

use hwlocality::{
    Topology,
    object::{
        TopologyObject, attributes::ObjectAttributes, distance::DistancesKind, types::ObjectType,
    },
    topology::builder::{BuildFlags, TopologyBuilder},
};

use crate::{CpuId, Node, ids::IdSet, machine::default_distances};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// `None` also if hwloc's environment variables point it at some other machine.
#[cfg(target_os = "linux")]
pub(crate) fn this_machine() -> Option<Vec<Node>> {
    nodes(&load(Topology::builder()).ok().filter(Topology::is_this_system)?).ok()
}

pub(crate) fn read_xml(path: &Path) -> Result<Vec<Node>> {
    nodes(&load(Topology::builder().from_xml_file(path)?)?)
}

fn load(builder: TopologyBuilder) -> Result<Topology> {
    // By default hwloc moves the calling thread across all CPUs to identify them.
    let flags = BuildFlags::INCLUDE_DISALLOWED | BuildFlags::DONT_CHANGE_BINDING;
    Ok(builder.with_flags(flags)?.build()?)
}

fn nodes(machine: &Topology) -> Result<Vec<Node>> {
    let mut objects = (machine.objects_with_type(ObjectType::NUMANode))
        .map(|object| Ok((object.os_index().ok_or("a node has no id")?, object)))
        .collect::<Result<Vec<_>>>()?;
    objects.sort_by_key(|&(id, _)| id);
    let (ids, objects): (Vec<usize>, Vec<_>) = objects.into_iter().unzip();
    if ids.is_empty() {
        return Err("the machine has no node".into());
    }
    let allowed_cpus: IdSet = machine.allowed_cpuset().iter_set().map(usize::from).collect();
    let allowed_nodes: IdSet = machine.allowed_nodeset().iter_set().map(usize::from).collect();
    let kind = Some(DistancesKind::MEANS_LATENCY);
    let matrices = machine.distances_with_type(kind, ObjectType::NUMANode)?;
    let distances_from = |from: &TopologyObject| -> Option<Vec<u32>> {
        let distance = |to: &&TopologyObject| {
            matrices.first()?.object_pair_distance((from, to))?.0.try_into().ok()
        };
        objects.iter().map(distance).collect()
    };
    let node = |(index, cpus): (usize, Vec<CpuId>)| Node {
        id: ids[index].into(),
        allowed_cpus: cpus
            .iter()
            .copied()
            .filter(|cpu| allowed_cpus.contains(&cpu.get()))
            .collect(),
        cpus,
        memory: local_memory(objects[index]),
        memory_allowed: allowed_nodes.contains(&ids[index]),
        distances: distances_from(objects[index])
            .unwrap_or_else(|| default_distances(index, ids.len())),
    };
    Ok(own_cpus(&objects).into_iter().enumerate().map(node).collect())
}

/// hwloc lends a node without CPUs those of its nearest neighbours. A CPU's own node is the one
/// with the fewest, and of equals the lowest, since Linux numbers the nodes with CPUs first.
fn own_cpus(nodes: &[&TopologyObject]) -> Vec<Vec<CpuId>> {
    let local_cpus = |node: &&TopologyObject| -> Vec<usize> {
        node.cpuset().map(|set| set.iter_set().map(usize::from).collect()).unwrap_or_default()
    };
    let mut cpus: Vec<_> = nodes.iter().map(local_cpus).collect();
    let mut by_claim: Vec<_> = cpus.iter_mut().collect();
    by_claim.sort_by_key(|cpus| cpus.len());
    let mut taken = IdSet::new();
    by_claim.into_iter().for_each(|cpus| cpus.retain(|&cpu| taken.insert(cpu)));
    cpus.into_iter().map(|cpus| cpus.into_iter().map(CpuId::from).collect()).collect()
}

fn local_memory(node: &TopologyObject) -> Option<u64> {
    match node.attributes()? {
        ObjectAttributes::NUMANode(node) => Some(node.local_memory().map_or(0, u64::from)),
        _ => None,
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    /// Discovery falls back to sysfs silently, so only a direct call shows that hwloc works.
    #[test]
    fn hwloc_and_sysfs_agree_on_this_machine() {
        let cpus = |nodes: Vec<crate::Node>| -> Vec<_> {
            let with_cpus = nodes.into_iter().filter(|node| !node.cpus.is_empty());
            with_cpus.map(|node| (node.id, node.cpus, node.allowed_cpus)).collect()
        };
        let sysfs = crate::sysfs::read_nodes("/".as_ref()).unwrap();
        assert_eq!(cpus(super::this_machine().unwrap()), cpus(sysfs));
    }
}
