//! Which columns of a text trace hold the key and the size.

use std::collections::HashMap;
use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use csv::ByteRecord;
use itertools::Itertools;

use super::Dialect;

/// Headings under which published traces have their keys and sizes, in letters alone.
const KEY_NAMES: [&str; 12] = [
    "key", "keys", "cachekey", "object", "objectid", "objid", "id", "lbn", "block", "url", "uri",
    "path",
];
const SIZE_NAMES: [&str; 6] = ["size", "objectsize", "objsize", "valuesize", "sizebytes", "bytes"];
const TIME_NAMES: [&str; 4] = ["time", "timestamp", "ts", "date"];
/// What logs and databases write for a size that is not known, in any case.
const NO_SIZE: [&str; 7] = ["", "-", "null", "none", "na", "n/a", "nan"];
/// The most columns that a message lists.
const LISTED_COLUMNS: usize = 12;

pub(super) struct Layout {
    pub has_header: bool,
    width: usize,
    key: Vec<usize>,
    size: Option<usize>,
    headings: Option<ByteRecord>,
}

impl Layout {
    /// Works the layout out from the first `rows`, and from the comment just above them.
    pub fn infer(
        rows: &[&ByteRecord],
        caption: Option<&ByteRecord>,
        dialect: &Dialect,
    ) -> Result<Self> {
        let width = rows
            .iter()
            .map(|row| filled(row))
            .counts()
            .into_iter()
            .max_by_key(|&(width, rows)| (rows, width));
        let width = width.map_or(1, |(width, _)| width);
        let by_name = dialect.key_column.iter().chain(&dialect.size_column).any(|column| {
            names(rows[0], &[column]).count() > 0 && number(column.as_bytes()).is_none()
        });
        let has_header = dialect.header.unwrap_or_else(|| by_name || starts_with_header(rows));
        let headings = if has_header {
            Some(rows[0])
        } else {
            caption.filter(|caption| filled(caption) == width)
        };
        let width = if has_header { width.max(filled(rows[0])) } else { width };
        ensure!(
            rows[0].len() >= width,
            "it has {} of the {width} columns that the rest have; put # before a title",
            rows[0].len()
        );

        let locate = |column: &String| match number(column.as_bytes()) {
            Some(number) if (1..=width as u64).contains(&number) => Ok(number as usize - 1),
            Some(_) => bail!("there is no column {column}; they are numbered from 1 to {width}"),
            None => {
                let found =
                    headings.and_then(|headings| names(headings, &[column]).exactly_one().ok());
                found.with_context(|| format!("there is not exactly one column named {column:?}"))
            }
        };
        let known = |known: &[&str]| {
            headings.and_then(|headings| names(headings, known).exactly_one().ok())
        };
        let mut size =
            dialect.size_column.as_ref().map(locate).transpose()?.or_else(|| known(&SIZE_NAMES));
        let mut key: Vec<usize> = dialect.key_column.iter().map(locate).try_collect()?;
        let mut reads_sizes = !dialect.ignores_sizes;
        if key.is_empty() {
            key.push(match (known(&KEY_NAMES), width, size) {
                (Some(column), ..) => column,
                (None, 1, _) => 0,
                (None, 2, Some(size)) if known(&TIME_NAMES).is_none() => 1 - size,
                // A bad size may show that this guess is wrong, so sizes are read in any case.
                (None, 2, None) if !has_header && are_sized_keys(rows) => {
                    (size, reads_sizes) = (Some(1), true);
                    0
                }
                _ => bail!(
                    "there are {width} columns; choose the key with --key-column, from {}",
                    listed(headings.unwrap_or(rows[0]))
                ),
            });
        }
        let (size, headings) = (size.filter(|_| reads_sizes), headings.cloned());
        Ok(Self { has_header, width, key, size, headings })
    }

    /// Puts the record's key in `key`, and gives its size.
    pub fn request(&self, record: &ByteRecord, key: &mut Vec<u8>) -> Result<Option<u32>> {
        ensure!(
            record.len() >= self.width && filled(record) <= self.width,
            "expected {} columns, found {}",
            self.width,
            record.len()
        );
        key.clear();
        for &column in &self.key {
            key.extend_from_slice(record[column].trim_ascii());
            // Keeps the columns apart, since fields are text.
            key.push(0);
        }
        ensure!(key.len() > self.key.len(), "the key is empty");
        let size = self.size.map(|column| {
            let field = record[column].trim_ascii();
            let is_unknown = || NO_SIZE.iter().any(|it| field.eq_ignore_ascii_case(it.as_bytes()));
            let size = number(field).and_then(|size| size.try_into().ok());
            let size = size.or_else(|| is_unknown().then_some(0));
            size.with_context(|| {
                format!("the size {} is not a whole number of bytes below 4 GiB", quoted(field))
            })
        });
        size.transpose()
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.width == 1 {
            return write!(formatter, "a key a line");
        }
        let name = |&column: &usize| match self.headings.as_ref().and_then(|all| all.get(column)) {
            Some(heading) => quoted(heading),
            None => format!("column {}", column + 1),
        };
        write!(formatter, "key in {}", self.key.iter().map(name).format(" and "))?;
        self.size.map_or(Ok(()), |column| write!(formatter, ", size in {}", name(&column)))
    }
}

