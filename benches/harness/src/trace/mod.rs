//! Reading traces of requests in the formats in which they are published.

mod binary;
mod layout;
mod records;
mod spool;
mod syntax;
#[cfg(test)]
mod tests;
mod text;

use std::io::{self, Cursor, Read};
use std::path::Path;

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use niffler::Format as Packing;

pub use self::spool::{Access, Trace};

/// How a trace's records are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// Each whole line is a key
    Keys,
    /// Columns, of which some form the key and one may be the size
    Csv,
    /// A JSON object on each line, whose fields are the columns
    Jsonl,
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
    /// [default: by the file's content]
    #[arg(long)]
    pub format: Option<Format>,
    /// The columns that form the key, by name or by number from 1
    #[arg(long, value_name = "COLUMN", value_delimiter = ',')]
    pub key_column: Vec<String>,
    /// The column with the size of the value in bytes
    #[arg(long, value_name = "COLUMN")]
    pub size_column: Option<String>,
    /// Whether the first record names the columns
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub header: Option<bool>,
    /// The character between columns, or \t [default: a comma, semicolon, tab, bar or spaces]
    #[arg(long, value_parser = delimiter)]
    pub delimiter: Option<u8>,
    /// Read lines that start with `#` as requests
    #[arg(long)]
    pub no_comments: bool,
    /// Whether a column that is known to hold sizes goes unread.
    #[arg(skip)]
    pub ignores_sizes: bool,
}

fn delimiter(text: &str) -> Result<u8> {
    match text.as_bytes() {
        br"\t" | b"tab" => Ok(b'\t'),
        b"space" => Ok(b' '),
        &[byte] if byte == b'\t' || (!byte.is_ascii_control() && byte != b'"') => Ok(byte),
        _ => bail!(r"give one ASCII character other than a quote, or \t for a tab"),
    }
}

/// Takes each request's key and, if the trace has them, its size. A size of zero is not known.
trait Sink: FnMut(&[u8], Option<u32>) -> Result<()> {}
impl<F: FnMut(&[u8], Option<u32>) -> Result<()>> Sink for F {}

/// Streams the requests of `input` into `sink`, and says in words how the file was understood.
fn read(input: impl Read, path: &Path, dialect: &Dialect, sink: impl Sink) -> Result<String> {
    let (first, input) = peek(decompressed(input)?, binary::RECORD_BYTES)?;
    match dialect.format {
        Some(Format::OracleGeneral) => binary::read(input, sink),
        None if binary::is_record(&first) => binary::read(input, sink),
        _ => text::read(input, path, dialect, sink),
    }
}

fn decompressed<'a>(input: impl Read + 'a) -> Result<Box<dyn Read + 'a>> {
    let (magic, input) = peek(input, 5)?;
    Ok(match niffler::sniff(Box::new(magic.as_slice())).map(|(_, format)| format) {
        Ok(Packing::Gzip | Packing::Zstd) => niffler::get_reader(Box::new(input))?.0,
        // niffler's own reader stops silently after the first of several joined streams.
        Ok(Packing::Lzma) => Box::new(liblzma::read::XzDecoder::new_multi_decoder(input)),
        _ => Box::new(input),
    })
}

/// Up to `bytes` of the start of `input`, and all of `input`.
fn peek(mut input: impl Read, bytes: usize) -> io::Result<(Vec<u8>, impl Read)> {
    let mut start = Vec::new();
    input.by_ref().take(bytes as u64).read_to_end(&mut start)?;
    Ok((start.clone(), Cursor::new(start).chain(input)))
}
