//! Running holdup and reading what it printed.

use std::process::{Child, Command, Stdio};

use serde_json::Value;

pub const HOLDUP: &str = env!("CARGO_BIN_EXE_holdup");

pub const IS_ARM64: bool = cfg!(target_arch = "aarch64");

pub struct Run {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn holdup(args: &[&str]) -> Run {
    Run::of(Command::new(HOLDUP).args(args))
}

/// For live tests that do not depend on the kernel, and would only be slow in a guest.
pub fn live_on_host() -> bool {
    holdup_lab::on_host() && holdup_lab::live()
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        Self::finish(spawn(command))
    }

    pub fn finish(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).expect("output that is text");
        Self {
            status: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error}\n{}\n{}", self.stdout, self.stderr))
    }

    /// Asserts the exit status, and one line on standard error that says `phrase`.
    #[track_caller]
    pub fn refused(&self, status: i32, phrase: &str) {
        assert_eq!(self.status, Some(status), "{}", self.stderr);
        assert_eq!((self.stderr.lines().count(), self.stdout.as_str()), (1, ""), "{}", self.stderr);
        assert!(self.stderr.contains(phrase), "{}", self.stderr);
    }
}

pub fn spawn(command: &mut Command) -> Child {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// A JSON stack's function names, outermost first.
pub fn functions(stack: &Value) -> Vec<&str> {
    stack.as_array().unwrap().iter().map(|frame| frame["function"].as_str().unwrap()).collect()
}

/// Whether the stack has these functions, in this order.
pub fn passes_through(stack: &Value, names: &[&str]) -> bool {
    let mut frames = functions(stack).into_iter();
    names.iter().all(|name| frames.any(|frame| frame == *name))
}

#[track_caller]
pub fn assert_near(value: u64, truth: u64, percent: u64) {
    assert!(
        value.abs_diff(truth) * 100 <= truth * percent,
        "{value} is not within {percent}% of {truth}"
    );
}
