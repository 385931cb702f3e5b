//! `report` and `print` on other tools' files.

mod bad;
mod gaps;
mod guest;
mod latencies;
mod limits;
mod pasted;
mod perf;
mod print;
mod samples;
mod several;
mod stacks;
mod switches;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::run::{HOLDUP, Run, holdup};

/// A folder for one test's files.
struct Scratch(TempDir);

impl Scratch {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> String {
        text(&self.0.path().join(name))
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        fs::write(self.path(name), content).unwrap();
        self.path(name)
    }

    /// Runs a script in the folder, where `$HOLDUP` is the program under test.
    fn shell(&self, script: &str) -> Run {
        Run::of(
            Command::new("bash")
                .args(["-ec", script])
                .env("HOLDUP", HOLDUP)
                .current_dir(self.0.path()),
        )
    }
}

fn text(path: &Path) -> String {
    path.to_str().unwrap().to_owned()
}

#[track_caller]
fn view(file: &str, view: &str) -> Value {
    holdup(&["report", file, "--json", "--view", view]).ok().json()
}

#[track_caller]
fn counts(file: &str) -> BTreeMap<String, u64> {
    let report = view(file, "events");
    let count =
        |event: &Value| (event["name"].as_str().unwrap().into(), event["count"].as_u64().unwrap());
    report["events"].as_array().unwrap().iter().map(count).collect()
}

/// Each event's time, thread and name.
#[track_caller]
fn timeline(file: &str) -> Vec<(u64, u64, String)> {
    let event = |line| {
        let event: Value = serde_json::from_str(line).unwrap();
        let number = |key| event[key].as_u64().unwrap_or(0);
        (number("time_ns"), number("tid"), event["name"].as_str().unwrap().into())
    };
    holdup(&["print", file, "--format", "json"]).ok().stdout.lines().map(event).collect()
}

/// `12.000000345:` in nanoseconds.
fn nanos(stamp: &str) -> u64 {
    stamp.replace(['.', ':'], "").parse().unwrap()
}

/// Says where two long outputs part, and not all that they hold.
#[track_caller]
fn assert_same_lines(ours: &[u8], theirs: &[u8]) {
    let lines = |text| {
        <[u8]>::split(text, |&byte| byte == b'\n').map(|line| line.escape_ascii().to_string())
    };
    lines(ours).zip(lines(theirs)).for_each(|(ours, theirs)| assert_eq!(ours, theirs));
    assert_eq!(ours.len(), theirs.len());
}

/// The kernel's `trace` file from its first event on.
fn without_header(mut trace: &[u8]) -> &[u8] {
    while trace.starts_with(b"#") {
        trace = &trace[trace.iter().position(|&byte| byte == b'\n').unwrap() + 1..];
    }
    trace
}

#[track_caller]
fn printed(file: &str, arguments: &str) -> Vec<u8> {
    let output = Command::new(HOLDUP)
        .args(["print", file])
        .args(arguments.split_whitespace())
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", output.stderr.escape_ascii());
    output.stdout
}

/// Two threads that take turns, as the kernel prints them.
const TURNS: &str = "\
\x20           ping-10      [000] d..2.     5.000000: sched_switch: prev_comm=ping prev_pid=10 prev_prio=120 prev_state=S ==> next_comm=pong next_pid=11 next_prio=120
            pong-11      [000] .....     5.000020: tracing_mark_write: hello
            pong-11      [000] d..3.     5.002000: sched_waking: comm=ping pid=10 prio=120 target_cpu=000
            pong-11      [000] d..3.     5.002001: <stack trace>
 => try_to_wake_up
 => pipe_write
          <idle>-0       [001] d.h1.     5.002500: irq_handler_entry: irq=9 name=eth0
            pong-11      [000] d..2.     5.003000: sched_switch: prev_comm=pong prev_pid=11 prev_prio=120 prev_state=S ==> next_comm=ping next_pid=10 next_prio=120
";
