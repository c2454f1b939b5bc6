//! Running the program as a user does.

use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;

/// Runs the program in `folder`, with arguments that contain no spaces.
pub fn run(folder: &Path, arguments: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_furrballs-bench"));
    command.current_dir(folder).args(arguments.split_whitespace()).output().unwrap()
}

/// The JSON rows of a run that must succeed.
pub fn rows(folder: &Path, arguments: &str) -> Vec<Value> {
    let output = run(folder, &format!("{arguments} --json"));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let lines = String::from_utf8(output.stdout).unwrap();
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}
