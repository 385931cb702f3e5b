//! The naming stage and the epochs, which every live command shares.

mod epochs;
mod late;
mod open_files;

use std::fs;

use crate::run::{Run, holdup};

/// Each command that takes user stacks.
const COMMANDS: [&str; 4] = ["why", "record", "offwake", "trace"];

/// Traces a job. Returns the run, and an output that has all its stacks.
fn stacks_of(command: &str, job: &[&str]) -> (Run, String) {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).to_str().unwrap().to_owned();
    let (recording, output) = (path("run.holdup"), path("stacks.folded"));
    let flags = match command {
        "record" => vec!["-o", &recording],
        "trace" => vec!["-s", "-o", &output],
        _ => vec!["-o", &output],
    };
    let run = holdup(&[&[command], &flags[..], &["--"], job].concat());
    assert_eq!(run.status, Some(0), "{command}: {}", run.stderr);
    if command == "record" {
        holdup(&["report", &recording, "--view", "stacks", "-o", &output]).ok();
    }
    (run, fs::read_to_string(output).unwrap())
}
