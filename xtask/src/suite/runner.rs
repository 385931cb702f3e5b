//! Running tests on this kernel, each in a process of its own, and finding out whether it did anything.

use std::fs;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use holdup_lab::Kernel;
use holdup_lab::marks::{FILE_VARIABLE, Mark};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::list::Test;
use super::reruns;

const TIMEOUT: Duration = Duration::from_secs(5 * 60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Passed,
    Failed,
    /// It is ignored, or it returned early.
    NotRun,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TestResult {
    pub test: Test,
    pub outcome: Outcome,
    /// Whether it failed at first and was run again.
    pub was_rerun: bool,
    pub depends_on_kernel: bool,
    pub took: Duration,
}

/// Prints a line for each test as it ends, and writes its result to `log` as a line of JSON.
pub fn run<'a>(
    tests: impl Iterator<Item = &'a Test> + Send,
    workers: usize,
    log: impl Write + Send,
) -> Result<()> {
    let (queue, log) = (Mutex::new(tests), Mutex::new(log));
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
    let work = || -> Result<()> {
        while let Some(test) = next() {
            let line = serde_json::to_string(&run_with_reruns(test)?)? + "\n";
            log.lock().unwrap_or_else(PoisonError::into_inner).write_all(line.as_bytes())?;
        }
        Ok(())
    };
    thread::scope(|scope| {
        let workers: Vec<_> = (0..workers).map(|_| scope.spawn(work)).collect();
        workers
            .into_iter()
            .try_for_each(|worker| worker.join().expect("a worker that does not panic"))
    })
}

fn run_with_reruns(test: &Test) -> Result<TestResult> {
    let mut result = run_once(test)?;
    if result.outcome == Outcome::Failed && reruns::is_allowed(test) {
        result.was_rerun = true;
        for _ in 0..reruns::PASSES_NEEDED {
            if run_once(test)?.outcome != Outcome::Passed {
                return Ok(result);
            }
        }
        result.outcome = Outcome::Passed;
    }
    Ok(result)
}

fn run_once(test: &Test) -> Result<TestResult> {
    // The output goes to a file, since a process that the test left behind would keep a pipe open.
    let (output, marks) = (NamedTempFile::new()?, NamedTempFile::new()?);
    let mut command = Command::new(&test.program);
    command
        .args(["--exact", &test.name, "--test-threads=1", "--nocapture"])
        .current_dir(&test.folder);
    command.env(FILE_VARIABLE, marks.path()).process_group(0).stdin(Stdio::null());
    command.stdout(output.as_file().try_clone()?).stderr(output.as_file().try_clone()?);
    // Small machines get one ring by default. The stock guest tests that, and the others the merging.
    if holdup_lab::kernel() != Kernel::Stock {
        command.env("HOLDUP_CPUS_PER_RING", "1");
    }
    let started = Instant::now();
    let mut child = command.spawn().with_context(|| format!("cannot run {test}"))?;
    let is_in_time = ends_in_time(&child)?;
    let ran_a_program = has_waited_for_a_program(&child)?;
    // The test is not reaped yet, so the group's id is still its own.
    let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
    let has_passed = child.wait()?.success();

    let output = String::from_utf8_lossy(&fs::read(output.path())?).into_owned();
    let marks = fs::read_to_string(marks.path())?;
    let outcome = match has_passed {
        true if did_anything(test, &output, &marks, ran_a_program) => Outcome::Passed,
        true => Outcome::NotRun,
        false => Outcome::Failed,
    };
    let took = started.elapsed();
    let seconds = took.as_secs_f64();
    match outcome {
        Outcome::Failed if !is_in_time => println!("TIMED OUT {seconds:>5.1} s  {test}\n{output}"),
        Outcome::Failed => println!("FAILED  {seconds:>5.1} s  {test}\n{output}"),
        Outcome::Passed if test.is_end_to_end() => println!("ok      {seconds:>5.1} s  {test}"),
        _ => output
            .lines()
            .filter(|line| line.contains(": needs "))
            .for_each(|line| println!("{line}")),
    }
    let depends_on_kernel = test.is_end_to_end()
        && Mark::DependsOnKernel.is_in(&marks)
        && !Mark::HostOnly.is_in(&marks);
    Ok(TestResult { test: test.clone(), outcome, was_rerun: false, depends_on_kernel, took })
}

/// An end-to-end test that started no program has returned early, whatever made it do so. Only a
/// test of the guest itself needs none.
fn did_anything(test: &Test, output: &str, marks: &str, ran_a_program: bool) -> bool {
    output.contains("test result: ok. 1 passed;")
        && !Mark::Skipped.is_in(marks)
        && (ran_a_program || !test.is_end_to_end() || Mark::InGuest.is_in(marks))
}

/// Leaves the process unreaped.
fn ends_in_time(child: &Child) -> Result<bool> {
    let pidfd = pidfd_open(Pid::from_child(child), PidfdFlags::empty())?;
    let timeout = TIMEOUT.try_into()?;
    Ok(retry_on_intr(|| poll(&mut [PollFd::new(&pidfd, PollFlags::IN)], Some(&timeout)))? > 0)
}

/// The page faults of the children that a process has waited for are in its `cminflt`.
fn has_waited_for_a_program(child: &Child) -> Result<bool> {
    let stat = fs::read_to_string(format!("/proc/{}/stat", child.id()))?;
    let faults = stat.rsplit_once(')').and_then(|(_, fields)| fields.split_whitespace().nth(8));
    Ok(faults.context("/proc/PID/stat has no cminflt")? != "0")
}

#[cfg(test)]
mod tests {
    use super::*;

    const PASS: &str = "echo 'test result: ok. 1 passed;'";

    /// The result of an end-to-end test whose program is this script.
    fn result_of(name: &str, script: &str) -> TestResult {
        let folder = tempfile::tempdir().unwrap();
        // Another process writes it, so that no child of ours inherits it while it is open for writing.
        let write = r#"printf '#!/bin/sh\n%s\n' "$0" >test && chmod +x test"#;
        assert!(
            Command::new("sh")
                .args(["-c", write, script])
                .current_dir(&folder)
                .status()
                .unwrap()
                .success()
        );
        let (program, folder) = (folder.path().join("test"), folder.path().into());
        run_with_reruns(&Test { target: "e2e".into(), name: name.into(), program, folder }).unwrap()
    }

    #[test]
    fn a_test_that_returns_early_or_is_ignored_has_not_run() {
        let outcome = |script: &str| result_of("t", script).outcome;
        assert_eq!(outcome(&format!("/bin/true; {PASS}")), Outcome::Passed);
        assert_eq!(outcome(PASS), Outcome::NotRun);
        assert_eq!(
            outcome(&format!("/bin/true; echo Skipped >>${FILE_VARIABLE}; {PASS}")),
            Outcome::NotRun
        );
        assert_eq!(
            outcome("/bin/true; echo 'test result: ok. 0 passed; 1 ignored'"),
            Outcome::NotRun
        );
    }

    #[test]
    fn only_a_listed_test_is_rerun_and_it_must_then_pass_twice() {
        let result = |name, failing: &str| {
            let script =
                format!("echo >>runs; case $(wc -l <runs) in {failing}) exit 1;; esac; {PASS}");
            let result = result_of(name, &script);
            (result.outcome, result.was_rerun)
        };
        let listed = reruns::TIME_REAL_SLEEPS[0];
        assert_eq!(result("offwake::memos::t", "1"), (Outcome::Failed, false));
        assert_eq!(result(listed, "1"), (Outcome::Passed, true));
        assert_eq!(result(listed, "1|3"), (Outcome::Failed, true));
    }
}
