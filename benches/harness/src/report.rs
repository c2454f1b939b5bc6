//! Tables, progress and JSON lines.

use std::fmt;
use std::io::{self, Write};

use comfy_table::{CellAlignment, presets};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

/// A table that reads well in a terminal and is valid Markdown.
pub struct Table(comfy_table::Table);

impl Table {
    /// A table whose first `labels` columns are text and whose others are numbers.
    pub fn new(labels: usize, headings: impl IntoIterator<Item = impl ToString>) -> Self {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::ASCII_MARKDOWN);
        table.set_header(headings.into_iter().map(|heading| heading.to_string()));
        for column in table.column_iter_mut().skip(labels) {
            column.set_cell_alignment(CellAlignment::Right);
        }
        Self(table)
    }

    /// Appends a row.
    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.0.add_row(cells.into_iter().map(|cell| inert(&cell).replace('|', "\\|")));
    }
}

impl fmt::Display for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// A user's text without the control characters that a terminal or an XML parser would act on.
pub fn inert(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

/// A figure to so many decimal places, or a dash.
pub fn number(value: impl Into<Option<f64>>, places: usize) -> String {
    value.into().map_or_else(|| "-".to_owned(), |value| format!("{value:.places$}"))
}

/// A bar of `steps` steps on standard error, which clears itself when dropped.
pub fn progress(steps: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:30} {percent:>3}% {elapsed:>3}  {wide_msg}")
        .expect("the template is valid");
    ProgressBar::new(steps).with_style(style).with_finish(ProgressFinish::AndClear)
}

/// Prints one JSON object on a line of standard output.
pub fn print_json(row: &impl Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string(row)?)
}
