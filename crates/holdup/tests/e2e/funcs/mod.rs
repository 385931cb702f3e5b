//! `holdup funcs`, and function tables from files.

mod diff;
mod exits;
mod files;
mod guest;
mod unwinding;
mod user;

use std::process::Command;

use holdup_lab::workload;
use serde_json::{Value, json};

use crate::run::{Run, holdup};

/// A function's row in a report, or in one of its parts.
#[track_caller]
fn row<'a>(report: &'a Value, name: &str) -> &'a Value {
    let mut rows = report["functions"].as_array().unwrap().iter();
    rows.find(|row| row["name"] == name).unwrap_or_else(|| panic!("no {name} in {report}"))
}

#[track_caller]
fn figure(report: &Value, name: &str, key: &str) -> u64 {
    let row = row(report, name);
    row[key].as_u64().unwrap_or_else(|| panic!("no {key} in {row}"))
}

#[track_caller]
fn hits<const N: usize>(report: &Value, names: [&str; N]) -> [u64; N] {
    names.map(|name| figure(report, name, "hits"))
}

/// The number of cut calls by function.
fn cuts(report: &Value) -> Value {
    let cuts = report["cut"].as_array().unwrap().iter();
    cuts.map(|cut| (cut["name"].as_str().unwrap(), cut["calls"].clone())).collect()
}

/// Each line's depth, name and hits.
fn tree(report: &Value) -> Value {
    let lines = report["tree"].as_array().unwrap().iter();
    lines.map(|line| json!([line["depth"], line["name"], line["hits"]])).collect()
}

fn has_note(report: &Value, phrase: &str) -> bool {
    report["notes"].as_array().unwrap().iter().any(|note| note.as_str().unwrap().contains(phrase))
}

/// A folder that holds a test's files.
struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.0.path().display())
    }

    fn write(&self, name: &str, text: &str) -> String {
        std::fs::write(self.path(name), text).unwrap();
        self.path(name)
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }
}

/// A copy of a workload that no other test is running.
struct Program {
    folder: Folder,
    path: String,
}

impl Program {
    fn new(name: &str) -> Self {
        let folder = Folder::new();
        let path = folder.path(name);
        // By another process, so that no child of ours inherits the file while it is open for writing.
        assert!(Command::new("cp").args([&workload(name), &path]).status().unwrap().success());
        Self { folder, path }
    }

    fn run(&self, globs: &[&str], flags: &[&str], words: &[&str]) -> Run {
        let patterns: Vec<_> = globs.iter().map(|glob| format!("{}:{glob}", self.path)).collect();
        let patterns: Vec<_> = patterns.iter().map(String::as_str).collect();
        holdup(&[&["funcs", "--json"], &patterns[..], flags, &["--", &self.path], words].concat())
    }
}
