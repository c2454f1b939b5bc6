//! A trace in the form in which it is replayed.

use std::fs::File;
use std::io::{BufWriter, Read, Seek, Write};
use std::ops::ControlFlow;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bytemuck::{Pod, Zeroable};
use foldhash::{HashMap, HashMapExt};
use furrballs_peers::KeyId;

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
    /// The bytes of the value, or zero if the trace has no sizes.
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
    /// The sum of each key's first size.
    pub bytes: u64,
}

impl Trace {
    /// Reads a plain or zstd file, showing progress.
    pub fn open(path: &Path, dialect: &Dialect) -> Result<Self> {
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
        let mut numbers: HashMap<Box<[u8]>, u32> = HashMap::new();
        let mut sizes = Vec::new();
        let (mut requests, mut largest) = (0, 0);
        let reading = super::read(input, path, dialect, |key: &[u8], size: Option<u32>| {
            let number = match numbers.get(key) {
                Some(&number) => number,
                None => {
                    let number = numbers.len() as u32;
                    ensure!(
                        number < KeyId::LIMIT,
                        "a trace may have at most {} keys",
                        KeyId::LIMIT
                    );
                    numbers.insert(key.into(), number);
                    sizes.extend(size);
                    number
                }
            };
            let access = Access { key: number, size: size.unwrap_or(0) };
            requests += 1;
            largest = largest.max(access.size as usize);
            spool.write_all(bytemuck::bytes_of(&access)).context("cannot write the temporary file")
        })?;
        ensure!(requests > 0, "it has no requests");
        let stride = sizes.len().div_ceil(SAMPLED_SIZES).max(1);
        Ok(Self {
            spool: spool.into_inner()?,
            reading,
            requests,
            keys: numbers.len() as u32,
            sizes: sizes.iter().step_by(stride).map(|&size| size as usize).collect(),
            largest,
            bytes: sizes.iter().copied().map(u64::from).sum(),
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
