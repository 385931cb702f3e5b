//! `watch` on a service with planted stalls, and its tables as DuckDB reads them.

mod fleet;
mod periods;
mod requests;
mod trouble;
mod unit;

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use holdup_lab::{need, workload};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::run::{HOLDUP, Run, live_on_host};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
/// Only a test that has failed waits for this long.
const PATIENCE: Duration = Duration::from_secs(150);

fn python() -> String {
    format!("{ROOT}/target/python/bin/python")
}

fn has_duckdb() -> bool {
    holdup_lab::on_host() && need(Path::new(&python()).exists(), "cargo xtask setup")
}

fn live_with_duckdb() -> bool {
    live_on_host() && has_duckdb()
}

/// Runs `queries.py`.
fn script(args: &[&str]) -> Value {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/watch/queries.py");
    Run::of(Command::new(python()).arg(script).args(args)).ok().json()
}

/// The rows of each query, with the manual's views over the tables in that folder.
fn ask<const N: usize>(folder: &Path, queries: [&str; N]) -> [Vec<Value>; N] {
    let args = [&["ask", folder.to_str().unwrap()], &queries[..]].concat();
    serde_json::from_value::<Vec<_>>(script(&args)).unwrap().try_into().unwrap()
}

#[track_caller]
fn until(mut is_so: impl FnMut() -> bool, complaint: impl Fn() -> String) {
    let started = Instant::now();
    while !is_so() {
        assert!(started.elapsed() < PATIENCE, "{}", complaint());
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// The files below the folder that have this ending, oldest first.
fn files(folder: &Path, ending: &str) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for path in fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()) {
        found.extend(files(&path, ending));
        found.extend(path.extension().is_some_and(|own| own == ending).then_some(path));
    }
    found.sort();
    found
}

/// A child that is killed if the test ends first, with its standard error in a file.
struct Process {
    child: Child,
    stderr: NamedTempFile,
}

impl Process {
    fn start(command: &mut Command) -> Self {
        let stderr = NamedTempFile::new().unwrap();
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        Self { child: command.stderr(File::create(&stderr).unwrap()).spawn().unwrap(), stderr }
    }

    fn pid(&self) -> String {
        self.child.id().to_string()
    }

    fn said(&self) -> String {
        fs::read_to_string(&self.stderr).unwrap()
    }

    #[track_caller]
    fn wait_for(&mut self, phrase: &str) {
        let (child, stderr) = (&mut self.child, &self.stderr);
        let said = || fs::read_to_string(stderr).unwrap();
        let complaint = || format!("it never said \"{phrase}\":\n{}", said());
        until(|| said().contains(phrase) || child.try_wait().unwrap().is_some(), complaint);
        assert!(said().contains(phrase), "{}", complaint());
    }

    /// Ends it as systemd would, and returns its log.
    #[track_caller]
    fn stop(&mut self) -> String {
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
        assert!(self.child.wait().unwrap().success(), "{}", self.said());
        self.said()
    }

    /// For `service`: gives it an order, and waits until that is carried out.
    fn order(&mut self, order: &str) {
        self.child.stdin.as_mut().unwrap().write_all(format!("{order}\n").as_bytes()).unwrap();
        self.wait_until_idle();
    }

    /// The pause lets it reach its wait for new work, so that two orders are not one stall.
    fn wait_until_idle(&mut self) {
        self.child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        std::thread::sleep(Duration::from_millis(60));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// It comes before the machine's other work, which would otherwise stall it too.
fn service() -> Process {
    let mut service =
        Process::start(Command::new("nice").args(["-n", "-15", &workload("service")]));
    service.wait_until_idle();
    service
}

/// `command` ends with the path of holdup. Returns once the hooks are in place.
fn watch_with(command: &mut Command, folder: &Path, flags: &str) -> Process {
    let mut watch =
        Process::start(command.arg("watch").arg("--dir").arg(folder).args(flags.split(' ')));
    watch.wait_for("holdup: tracing\n");
    watch
}

/// Other tests' work runs through the hooks too, so it has no limit to its overhead.
fn watch(service: &Process, folder: &Path, flags: &str) -> Process {
    let flags = format!("-p {} --max-overhead 100 {flags}", service.pid());
    watch_with(&mut Command::new(HOLDUP), folder, &flags)
}

/// Waits until a period that has not begun yet has its table.
fn wait_for_a_whole_period(folder: &Path) {
    let before = files(folder, "parquet").len();
    until(|| files(folder, "parquet").len() >= before + 2, || "no more tables came".into());
}

/// How many periods do not begin where the one before ends. Their times are whole microseconds.
const GAPS: &str = "SELECT count(*) AS periods, count(*) FILTER (abs(next - epoch_us(time) - period_ns / 1000) > 1) AS gaps
    FROM (SELECT *, lead(epoch_us(time)) OVER (ORDER BY time) AS next FROM periods)";
