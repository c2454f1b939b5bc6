//! Laying out the JSON rows of a benchmark as a Markdown table.

use anyhow::{Result, ensure};
use serde_json::Value;

pub struct Table {
    pub name: &'static str,
    /// The arguments of `cargo xtask` that print the rows.
    pub command: &'static str,
    /// The table has a line for each value of this, in the order of their first rows.
    pub rows: Column,
    pub columns: &'static [Column],
}

/// One field of the first row that passes a filter.
pub struct Column {
    heading: &'static str,
    /// Terms such as `threads=1|2`, all of which must hold.
    filter: &'static str,
    field: &'static str,
    /// The decimal places, if the field is a number.
    places: Option<usize>,
}

impl Column {
    pub const fn text(heading: &'static str, filter: &'static str, field: &'static str) -> Self {
        Self { heading, filter, field, places: None }
    }

    pub const fn number(
        heading: &'static str,
        filter: &'static str,
        field: &'static str,
        places: usize,
    ) -> Self {
        Self { heading, filter, field, places: Some(places) }
    }

    fn accepts(&self, row: &Value) -> bool {
        self.filter.split_whitespace().all(|term| {
            let (field, wanted) = term.split_once('=').expect("a term has an equals sign");
            wanted.split('|').any(|wanted| match &row[field] {
                Value::Number(number) => number.as_f64() == wanted.parse().ok(),
                other => other == wanted,
            })
        })
    }

    fn show(&self, row: &Value) -> Option<String> {
        Some(match (self.places, &row[self.field]) {
            (Some(places), number) => format!("{:.places$}", number.as_f64()?),
            (None, text) => text.as_str()?.replace("geometric-mean", "Geometric mean"),
        })
    }
}

impl Table {
    /// The command, and then the table.
    pub fn render(&self, rows: &[Value]) -> Result<String> {
        let mut labels = Vec::new();
        let has_figure =
            |row: &&Value| self.columns.iter().any(|it| it.accepts(row) && it.show(row).is_some());
        let listed = rows.iter().filter(|row| self.rows.accepts(row)).filter(has_figure);
        for label in listed.map(|row| &row[self.rows.field]) {
            if !labels.contains(&label) {
                labels.push(label);
            }
        }
        let mut lines = vec![String::from("|"); 2 + labels.len()];
        for column in [&self.rows].into_iter().chain(self.columns) {
            lines[0] += &format!(" {} |", column.heading);
            lines[1] += if column.places.is_some() { "--:|" } else { "---|" };
            let mut is_filled = false;
            for (line, &label) in lines[2..].iter_mut().zip(&labels) {
                let is_wanted =
                    |row: &&Value| row[self.rows.field] == *label && column.accepts(row);
                let cell = rows.iter().filter(is_wanted).find_map(|row| column.show(row));
                is_filled |= cell.is_some();
                *line += &format!(" {} |", cell.unwrap_or_default());
            }
            ensure!(is_filled, "nothing fills the column `{}` of `{}`", column.heading, self.name);
        }
        Ok(format!("`cargo xtask {}`\n\n{}\n", self.command, lines.join("\n")))
    }
}
