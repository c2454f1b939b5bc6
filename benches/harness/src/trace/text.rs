//! Splitting a text trace into records.

use std::io::{self, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use csv::{ByteRecord, ReaderBuilder, Terminator};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::layout::{Layout, number, quoted};
use super::{Dialect, Format, Sink};

/// How much of a file decides its layout.
const OPENING_BYTES: u64 = 256 << 10;
const OPENING_RECORDS: usize = 1000;
const DELIMITERS: [u8; 3] = *b",;\t";
/// Far more blocks than one disk request spans.
const LONGEST_RUN: u64 = 1 << 20;

pub(super) fn read(
    input: impl Read,
    format: Option<Format>,
    dialect: &Dialect,
    mut sink: impl Sink,
) -> Result<String> {
    let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    // With a final line end, every record ends one line before the reader's position.
    let mut text = LineEnds { inner: decoded, after_return: false }.chain(&b"\n"[..]);
    let mut opening = Vec::new();
    text.by_ref().take(OPENING_BYTES).read_to_end(&mut opening)?;
    let comment = (!dialect.no_comments).then_some(b'#');
    let lines = || {
        opening.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty())
    };
    let is_comment = |line: &&[u8]| line.first().copied() == comment;
    let sample: Vec<&[u8]> =
        lines().filter(|line| !is_comment(line)).take(OPENING_RECORDS).collect();

    let delimiter = match (format, dialect.delimiter) {
        (Some(Format::Csv), Some(delimiter)) => {
            ensure!(delimiter.is_ascii(), "the delimiter must be an ASCII character");
            Some(delimiter as u8)
        }
        (Some(Format::Csv), None) => Some(commonest_delimiter(&sample)),
        (None, _) => size_delimiter(&sample),
        _ => None,
    };
    let mut builder = ReaderBuilder::new();
    builder.has_headers(false).flexible(true).terminator(Terminator::Any(b'\n')).comment(comment);
    // No text has a zero byte, so that delimiter leaves a line whole.
    builder.delimiter(delimiter.unwrap_or(0)).quoting(delimiter.is_some());
    let mut records = Records {
        reader: builder.from_reader(opening.as_slice().chain(text)),
        comment,
        whole_lines: delimiter.is_none(),
    };

    let mut first = Vec::new();
    let mut record = ByteRecord::new();
    while first.len() < OPENING_RECORDS
        && let Some(line) = records.next(&mut record)?
    {
        first.push((line, record.clone()));
    }
    let Some((first_line, _)) = first.first() else { bail!("it has no requests") };

    let guessed = format.is_none() && delimiter.is_some();
    let advice = if guessed { " (if whole lines are keys, give --format keys)" } else { "" };
    let blame = |line: u64, error: anyhow::Error| anyhow!("line {line}: {error:#}{advice}");
    let layout = if format == Some(Format::Lis) {
        None
    } else {
        let caption =
            lines().take_while(is_comment).last().zip(delimiter).map(|(line, delimiter)| {
                line[1..].split(|&byte| byte == delimiter).collect::<ByteRecord>()
            });
        let rows: Vec<&ByteRecord> = first.iter().map(|(_, record)| record).collect();
        Some(
            Layout::infer(&rows, caption.as_ref(), dialect)
                .map_err(|error| blame(*first_line, error))?,
        )
    };
    let has_header = match &layout {
        Some(layout) => layout.has_header,
        None => {
            dialect.header.unwrap_or_else(|| !first[0].1.as_slice().iter().any(u8::is_ascii_digit))
        }
    };
    let mut key = Vec::new();
    let mut emit = |line: u64, record: &ByteRecord| {
        let emitted = match &layout {
            Some(layout) => layout.request(record, &mut key).and_then(|size| sink(&key, size)),
            None => emit_run(record.as_slice(), &mut sink),
        };
        emitted.map_err(|error| blame(line, error))
    };
    for (line, record) in &first[usize::from(has_header)..] {
        emit(*line, record)?;
    }
    while let Some(line) = records.next(&mut record)? {
        emit(line, &record)?;
    }
    let reading = layout.map_or_else(|| "runs of blocks".to_owned(), |layout| layout.to_string());
    Ok(if has_header { format!("{reading}, after a header") } else { reading })
}

