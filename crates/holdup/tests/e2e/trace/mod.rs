//! `holdup trace`, against planted truth and against strace and perf.

mod guest;
mod lines;
mod loss;
mod peers;
mod summary;

use holdup_lab::workload;
use serde_json::Value;

use crate::run::{Run, holdup};

/// Traces the `syscalls` workload.
fn trace(flags: &[&str], args: &[&str]) -> Run {
    holdup(&[&["trace"], flags, &[&workload("syscalls")], args].concat()).ok()
}

fn objects(text: &str) -> Vec<Value> {
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}")))
        .collect()
}

/// The text with single spaces, since the results are lined up in a column.
fn squeezed(text: &str) -> String {
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect()
}

#[track_caller]
fn assert_has(text: &str, pieces: &[&str]) {
    let text = squeezed(text);
    pieces.iter().for_each(|piece| assert!(text.contains(piece), "no {piece:?} in\n{text}"));
}
