//! Turning the records of a text trace into requests.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use csv::ByteRecord;
use itertools::Itertools;
use serde_json::value::RawValue;

use super::layout::{Layout, quoted};
use super::records::{Records, decoded};
use super::syntax::{Syntax, is_json_document, run};
use super::{Dialect, Format, Sink, peek};

/// How much of a file decides its layout.
const OPENING_BYTES: usize = 256 << 10;
const OPENING_RECORDS: usize = 1000;
/// Far more blocks than one disk request spans.
const LONGEST_RUN: u64 = 1 << 20;

/// The first records of a file, each with its line.
type Opening = Vec<(u64, ByteRecord)>;

pub(super) fn read(
    input: impl Read,
    path: &Path,
    dialect: &Dialect,
    mut sink: impl Sink,
) -> Result<String> {
    let (start, text) = peek(decoded(input), OPENING_BYTES)?;
    let comment = (!dialect.no_comments).then_some(b'#');
    let lines = || {
        start.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty())
    };
    let is_comment = |line: &&[u8]| line.first().copied() == comment;
    let sample = lines().filter(|line| !is_comment(line)).take(OPENING_RECORDS).collect_vec();
    ensure!(
        dialect.format == Some(Format::Keys) || !is_json_document(&sample),
        "it is JSON, but not an object on each line; `jq -c '.[]'` makes that of an array"
    );
    let syntax = Syntax::of(&sample, path, dialect);

    let mut records = Records::new(text, syntax.delimiter(), comment);
    let (mut opening, mut record) = (Opening::new(), ByteRecord::new());
    while opening.len() < OPENING_RECORDS
        && (opening.len() < 2 || records.bytes_read() < OPENING_BYTES as u64)
        && let Some(line) = records.next(&mut record)?
    {
        opening.push((line, record.iter().collect()));
    }
    let Some((first_line, first)) = opening.first() else { bail!("it has no requests") };

    let is_guess = dialect.format.is_none()
        && dialect.delimiter.is_none()
        && dialect.key_column.is_empty()
        && syntax != Syntax::Keys;
    let advice = match syntax {
        _ if !is_guess => "",
        Syntax::Columns(b' ') if run(sample[0]).is_some() => {
            " (for runs of blocks, give --format lis)"
        }
        _ => " (if whole lines are keys, give --format keys)",
    };
    let blame = |line: u64, error: anyhow::Error| anyhow!("line {line}: {error:#}{advice}");
    let mut each_record = |has_header, emit: &mut dyn FnMut(&ByteRecord) -> Result<()>| {
        for (line, record) in &opening[usize::from(has_header)..] {
            emit(record).map_err(|error| blame(*line, error))?;
        }
        while let Some(line) = records.next(&mut record)? {
            emit(&record).map_err(|error| blame(line, error))?;
        }
        anyhow::Ok(if has_header { ", after a header" } else { "" })
    };

    let mut key = Vec::new();
    match syntax {
        Syntax::Runs => {
            let is_words = !first.as_slice().iter().any(u8::is_ascii_digit);
            let emit = &mut |record: &ByteRecord| emit_run(record.as_slice(), &mut sink);
            Ok(format!("runs of blocks{}", each_record(dialect.header.unwrap_or(is_words), emit)?))
        }
        Syntax::Objects => {
            let objects = opening.iter().filter_map(|(_, line)| object(line).ok());
            let names = objects.flat_map(|object| object.into_keys()).unique().collect_vec();
            let headings = ByteRecord::from(names.clone());
            let dialect = Dialect { header: Some(true), ..dialect.clone() };
            let layout = object(first)
                .and_then(|_| Layout::infer(&[&headings], None, &dialect))
                .map_err(|error| blame(*first_line, error))?;
            each_record(false, &mut |line| {
                let size = layout.request(&fields(line, &names)?, &mut key)?;
                sink(&key, size)
            })?;
            Ok(format!("JSON objects, {layout}"))
        }
        Syntax::Keys | Syntax::Columns(_) => {
            let caption = lines().take_while(is_comment).last().zip(syntax.delimiter());
            let caption = caption.map(|(line, delimiter)| {
                line[1..].trim_ascii().split(|&byte| byte == delimiter).collect()
            });
            let rows = opening.iter().map(|(_, record)| record).collect_vec();
            let layout = Layout::infer(&rows, caption.as_ref(), dialect)
                .map_err(|error| blame(*first_line, error))?;
            let header = each_record(layout.has_header, &mut |record| {
                let size = layout.request(record, &mut key)?;
                sink(&key, size)
            })?;
            Ok(format!("{layout}{header}"))
        }
    }
}

/// Numbers stay as they are written, since a key may have more digits than a float.
fn object(line: &ByteRecord) -> Result<BTreeMap<String, &RawValue>> {
    serde_json::from_slice(line.as_slice()).ok().context("it is not a JSON object")
}

/// The fields of a JSON object that have these `names`. One that is missing or null is empty.
fn fields(line: &ByteRecord, names: &[String]) -> Result<ByteRecord> {
    let object = object(line)?;
    let field = |name| {
        let json = object.get(name).map_or("null", |value| value.get());
        let text = serde_json::from_str::<Option<String>>(json);
        text.map_or_else(|_| json.to_owned(), Option::unwrap_or_default)
    };
    Ok(names.iter().map(field).collect())
}

fn emit_run(line: &[u8], sink: &mut impl Sink) -> Result<()> {
    let Some((start, count)) = run(line) else {
        bail!("expected a first block and a count, found {}", quoted(line));
    };
    ensure!(
        count <= LONGEST_RUN,
        "a run of {count} blocks is longer than the limit of {LONGEST_RUN}"
    );
    let end = start.checked_add(count).context("the blocks' numbers pass 64 bits")?;
    (start..end).try_for_each(|block| sink(&block.to_le_bytes(), None))
}