fn commonest_delimiter(lines: &[&[u8]]) -> u8 {
    // Lines are counted, not characters, since keys may be full of the other candidates.
    let lines_with = |delimiter: &u8| {
        let unquoted = |line: &&&[u8]| {
            line.split(|&byte| byte == b'"').step_by(2).any(|part| part.contains(delimiter))
        };
        lines.iter().filter(unquoted).count()
    };
    let on_most_lines = DELIMITERS.into_iter().rev().max_by_key(lines_with);
    on_most_lines.filter(|delimiter| 2 * lines_with(delimiter) > lines.len()).unwrap_or(b',')
}

/// The delimiter, if most lines are a key and then figures.
///
/// The test is loose and a majority decides, so that a bad size is an error and no part of a key.
fn size_delimiter(lines: &[&[u8]]) -> Option<u8> {
    let sized = |delimiter: &u8| {
        let rests = lines.iter().filter_map(|line| line.splitn(2, |byte| byte == delimiter).nth(1));
        let is_figure = |byte: &u8| {
            byte.is_ascii_digit()
                || b"\"., ".contains(byte)
                || byte == delimiter
                || "\u{a0}\u{202f}".as_bytes().contains(byte)
        };
        rests
            .filter(|rest| rest.iter().any(u8::is_ascii_digit) && rest.iter().all(is_figure))
            .count()
    };
    DELIMITERS
        .into_iter()
        .rev()
        .max_by_key(sized)
        .filter(|delimiter| 2 * sized(delimiter) > lines.len())
}

struct Records<R> {
    reader: csv::Reader<R>,
    comment: Option<u8>,
    whole_lines: bool,
}

impl<R: Read> Records<R> {
    /// Reads the next record that is neither blank nor a comment, and gives its line.
    fn next(&mut self, record: &mut ByteRecord) -> Result<Option<u64>> {
        while self.reader.read_byte_record(record)? {
            let text = record.as_slice();
            let last_line = self.reader.position().line() - 1;
            let content = text.trim_ascii();
            let indented = text.first().is_some_and(u8::is_ascii_whitespace);
            if content.is_empty() || (indented && content.first().copied() == self.comment) {
                continue;
            }
            let is_control = |byte: &u8| byte.is_ascii_control() && *byte != b'\t';
            if content.iter().any(is_control) || (self.whole_lines && record.len() > 1) {
                return Err(diagnose(text, last_line));
            }
            return Ok(Some(last_line));
        }
        Ok(None)
    }
}

/// Says why a record has control characters.
fn diagnose(text: &[u8], last_line: u64) -> anyhow::Error {
    let breaks = text.iter().filter(|&&byte| byte == b'\n').count() as u64;
    if breaks > 0 {
        // A quote that is never closed takes the file's last line end with it.
        let line = last_line + u64::from(text.ends_with(b"\n")) - breaks;
        return anyhow!("line {line}: a quoted field runs past the end of the line");
    }
    anyhow!(
        "line {last_line} is not text; a trace must be plain or zstd, and a binary one needs --format"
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

fn emit_run(line: &[u8], sink: &mut impl Sink) -> Result<()> {
    let mut fields =
        line.split(u8::is_ascii_whitespace).filter(|field| !field.is_empty()).map(number);
    let (Some(Some(start)), Some(Some(count))) = (fields.next(), fields.next()) else {
        bail!("expected a first block and a count, found {}", quoted(line));
    };
    ensure!(
        count <= LONGEST_RUN,
        "a run of {count} blocks is longer than the limit of {LONGEST_RUN}"
    );
    let end = start.checked_add(count).context("the blocks' numbers pass 64 bits")?;
    (start..end).try_for_each(|block| sink(&block.to_le_bytes(), None))
}
