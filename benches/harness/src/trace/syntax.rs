//! How a text trace's lines are built, judged from the first of them.

use std::path::Path;

use super::layout::{is_figure, number};
use super::{Dialect, Format};

/// In order of preference. Spaces come after all of these.
const DELIMITERS: [u8; 4] = *b",;\t|";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Syntax {
    /// Each whole line is a key.
    Keys,
    /// Columns between this delimiter.
    Columns(u8),
    /// A JSON object on each line.
    Objects,
    /// Runs of blocks.
    Runs,
}

impl Syntax {
    /// The flags decide first, then the content. The name only chooses between readings that both fit.
    pub fn of(lines: &[&[u8]], path: &Path, dialect: &Dialect) -> Self {
        let most = |fits: fn(&[u8]) -> bool| {
            2 * lines.iter().filter(|line| fits(line)).count() > lines.len()
        };
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let is_named = |extension| name.split('.').skip(1).any(|part| part == extension);
        let names_columns = !dialect.key_column.is_empty() || dialect.size_column.is_some();
        match (dialect.format, dialect.delimiter) {
            (Some(Format::Keys), _) => Self::Keys,
            (Some(Format::Jsonl), _) => Self::Objects,
            (Some(Format::Lis), _) => Self::Runs,
            (_, Some(delimiter)) => Self::Columns(delimiter),
            (Some(_), None) => Self::Columns(delimiter(lines).unwrap_or(b',')),
            _ if most(is_object) => Self::Objects,
            _ if is_named("lis") && !names_columns && most(|line| run(line).is_some()) => {
                Self::Runs
            }
            _ => match delimiter(lines) {
                Some(delimiter) => Self::Columns(delimiter),
                None if names_columns || is_named("csv") || most(is_quoted) => Self::Columns(b','),
                None => Self::Keys,
            },
        }
    }

    pub fn delimiter(self) -> Option<u8> {
        if let Self::Columns(delimiter) = self { Some(delimiter) } else { None }
    }
}

/// The first block and the count with which a line starts.
pub(super) fn run(line: &[u8]) -> Option<(u64, u64)> {
    let mut fields = line.split(u8::is_ascii_whitespace).filter(|field| !field.is_empty());
    Some((number(fields.next()?)?, number(fields.next()?)?))
}

/// Whether the lines start an array of objects or strings, or an object that is spread over lines.
pub(super) fn is_json_document(lines: &[&[u8]]) -> bool {
    let is_opening = |line: &&[u8]| matches!(line, [b'[' | b'{'] | [b'[', b'{' | b'"', ..]);
    lines.first().is_some_and(is_opening)
}

/// A GUID in braces is no object.
fn is_object(line: &[u8]) -> bool {
    line.strip_prefix(b"{").is_some_and(|rest| is_quoted(rest.trim_ascii_start()))
}

fn is_quoted(line: &[u8]) -> bool {
    line.starts_with(b"\"")
}

/// The delimiter that most lines have. Lines are counted, not characters, since keys may be full of the
/// other candidates. Of two that are as common, the one that sizes follow wins.
fn delimiter(lines: &[&[u8]]) -> Option<u8> {
    let lines_with = |delimiter: &u8| {
        let unquoted = |line: &&&[u8]| {
            line.split(|&byte| byte == b'"').step_by(2).any(|part| part.contains(delimiter))
        };
        lines.iter().filter(unquoted).count()
    };
    let sized = |delimiter: &u8| {
        let rests = lines.iter().filter_map(|line| line.splitn(2, |byte| byte == delimiter).nth(1));
        rests.filter(|rest| is_figure(rest)).count()
    };
    let commonest = DELIMITERS.into_iter().rev().max_by_key(|it| (lines_with(it), sized(it)));
    commonest.into_iter().chain([b' ']).find(|it| 2 * lines_with(it) > lines.len())
}