/// The first columns of a record, each with its number.
fn listed(record: &ByteRecord) -> String {
    let columns = record.iter().take(filled(record).min(LISTED_COLUMNS)).zip(1..);
    columns.map(|(field, number)| format!("{number} {}", quoted(field))).join(", ")
}

/// Whether two columns without headings are a key and its size, rather than, say, a time and a key.
fn are_sized_keys(rows: &[&ByteRecord]) -> bool {
    let pairs = || rows.iter().filter_map(|row| Some((row.get(0)?.trim_ascii(), row.get(1)?)));
    let (mut sizes, mut repeats, mut same_size) = (HashMap::new(), 0, 0);
    for (key, size) in pairs() {
        if let Some(earlier) = sizes.insert(key, size) {
            repeats += 1;
            same_size += usize::from(earlier.trim_ascii() == size.trim_ascii());
        }
    }
    // Times rise, though a log's may be a little out of order.
    let rises = pairs().tuple_windows().filter(|((a, _), (b, _))| (a.len(), a) <= (b.len(), b));
    let is_time = 4 * rises.count() >= 3 * (rows.len() - 1)
        && pairs().all(|(key, _)| key.first().is_some_and(u8::is_ascii_digit));
    2 * pairs().filter(|(_, size)| is_figure(size)).count() > rows.len()
        && 2 * same_size >= repeats
        && !is_time
}

/// Whether a field is meant as a number. The test is loose, so that a bad size is reported as one.
pub(super) fn is_figure(field: &[u8]) -> bool {
    let fits = |byte: &u8| byte.is_ascii_digit() || "\"., \u{a0}\u{202f}".as_bytes().contains(byte);
    field.iter().any(u8::is_ascii_digit) && field.iter().all(fits)
}

/// A header has no number in it, and either a familiar name or a column of numbers below it.
fn starts_with_header(rows: &[&ByteRecord]) -> bool {
    let is_number = |field: &[u8]| {
        str::from_utf8(field.trim_ascii()).is_ok_and(|text| text.parse::<f64>().is_ok())
    };
    let (first, rest) = (rows[0], &rows[1..]);
    let heads_numbers =
        |column| !rest.is_empty() && rest.iter().all(|row| row.get(column).is_some_and(is_number));
    // A name that comes again further down is a key.
    let familiar = names(first, &KEY_NAMES)
        .any(|column| rest.iter().all(|row| row.get(column) != first.get(column)));
    !first.iter().any(is_number) && (familiar || (0..first.len()).any(heads_numbers))
}

/// The columns whose heading is among `wanted`, whatever its case and punctuation.
fn names(headings: &ByteRecord, wanted: &[impl AsRef<str>]) -> impl Iterator<Item = usize> {
    fn letters(name: &[u8]) -> impl Iterator<Item = u8> {
        name.iter().filter(|byte| !b" \t\r_-()".contains(byte)).map(u8::to_ascii_lowercase)
    }
    headings.iter().positions(move |heading| {
        wanted.iter().any(|name| letters(name.as_ref().as_bytes()).eq(letters(heading)))
    })
}

/// The columns of a record, less the empty ones that spreadsheets add at the end.
fn filled(record: &ByteRecord) -> usize {
    record.iter().rposition(|field| !field.trim_ascii().is_empty()).map_or(0, |last| last + 1)
}

/// A whole number, perhaps with the `.0` that data frames add.
pub(super) fn number(field: &[u8]) -> Option<u64> {
    let field = field.trim_ascii();
    str::from_utf8(field.strip_suffix(b".0").unwrap_or(field)).ok()?.parse().ok()
}

/// The start of a field, fit to appear in a message.
pub(super) fn quoted(field: &[u8]) -> String {
    let field = field.trim_ascii();
    format!("{:?}", String::from_utf8_lossy(&field[..field.len().min(60)]))
}
