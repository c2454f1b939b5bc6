//! Splitting text into records, each of a bounded size.

use std::io::{self, Read, Take};

use anyhow::{Result, anyhow, bail};
use csv::{ByteRecord, ReaderBuilder, Terminator};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// The most bytes from the end of one record to the end of the next.
const LONGEST_RECORD: u64 = 4 << 20;

/// The text without a byte-order mark, with a line feed after every line.
pub(super) fn decoded(input: impl Read) -> impl Read {
    let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    // With a final line end, every record ends one line before the reader's position.
    LineEnds { inner: decoded, after_return: false }.chain(&b"\n"[..])
}

pub(super) struct Records<R> {
    reader: csv::Reader<Take<R>>,
    delimiter: Option<u8>,
    comment: Option<u8>,
}

impl<R: Read> Records<R> {
    /// Without a delimiter, each record is a whole line.
    pub fn new(text: R, delimiter: Option<u8>, comment: Option<u8>) -> Self {
        let mut builder = ReaderBuilder::new();
        builder.has_headers(false).flexible(true).terminator(Terminator::Any(b'\n'));
        // No text has a zero byte, so that delimiter leaves a line whole.
        builder.delimiter(delimiter.unwrap_or(0)).quoting(delimiter.is_some()).comment(comment);
        // Web servers' logs escape a quote with a backslash.
        builder.escape((delimiter == Some(b' ')).then_some(b'\\'));
        Self { reader: builder.from_reader(text.take(0)), delimiter, comment }
    }

    pub fn bytes_read(&self) -> u64 {
        self.reader.position().byte()
    }

    /// Reads the next record that is neither blank nor a comment, and gives its line.
    pub fn next(&mut self, record: &mut ByteRecord) -> Result<Option<u64>> {
        self.reader.get_mut().set_limit(LONGEST_RECORD);
        loop {
            let has_record = self.reader.read_byte_record(record)?;
            let is_cut = self.reader.get_ref().limit() == 0;
            let (text, position) = (record.as_slice(), self.reader.position().line());
            let is_control = |byte: &u8| byte.is_ascii_control() && *byte != b'\t';
            if text.trim_ascii().iter().any(is_control)
                || (self.delimiter.is_none() && record.len() > 1)
            {
                return Err(diagnose(text, position - u64::from(!is_cut), is_cut));
            }
            if is_cut {
                bail!("line {position}: no request ends within {} MiB", LONGEST_RECORD >> 20);
            }
            if !has_record {
                return Ok(None);
            }
            let content = text.trim_ascii();
            let indented = text.first().is_some_and(u8::is_ascii_whitespace)
                || (self.delimiter == Some(b' ') && record[0].is_empty());
            if content.is_empty() || (indented && content.first().copied() == self.comment) {
                continue;
            }
            // Spaces also line columns up.
            if self.delimiter == Some(b' ') && record.iter().any(<[u8]>::is_empty) {
                *record = record.iter().filter(|field| !field.is_empty()).collect();
            }
            return Ok(Some(position - 1));
        }
    }
}

/// Says why a record has control characters.
fn diagnose(text: &[u8], last_line: u64, is_cut: bool) -> anyhow::Error {
    let breaks = text.iter().filter(|&&byte| byte == b'\n').count() as u64;
    if breaks > 0 {
        // A quote that is never closed takes the file's last line end with it.
        let line = last_line + u64::from(!is_cut && text.ends_with(b"\n")) - breaks;
        return anyhow!("line {line}: a quoted field runs past the end of the line");
    }
    anyhow!(
        "line {last_line} is not text; a trace is text or oracleGeneral records, \
         and may be packed with gzip, xz or zstd"
    )
}

/// Turns CRLF and CR into LF, the only line end that the CSV reader counts and ends a comment at.
struct LineEnds<R> {
    inner: R,
    after_return: bool,
}

impl<R: Read> Read for LineEnds<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let (length, mut kept) = (self.inner.read(buffer)?, 0);
            for index in 0..length {
                let byte = buffer[index];
                buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                kept += usize::from(!(self.after_return && byte == b'\n'));
                self.after_return = byte == b'\r';
            }
            if kept > 0 || length == 0 {
                return Ok(kept);
            }
        }
    }
}
