//! `holdup why` on planted stalls and on real programs.

mod guest;
mod long;
mod main_thread;
mod objects;
mod planted;
mod real;

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command};

use holdup_lab::{Kernel, kernel, truth, workload};
use serde_json::{Value, json};

use crate::run::{HOLDUP, Run, spawn};

/// A planted cause comes first only if the other tests' workloads keep off its CPU.
/// The lock is a file's, since the suite runs each test in a process of its own.
pub fn alone() -> File {
    let turn = File::create(concat!(env!("CARGO_TARGET_TMPDIR"), "/alone.lock")).unwrap();
    turn.lock().unwrap();
    turn
}

/// `why` or `record`, with as many samples as this machine can afford.
pub fn tracer(command: &str, flags: &[&str]) -> Command {
    let mut tracer = Command::new(HOLDUP);
    tracer.arg(command).args(flags);
    if kernel() != Kernel::Host {
        tracer.args(["-F", "97"]);
    }
    tracer
}

/// The words that run `stalls` ahead of whatever else the machine is doing.
pub fn stalls(arguments: &[&str]) -> Vec<String> {
    [&["chrt", "--rr", "1", &workload("stalls")], arguments]
        .concat()
        .into_iter()
        .map(String::from)
        .collect()
}

pub fn why(flags: &[&str], arguments: &[&str]) -> Run {
    let _alone = alone();
    Run::of(tracer("why", flags).arg("--").args(stalls(arguments))).ok()
}

/// A process of ours that ends with the test.
pub struct Server(pub Child);

impl Server {
    /// Returns once it has printed a line, and that line.
    pub fn start(words: &[String]) -> (Self, String) {
        let (mut server, mut line) =
            (Self(spawn(Command::new(&words[0]).args(&words[1..]))), String::new());
        BufReader::new(server.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        (server, line.trim().to_owned())
    }

    pub fn pid(&self) -> String {
        self.0.id().to_string()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn list<'a>(value: &'a Value, key: &str) -> &'a [Value] {
    value[key].as_array().unwrap_or_else(|| panic!("no {key} in {value}"))
}

pub fn number(value: &Value, key: &str) -> u64 {
    value[key].as_u64().unwrap_or_else(|| panic!("no {key} in {value}"))
}

pub fn sum<'a>(values: impl IntoIterator<Item = &'a Value>, key: &str) -> u64 {
    values.into_iter().map(|value| number(value, key)).sum()
}

/// The report's causes, once its totals are seen to add up.
#[track_caller]
pub fn causes(report: &Value) -> &[Value] {
    let threads = list(report, "threads");
    for thread in threads {
        let parts = ["running_ns", "runnable_ns", "blocked_ns"].map(|key| number(thread, key));
        assert_eq!(parts.iter().sum::<u64>(), number(thread, "wall_ns"));
    }
    let subjects =
        threads.iter().filter(|thread| list(report, "subjects").contains(&thread["tid"]));
    assert_eq!(sum(list(report, "causes"), "ns"), sum(subjects, "wall_ns"));
    list(report, "causes")
}

pub fn summaries(causes: &[Value]) -> String {
    causes
        .iter()
        .map(|cause| format!("{} {} {}\n", cause["ns"], cause["via"], cause["summary"]))
        .collect()
}

/// The first cause, which must be of this kind and hold 85% of the planted time.
#[track_caller]
pub fn first_cause(run: &Run, kind: &str, via: &[&str]) -> Value {
    let (report, planted) = (run.json(), truth(&run.stderr, "planted"));
    let causes = causes(&report);
    // Until chrt has raised its priority, the command shares a guest's one CPU with holdup.
    let mut ranked = causes.iter().filter(|cause| cause["via"][0] != "chrt");
    // The subject's own code can rightly come first, since a pause of the machine counts as its CPU time.
    let is_own = |cause: &&Value| cause["kind"] == "running" && cause["via"] == json!(["stalls"]);
    let (own, all) = (sum(ranked.clone().take_while(is_own), "ns"), summaries(causes));
    assert!(own <= truth(&run.stderr, "own_cpu"), "{}\n{all}", run.stderr);
    let first = ranked.find(|cause| !is_own(cause)).unwrap();
    assert_eq!((&first["kind"], &first["via"]), (&kind.into(), &via.into()), "{all}");
    assert!(number(first, "ns") * 100 >= planted * 85, "planted {planted}:\n{all}");
    assert_eq!(report["lost"], 0);
    first.clone()
}
