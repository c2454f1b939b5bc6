//! Tables, progress and JSON lines.

use std::fmt;
use std::io::{self, Write};

use clap::Args;
use comfy_table::{CellAlignment, presets};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use itertools::Itertools;
use serde::Serialize;
use serde_json::{Map, Value, json};

/// The form in which a command prints its results.
#[derive(Args, Clone, Copy, Debug)]
pub struct Output {
    /// Print a JSON object for each row instead of tables
    #[arg(long)]
    pub json: bool,
}

impl Output {
    /// Prints a table on standard output.
    pub fn print(self, table: &Table) -> io::Result<()> {
        if self.json {
            table.objects().try_for_each(|row| print_json(&row))
        } else {
            writeln!(io::stdout(), "{table}\n")
        }
    }
}

/// A table that reads well in a terminal and is valid Markdown.
pub struct Table {
    caption: Option<String>,
    labels: usize,
    headings: Vec<String>,
    rows: Vec<Vec<String>>,
}

impl Table {
    /// A table whose first `labels` columns are text and whose others are numbers.
    ///
    /// # Panics
    /// If a heading comes twice, since headings are the names in JSON.
    pub fn new(labels: usize, headings: impl IntoIterator<Item = impl ToString>) -> Self {
        let headings = headings.into_iter().map(|heading| heading.to_string()).collect_vec();
        assert!(headings.iter().all_unique(), "a heading comes twice in {headings:?}");
        Self { caption: None, labels, headings, rows: Vec::new() }
    }

    /// Adds a line that says what was measured, such as a server's version.
    pub fn captioned(self, caption: impl Into<String>) -> Self {
        Self { caption: Some(caption.into()), ..self }
    }

    /// Appends a row.
    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().collect());
    }

    /// Each row by its headings. A number is as precise as the table shows it, and a dash is null.
    fn objects(&self) -> impl Iterator<Item = Map<String, Value>> {
        self.rows.iter().map(|row| {
            let values = row.iter().enumerate().map(|(column, cell)| match column < self.labels {
                true => json!(cell),
                false => json!(cell.parse::<f64>().ok()),
            });
            let caption = self.caption.iter().map(|text| ("caption".to_owned(), json!(text)));
            self.headings.iter().cloned().zip(values).chain(caption).collect()
        })
    }
}

impl fmt::Display for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::ASCII_MARKDOWN);
        table.set_header(&self.headings);
        for column in table.column_iter_mut().skip(self.labels) {
            column.set_cell_alignment(CellAlignment::Right);
        }
        for row in &self.rows {
            table.add_row(row.iter().map(|cell| inert(cell).replace('|', "\\|")));
        }
        if let Some(caption) = &self.caption {
            writeln!(formatter, "{caption}\n")?;
        }
        table.fmt(formatter)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_in_json_has_text_for_labels_and_numbers_for_figures() {
        let mut table = Table::new(1, ["Keys", "Time", "Ratio"]).captioned("etcd 3.5");
        table.row(["10".to_owned(), number(1.26, 1), number(None, 2)]);
        assert_eq!(
            json!(table.objects().collect_vec()),
            json!([{"caption": "etcd 3.5", "Keys": "10", "Time": 1.3, "Ratio": null}])
        );
    }
}
