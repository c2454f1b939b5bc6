//! Laying out the JSON rows of a benchmark as a Markdown table.

use anyhow::{Result, ensure};
use serde_json::Value;

pub struct Table {
    pub name: &'static str,
    /// The file that has the table's markers.
    pub page: &'static str,
    /// The arguments of `cargo` that print the rows. Each row's field `run` is its command's position.
    pub commands: &'static [&'static str],
    /// The table has a line for each text of this, in the order of their first rows.
    pub rows: Column,
    pub columns: &'static [Column],
}

/// How the numbers of several rows become one.
#[derive(Clone, Copy)]
pub enum Summary {
    First,
    Mean,
    Least,
}

#[derive(Clone, Copy)]
enum Format {
    Text,
    Number { places: usize, factor: f64, summary: Summary },
}

/// A field of the rows that pass a filter.
pub struct Column {
    heading: &'static str,
    /// Terms such as `threads=1|2`, with `&` between, all of which must hold.
    filter: &'static str,
    /// Text may join several fields, with `&` between.
    field: &'static str,
    format: Format,
}

impl Column {
    pub const fn text(heading: &'static str, filter: &'static str, field: &'static str) -> Self {
        Self { heading, filter, field, format: Format::Text }
    }

    pub const fn number(
        heading: &'static str,
        filter: &'static str,
        field: &'static str,
        places: usize,
    ) -> Self {
        let format = Format::Number { places, factor: 1.0, summary: Summary::First };
        Self { heading, filter, field, format }
    }

    /// A column of text that the benchmark's own table has.
    pub const fn label(heading: &'static str) -> Self {
        Self::text(heading, "", heading)
    }

    /// A column of numbers that the benchmark's own table has.
    pub const fn figure(heading: &'static str, places: usize) -> Self {
        Self::number(heading, "", heading, places)
    }

    /// The percentage of LRU's misses that `sim` found to be avoided.
    pub const fn avoided(heading: &'static str, filter: &'static str, summary: Summary) -> Self {
        let format = Format::Number { places: 1, factor: 100.0, summary };
        Self { heading, filter, field: "avoided", format }
    }

    fn accepts(&self, row: &Value) -> bool {
        self.filter.split_terminator(" & ").all(|term| {
            let (field, wanted) = term.split_once('=').expect("a term has an equals sign");
            wanted.split('|').any(|wanted| match &row[field] {
                Value::Number(number) => number.as_f64() == wanted.parse().ok(),
                other => other == wanted,
            })
        })
    }

    fn show(&self, rows: &[&Value]) -> Option<String> {
        let mut rows = rows.iter().filter(|row| self.accepts(row));
        let Format::Number { places, factor, summary } = self.format else {
            let text_of = |row: &&Value| {
                let parts = self.field.split(" & ").map(|field| match &row[field] {
                    Value::Number(number) => Some(number.as_f64()?.to_string()),
                    other => {
                        let name = other.as_str()?.trim_end_matches(".txt.zst");
                        Some(name.replace("geometric-mean", "Geometric mean"))
                    }
                });
                Some(parts.collect::<Option<Vec<_>>>()?.join(", "))
            };
            return rows.find_map(text_of);
        };
        let numbers: Vec<f64> = rows.filter_map(|row| row[self.field].as_f64()).collect();
        let &first = numbers.first()?;
        let number = match summary {
            Summary::First => first,
            Summary::Mean => numbers.iter().sum::<f64>() / numbers.len() as f64,
            Summary::Least => numbers.into_iter().fold(first, f64::min),
        };
        // Adding zero takes the sign off a negative zero.
        let scale = 10_f64.powi(places as i32);
        Some(format!("{:.places$}", (number * factor * scale).round() / scale + 0.0))
    }
}

impl Table {
    /// What stands above the table.
    pub fn preamble(&self) -> String {
        let lines: String = self.commands.iter().map(|it| format!("cargo {it}\n")).collect();
        format!("```sh\n{lines}```\n")
    }

    /// The commands, and then the table.
    pub fn render(&self, rows: &[Value]) -> Result<String> {
        let mut groups: Vec<(String, Vec<&Value>)> = Vec::new();
        for label in rows.iter().filter_map(|row| self.rows.show(&[row])) {
            if groups.iter().all(|(other, _)| *other != label) {
                let unfiltered = Column { filter: "", ..self.rows };
                let has_label = |row: &&Value| unfiltered.show(&[row]).as_ref() == Some(&label);
                let group = rows.iter().filter(has_label).collect();
                groups.push((label, group));
            }
        }
        groups.retain(|(_, rows)| self.columns.iter().any(|column| column.show(rows).is_some()));

        let mut lines = vec![String::from("|"); 2 + groups.len()];
        for column in [&self.rows].into_iter().chain(self.columns) {
            lines[0] += &format!(" {} |", column.heading);
            lines[1] += if matches!(column.format, Format::Text) { "---|" } else { "--:|" };
            let cells: Vec<_> = groups.iter().map(|(_, rows)| column.show(rows)).collect();
            let is_filled = cells.iter().any(Option::is_some);
            ensure!(is_filled, "nothing fills the column `{}` of `{}`", column.heading, self.name);
            for (line, cell) in lines[2..].iter_mut().zip(cells) {
                *line += &format!(" {} |", cell.unwrap_or_default());
            }
        }
        Ok(format!("{}\n{}\n", self.preamble(), lines.join("\n")))
    }
}
