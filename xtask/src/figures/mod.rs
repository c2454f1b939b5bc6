//! Measuring again, and writing the results into the manual's tables.

mod table;
mod tables;

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::cmd;

use self::table::Table;
use self::tables::TABLES;
use crate::workspace::{CARGO, Scope, Workspace};

const PAGE: &str = "docs/benchmarks.md";

/// Rewrites the tables that are named, or all of them. Tables that share a command share its run.
pub fn run(names: &[String]) -> Result<()> {
    let known: Vec<_> = TABLES.iter().map(|table| table.name).collect();
    for name in names {
        ensure!(known.contains(&&**name), "there is no table `{name}`, only {}", known.join(", "));
    }
    let (Workspace { shell, .. }, mut runs) = (Workspace::load(Scope::All)?, BTreeMap::new());
    for table in TABLES.iter().filter(|it| names.is_empty() || names.iter().any(|n| n == it.name)) {
        if !runs.contains_key(table.command) {
            let words = table.command.split_whitespace();
            let lines = cmd!(shell, "{CARGO} xtask {words...} --json").read()?;
            let rows: Result<Vec<Value>, _> = lines.lines().map(serde_json::from_str).collect();
            runs.insert(table.command, rows?);
        }
        // Read only now, and written at once, so that a long run undoes no edit and loses no table.
        let page = splice(&shell.read_file(PAGE)?, table, &runs[table.command])?;
        shell.write_file(PAGE, page)?;
    }
    Ok(())
}

/// A page with what lies between a table's two markers replaced.
fn splice(page: &str, table: &Table, rows: &[Value]) -> Result<String> {
    let (begin, end) = (format!("<!-- figures: {} -->\n", table.name), "<!-- end -->");
    let missing = || format!("{PAGE} has no place for the table `{}`", table.name);
    let (before, rest) = page.split_once(&begin).with_context(missing)?;
    let (_, after) = rest.split_once(end).with_context(missing)?;
    Ok(format!("{before}{begin}{}{end}{after}", table.render(rows)?))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::table::Column;
    use super::*;

    const TABLE: Table = Table {
        name: "t",
        command: "bench",
        rows: Column::text("Cell", "subject=ours", "cell"),
        columns: &[
            Column::number("Two", "subject=ours threads=2", "ratio", 2),
            Column::text("Best", "ratio=1", "subject"),
        ],
    };

    #[test]
    fn a_table_replaces_only_what_is_between_its_markers() {
        let rows = [
            json!({"cell": "hot", "subject": "ours", "threads": 1, "ratio": 9.0}),
            json!({"cell": "hot", "subject": "ours", "threads": 2, "ratio": 1.256}),
            json!({"cell": "hot", "subject": "peer", "threads": 2, "ratio": 1.0}),
            json!({"cell": "cold", "subject": "other", "threads": 2, "ratio": 0.5}),
            json!({"cell": "geometric-mean", "subject": "ours", "threads": 2, "ratio": 1.256}),
        ];
        let page = "a\n<!-- figures: t -->\nold\n<!-- end -->\nb\n<!-- end -->";
        let table = "| Cell | Two | Best |\n|---|--:|---|\n| hot | 1.26 | peer |\n| Geometric mean | 1.26 |  |";
        assert_eq!(
            splice(page, &TABLE, &rows).unwrap(),
            page.replace("old", &format!("`cargo xtask bench`\n\n{table}"))
        );
    }

    #[test]
    fn a_column_that_nothing_fills_is_an_error() {
        let rows = [json!({"cell": "hot", "subject": "ours", "threads": 2, "ratio": 2.0})];
        assert!(TABLE.render(&rows).unwrap_err().to_string().contains("Best"));
    }

    #[test]
    fn the_page_has_a_place_for_every_table() {
        let page = Workspace::load(Scope::All).unwrap().shell.read_file(PAGE).unwrap();
        for Table { name, command, .. } in TABLES {
            let start = format!("<!-- figures: {name} -->\n`cargo xtask {command}`");
            assert!(page.contains(&start), "run `cargo xtask figures {name}`");
        }
    }
}
