//! A trace in the form in which it is replayed.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::ops::ControlFlow;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bytemuck::{Pod, Zeroable};
use foldhash::HashMap;
use furrballs_peers::KeyId;
use xxhash_rust::xxh3::xxh3_128;

use super::Dialect;
use crate::report::{inert, progress};

const CHUNK: usize = 4096;
const SAMPLED_SIZES: usize = 1024;

/// One request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Access {
    /// Keys are numbered from zero in order of first appearance.
    pub key: u32,
    /// The bytes of the value as the trace last gave them, or zero if it has not.
    pub size: u32,
}

/// A parsed trace. The requests wait in a temporary file, so memory grows only with the keys.
pub struct Trace {
    spool: File,
    /// How the file was understood, in words.
    pub reading: String,
    /// The number of requests.
    pub requests: u64,
    /// The number of different keys.
    pub keys: u32,
    /// The sizes of a sample of the keys, or none if the trace has no sizes.
    pub sizes: Vec<usize>,
    /// The largest size.
    pub largest: usize,
    /// The sum of each key's last size.
    pub bytes: u64,
}

impl Trace {
    /// Reads a file, or standard input if `path` is `-`, showing progress.
    pub fn open(path: &Path, dialect: &Dialect) -> Result<Self> {
        if path == "-" {
            let trace = Self::parse(io::stdin().lock(), path, dialect);
            return trace.context("cannot read standard input");
        }
        let name = inert(&path.to_string_lossy());
        let open = || {
            let file = File::open(path)?;
            let bar = progress(file.metadata()?.len()).with_message(format!("reading {name}"));
            Self::parse(bar.wrap_read(file), path, dialect)
        };
        open().with_context(|| format!("cannot read {name}"))
    }

    pub(crate) fn parse(input: impl Read, path: &Path, dialect: &Dialect) -> Result<Self> {
        let mut spool =
            BufWriter::new(tempfile::tempfile().context("cannot make a temporary file")?);
        let (mut keys, mut requests, mut largest) = (Keys::default(), 0, 0);
        let reading = super::read(input, path, dialect, |key: &[u8], size: Option<u32>| {
            let access = keys.access(key, size)?;
            requests += 1;
            largest = largest.max(access.size as usize);
            spool.write_all(bytemuck::bytes_of(&access)).context("cannot write the temporary file")
        })?;
        ensure!(requests > 0, "it has no requests");
        let stride = keys.sizes.len().div_ceil(SAMPLED_SIZES).max(1);
        Ok(Self {
            spool: spool.into_inner()?,
            reading,
            requests,
            keys: keys.numbers.len() as u32,
            sizes: keys.sizes.iter().step_by(stride).map(|&size| size as usize).collect(),
            largest,
            bytes: keys.sizes.iter().copied().map(u64::from).sum(),
        })
    }

    /// Hands the requests to `visit` in order, some thousands at a time, until it breaks.
    pub fn replay(&mut self, mut visit: impl FnMut(&[Access]) -> ControlFlow<()>) -> Result<()> {
        self.spool.rewind()?;
        let mut buffer = vec![Access::zeroed(); CHUNK];
        for start in (0..self.requests).step_by(CHUNK) {
            let chunk = &mut buffer[..(self.requests - start).min(CHUNK as u64) as usize];
            self.spool.read_exact(bytemuck::cast_slice_mut(chunk))?;
            if visit(chunk).is_break() {
                break;
            }
        }
        Ok(())
    }
}

/// The keys that have been read. Each is known by a 128-bit hash, so a long key takes no more memory.
#[derive(Default)]
struct Keys {
    /// Two words need less padding than a `u128`.
    numbers: HashMap<[u64; 2], u32>,
    /// The latest known size of each key, if the trace has sizes.
    sizes: Vec<u32>,
}

impl Keys {
    fn access(&mut self, key: &[u8], size: Option<u32>) -> Result<Access> {
        let next = self.numbers.len() as u32;
        self.numbers.try_reserve(1).with_context(|| format!("no memory for over {next} keys"))?;
        let key = *self.numbers.entry(bytemuck::cast(xxh3_128(key))).or_insert(next);
        ensure!(key < KeyId::LIMIT, "a trace may have at most {} keys", KeyId::LIMIT);
        let Some(size) = size else { return Ok(Access { key, size: 0 }) };
        self.sizes.resize(self.numbers.len(), 0);
        let known = &mut self.sizes[key as usize];
        if size > 0 {
            *known = size;
        }
        Ok(Access { key, size: *known })
    }
}
