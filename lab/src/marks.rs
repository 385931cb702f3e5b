//! What a test tells `cargo xtask test` about itself, by the conditions that it asks for.
//!
//! The suite runs each test in a process of its own and names a file, which gets a line for each mark.

use std::io::Write;
use std::{env, fs};

/// The environment variable that names the file.
pub const FILE_VARIABLE: &str = "HOLDUP_TEST_MARKS";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    /// It traces or asks which kernel this is, so another kernel may give another result.
    DependsOnKernel,
    /// It has said that no kernel can change its result.
    HostOnly,
    /// It asked for a guest and is in one.
    InGuest,
    /// A condition was not met, so it returns early.
    Skipped,
}

impl Mark {
    pub(crate) fn leave(self) {
        let Some(path) = env::var_os(FILE_VARIABLE) else { return };
        let file = fs::File::options().append(true).open(path);
        let line = format!("{self:?}\n");
        file.and_then(|mut file| file.write_all(line.as_bytes())).expect("the file for marks");
    }

    /// Whether the text of such a file has this mark.
    pub fn is_in(self, marks: &str) -> bool {
        marks.lines().any(|line| line == format!("{self:?}"))
    }
}

/// Passes the answer on, and leaves a mark if it makes the test return early.
pub fn condition(is_met: bool) -> bool {
    if !is_met {
        Mark::Skipped.leave();
    }
    is_met
}
