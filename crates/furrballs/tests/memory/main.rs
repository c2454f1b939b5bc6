//! The cache's memory as the kernel sees it. Each test has a process to itself.
#![cfg(target_os = "linux")]

mod refusals;
mod resident;

use std::fs::read_to_string;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const KEY_BYTES: usize = 16;
/// Part of the program's file, and so not counted as anonymous memory.
static ZEROS: [u8; 2 * MIB] = [0; _];

fn bytes_in(file: &str, field: &str) -> usize {
    let text = read_to_string(file).unwrap();
    let line = text.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.trim().trim_end_matches(" kB").parse::<usize>().unwrap() * KIB
}

fn address_space() -> usize {
    bytes_in("/proc/self/status", "VmSize:")
}

fn key(id: u64) -> [u8; KEY_BYTES] {
    u128::from(id).to_le_bytes()
}
