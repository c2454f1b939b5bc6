//! Reads the nodes that Linux describes under `/sys/devices/system`.

use std::{
    fs, io,
    num::NonZero,
    path::{Path, PathBuf},
    thread,
};

use crate::{
    CpuId, Error, Node,
    cpuset::Cpuset,
    ids::{IdSet, parse_list, parse_mask},
    machine::default_distances,
};

/// The online nodes in ascending id, or one node for a kernel without NUMA.
pub(crate) fn read_nodes(root: &Path) -> Result<Vec<Node>, Error> {
    let system = root.join("sys/devices/system");
    fs::metadata(&system).map_err(|source| Error::Read { path: system.clone(), source })?;
    let ids = numbered_entries(&system.join("node"), "node")?;
    if ids.is_empty() {
        return Ok(vec![whole_machine(root)]);
    }
    let online = read(system.join("cpu/online"), parse_list)?;
    let cpuset = Cpuset::read(root);
    let read_node = |(index, &id): (usize, &usize)| {
        let folder = system.join(format!("node/node{id}"));
        let mut cpus = match read(folder.join("cpulist"), parse_list)? {
            Some(cpus) => cpus,
            None => read(folder.join("cpumap"), parse_mask)?.unwrap_or_default(),
        };
        cpus.retain(|cpu| online.as_ref().is_none_or(|online| online.contains(cpu)));
        // A row that lists other nodes than the online ones cannot be matched to them.
        let distances = read(folder.join("distance"), parse_distances)?
            .filter(|row| row.len() == ids.len())
            .unwrap_or_else(|| default_distances(index, ids.len()));
        let memory = read(folder.join("meminfo"), parse_total_memory)?;
        Ok(node(id, &cpus, memory, distances, &cpuset))
    };
    ids.iter().enumerate().map(read_node).collect()
}

/// The machine as a single node, described as well as the system allows.
pub(crate) fn whole_machine(root: &Path) -> Node {
    let cpus = read(root.join("sys/devices/system/cpu/online"), parse_list).ok().flatten();
    let cpus = cpus
        .unwrap_or_else(|| (0..thread::available_parallelism().map_or(1, NonZero::get)).collect());
    let memory = read(root.join("proc/meminfo"), parse_total_memory).ok().flatten();
    let node = node(0, &cpus, memory, default_distances(0, 1), &Cpuset::read(root));
    Node { memory_allowed: true, ..node }
}

fn node(id: usize, cpus: &IdSet, memory: Option<u64>, distances: Vec<u32>, set: &Cpuset) -> Node {
    let cpus = cpus.iter().copied().map(CpuId::from);
    Node {
        id: id.into(),
        allowed_cpus: cpus.clone().filter(|cpu| set.allows_cpu(cpu.get())).collect(),
        cpus: cpus.collect(),
        memory,
        memory_allowed: set.allows_node(id),
        distances,
    }
}

/// The numbers of a folder's entries `{prefix}0`, `{prefix}1` and so on. Old kernels have no list
/// of the online nodes, but all give a folder to just those.
fn numbered_entries(folder: &Path, prefix: &str) -> Result<IdSet, Error> {
    let entries: Option<Vec<_>> =
        optional(folder, fs::read_dir(folder).and_then(Iterator::collect))?;
    let number =
        |entry: &fs::DirEntry| entry.file_name().to_str()?.strip_prefix(prefix)?.parse().ok();
    Ok(entries.iter().flatten().filter_map(number).collect())
}

/// Parses a file that may be absent.
fn read<T>(path: PathBuf, parse: fn(&str) -> Option<T>) -> Result<Option<T>, Error> {
    let parsed = fs::read_to_string(&path).and_then(|text| {
        // Some kernels count the terminating NUL into the file.
        parse(text.trim_end_matches('\0').trim())
            .ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, "malformed contents"))
    });
    optional(&path, parsed)
}

fn optional<T>(path: &Path, result: io::Result<T>) -> Result<Option<T>, Error> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(source) => Err(Error::Read { path: path.into(), source }),
    }
}

fn parse_distances(text: &str) -> Option<Vec<u32>> {
    text.split_whitespace().map(|distance| distance.parse().ok()).collect()
}

fn parse_total_memory(meminfo: &str) -> Option<u64> {
    let kibibytes = meminfo.split_once("MemTotal:")?.1.split_whitespace().next()?;
    kibibytes.parse::<u64>().ok()?.checked_mul(1024)
}
