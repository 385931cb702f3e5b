//! `holdup funcs`, and function tables from files.

mod diff;
mod files;
mod guest;
mod user;

use serde_json::Value;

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
