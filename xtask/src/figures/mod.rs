//! Measuring again, and writing the results into the manual's tables.

mod caches;
mod mirrors;
mod parts;
mod table;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use pico_args::Arguments;
use serde_json::Value;
use xshell::{Shell, cmd};

use self::table::Table;
use crate::workspace::{CARGO, Scope, Workspace};

const BENCHMARKS: &str = "docs/benchmarks.md";
/// In a command, stands for the recorded traces.
const TRACES: &str = "traces/*.zst";

fn tables() -> impl Iterator<Item = &'static Table> {
    [caches::TABLES, mirrors::TABLES, parts::TABLES].into_iter().flatten()
}

/// Rewrites the tables that are named, or all of them. Tables that share a command share its run.
pub fn run(mut args: Arguments) -> Result<()> {
    let may_reuse = args.contains("--reuse");
    let names: Vec<_> = args.finish().iter().map(|it| it.display().to_string()).collect();
    let known: Vec<_> = tables().map(|table| table.name).collect();
    for name in &names {
        ensure!(known.contains(&&**name), "there is no table `{name}`, only {}", known.join(", "));
    }
    let (workspace, mut measured) = (Workspace::load(Scope::All)?, BTreeSet::new());
    let (shell, folder) = (&workspace.shell, workspace.target_folder()?.join("figures"));
    for table in tables().filter(|it| names.is_empty() || names.iter().any(|n| n == it.name)) {
        let mut rows = Vec::new();
        for (position, &command) in table.commands.iter().enumerate() {
            let name = command.replace(|it: char| !it.is_alphanumeric(), "-");
            let output = folder.join(name).with_extension("jsonl");
            if measured.insert(command) && !(may_reuse && output.exists()) {
                shell.write_file(&output, measure(shell, command)?)?;
            }
            for line in shell.read_file(&output)?.lines() {
                let mut row: Value = serde_json::from_str(line)?;
                row["run"] = position.into();
                rows.push(row);
            }
        }
        // Read only now, and written at once, so that a long run undoes no edit and loses no table.
        let page = splice(&shell.read_file(table.page)?, table, &rows)?;
        shell.write_file(table.page, page)?;
    }
    Ok(())
}

/// A command's rows, as lines of JSON.
fn measure(shell: &Shell, command: &str) -> Result<String> {
    let mut words: Vec<OsString> = Vec::new();
    for word in command.split_whitespace() {
        if word == TRACES {
            let fixtures = shell.var_os("FURRBALLS_FIXTURES").context("set FURRBALLS_FIXTURES")?;
            let files = shell.read_dir(Path::new(&fixtures).join("traces"))?.into_iter();
            words.extend(files.filter(|it| it.extension() == Some("zst".as_ref())).map(Into::into));
        } else {
            words.push(word.into());
        }
    }
    eprintln!("cargo {command}");
    Ok(cmd!(shell, "{CARGO} {words...} --json").read()?)
}

/// A page with what lies between a table's two markers replaced.
fn splice(page: &str, table: &Table, rows: &[Value]) -> Result<String> {
    let (begin, end) = (format!("<!-- figures: {} -->\n", table.name), "<!-- end -->");
    let missing = || format!("{} has no place for the table `{}`", table.page, table.name);
    let (before, rest) = page.split_once(&begin).with_context(missing)?;
    let (_, after) = rest.split_once(end).with_context(missing)?;
    Ok(format!("{before}{begin}{}{end}{after}", table.render(rows)?))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::table::{Column, Summary};
    use super::*;

    const TABLE: Table = Table {
        name: "t",
        page: BENCHMARKS,
        commands: &["bench"],
        rows: Column::text("Cell", "subject=ours", "cell"),
        columns: &[
            Column::number("Two", "subject=ours & threads=2", "ratio", 2),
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
            page.replace("old", &format!("```sh\ncargo bench\n```\n\n{table}"))
        );
    }

    #[test]
    fn a_line_sums_up_the_rows_that_share_its_labels() {
        const SUMMED: Table = Table {
            rows: Column::text("Run", "", "policy & nodes"),
            columns: &[
                Column::avoided("Mean", "", Summary::Mean),
                Column::avoided("Worst", "", Summary::Least),
            ],
            ..TABLE
        };
        let rows = [(1, 0.25), (2, 0.5), (1, -0.05)]
            .map(|(nodes, avoided)| json!({"policy": "arc", "nodes": nodes, "avoided": avoided}));
        let table = SUMMED.render(&rows).unwrap();
        assert!(table.ends_with("| arc, 1 | 10.0 | -5.0 |\n| arc, 2 | 50.0 | 50.0 |\n"), "{table}");
    }

    #[test]
    fn a_column_that_nothing_fills_is_an_error() {
        let rows = [json!({"cell": "hot", "subject": "ours", "threads": 2, "ratio": 2.0})];
        assert!(TABLE.render(&rows).unwrap_err().to_string().contains("Best"));
    }

    #[test]
    fn every_table_has_been_generated_by_its_commands() {
        let shell = Workspace::load(Scope::All).unwrap().shell;
        for table @ Table { name, page, .. } in tables() {
            let start = format!("<!-- figures: {name} -->\n{}\n|", table.preamble());
            let page = shell.read_file(page).unwrap().replace('\r', "");
            assert!(page.contains(&start), "run `cargo xtask figures {name}`");
        }
    }
}
