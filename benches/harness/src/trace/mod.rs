//! Reading traces of requests in the formats in which they are published.

mod layout;
mod spool;
#[cfg(test)]
mod tests;
mod text;

use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};

pub use self::spool::{Access, Trace};

const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];

/// How a trace's records are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// Each whole line is a key
    Keys,
    /// Columns, of which some form the key and one may be the size
    Csv,
    /// The ARC paper's `start count ...`: a request for each of `count` blocks
    Lis,
    /// libCacheSim's binary records of 24 bytes
    #[value(alias = "oracleGeneral")]
    OracleGeneral,
}

/// What the user says about the files. Whatever is left out is taken from each file.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Reading the files")]
pub struct Dialect {
    /// [default: by the file's name; else a `key` or `key,size` on each line]
    #[arg(long)]
    pub format: Option<Format>,
    /// CSV columns that form the key, by name or by number from 1
    #[arg(long, value_name = "COLUMN", value_delimiter = ',')]
    pub key_column: Vec<String>,
    /// CSV column with the size of the value in bytes
    #[arg(long, value_name = "COLUMN")]
    pub size_column: Option<String>,
    /// Whether the first record names the columns
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub header: Option<bool>,
    /// The character between CSV columns [default: a comma, semicolon or tab]
    #[arg(long)]
    pub delimiter: Option<char>,
    /// Read lines that start with `#` as requests
    #[arg(long)]
    pub no_comments: bool,
}

impl Dialect {
    fn format_of(&self, path: &Path) -> Option<Format> {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let has_columns =
            !self.key_column.is_empty() || self.size_column.is_some() || self.delimiter.is_some();
        let named = match name.trim_end_matches(".zst").rsplit_once('.') {
            Some((_, "csv" | "tsv")) => Some(Format::Csv),
            Some((_, "lis")) => Some(Format::Lis),
            Some((_, "bin" | "oraclegeneral")) => Some(Format::OracleGeneral),
            _ => None,
        };
        self.format.or(has_columns.then_some(Format::Csv)).or(named)
    }
}

/// Takes each request's key and, if the trace has them, its size.
trait Sink: FnMut(&[u8], Option<u32>) -> Result<()> {}
impl<F: FnMut(&[u8], Option<u32>) -> Result<()>> Sink for F {}

/// Streams the requests of `input` into `sink`, and says in words how the file was understood.
fn read(input: impl Read, path: &Path, dialect: &Dialect, sink: impl Sink) -> Result<String> {
    let mut input = BufReader::new(input);
    let input: Box<dyn Read + '_> = if input.fill_buf()?.starts_with(&ZSTD_MAGIC) {
        Box::new(zstd::Decoder::with_buffer(input)?)
    } else {
        Box::new(input)
    };
    match dialect.format_of(path) {
        Some(Format::OracleGeneral) => read_oracle_general(BufReader::new(input), sink),
        format => text::read(input, format, dialect, sink),
    }
}

/// A record is a little-endian `u32` time, `u64` key, `u32` size and `i64` next access.
fn read_oracle_general(mut input: impl BufRead, mut sink: impl Sink) -> Result<String> {
    let mut record = [0; 24];
    let mut number = 0u64;
    while !input.fill_buf()?.is_empty() {
        number += 1;
        input.read_exact(&mut record).with_context(|| format!("record {number} is cut short"))?;
        let size = u32::from_le_bytes(record[12..16].try_into()?);
        let next = i64::from_le_bytes(record[16..].try_into()?);
        // Writers mark "never again" with -1 or the largest number; no trace has 2^48 requests.
        ensure!(
            (-2..1 << 48).contains(&next) || next == i64::MAX,
            "record {number} is not in the oracleGeneral format; give --format"
        );
        sink(&record[4..12], Some(size)).with_context(|| format!("record {number}"))?;
    }
    Ok("oracleGeneral records".to_owned())
}
