//! What becomes of a launched command, and whose status holdup exits with.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStderr, Command, Stdio};

use holdup_lab::{installed, workload};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tempfile::TempDir;

use crate::run::{HOLDUP, Run, live_on_host};

/// Each live command that traces only what it launches. They run in a `folder`.
const COMMANDS: [&str; 5] =
    ["why", "offwake", "trace -s", "record -o r.holdup", "funcs ./calls:work"];
const TINY_BUDGET: &str = "--max-overhead 0.0001";
const RUNS_ON: &str = "runs on untraced";

/// It keeps busy until it reads the status to exit with, and owns up to a SIGTERM.
const SCRIPT: &str = "trap 'kill $!; echo terminated >&2; exit 99' TERM
    ./calls loop & echo started >&2; read status; kill $!; echo finished >&2; exit $status";

/// Holds a copy of a workload, so that probes in it reach no other test.
fn folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    assert!(
        Command::new("cp").arg(workload("calls")).arg(folder.path()).status().unwrap().success()
    );
    folder
}

/// `wrapper` is the start of a shell command that ends by running holdup in its place.
fn holdup_in(folder: &TempDir, wrapper: &str, flags: &str, script: &str) -> Command {
    let mut command = Command::new("bash");
    command.args(["-c", &format!("{wrapper} \"$@\""), "-", HOLDUP]).args(flags.split(' '));
    command.args(["--", "sh", "-c", script]).current_dir(folder);
    command
}

/// A holdup that has launched `SCRIPT`. Both are killed if the test ends first.
struct Launched {
    holdup: Child,
    stderr: BufReader<ChildStderr>,
    said: String,
    _folder: TempDir,
}

impl Launched {
    fn start(flags: &str) -> Self {
        Self::with("exec", flags, Stdio::null())
    }

    fn with(wrapper: &str, flags: &str, stdout: Stdio) -> Self {
        let folder = folder();
        let mut command = holdup_in(&folder, wrapper, flags, SCRIPT);
        command.process_group(0).stdin(Stdio::piped()).stdout(stdout).stderr(Stdio::piped());
        let mut holdup = command.spawn().unwrap();
        let stderr = BufReader::new(holdup.stderr.take().unwrap());
        let mut launched = Self { holdup, stderr, said: format!("{flags}\n"), _folder: folder };
        launched.hear("started\n");
        launched
    }

    #[track_caller]
    fn hear(&mut self, phrase: &str) {
        while !self.said.contains(phrase) {
            assert!(
                self.stderr.read_line(&mut self.said).unwrap() > 0,
                "no {phrase} in:\n{}",
                self.said
            );
        }
    }

    fn has_hooks(&self) -> bool {
        let open = fs::read_dir(format!("/proc/{}/fd", self.holdup.id())).unwrap();
        let mut files = open.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
        files.any(|file| file.to_string_lossy().starts_with("anon_inode:bpf"))
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.holdup), signal).unwrap();
    }

    /// Lets the command exit with a status, and returns holdup's.
    #[track_caller]
    fn let_exit(&mut self, status: i32) -> Option<i32> {
        assert_eq!(self.holdup.try_wait().unwrap(), None, "holdup did not wait:\n{}", self.said);
        writeln!(self.holdup.stdin.as_mut().unwrap(), "{status}").unwrap();
        self.hear("finished\n");
        self.holdup.wait().unwrap().code()
    }

    /// Asserts that holdup gives the reason, detaches and waits. Returns as `let_exit` does.
    #[track_caller]
    fn runs_on(mut self, reason: &str, status: i32) -> Option<i32> {
        self.hear(RUNS_ON);
        assert!(self.said.split_once('\n').unwrap().1.contains(reason), "{}", self.said);
        assert!(!self.has_hooks(), "{}", self.said);
        self.let_exit(status)
    }

    #[track_caller]
    fn assert_terminated(mut self) {
        self.hear("terminated\n");
        assert_eq!(self.holdup.wait().unwrap().code(), Some(0), "{}", self.said);
    }
}

impl Drop for Launched {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.holdup), Signal::KILL);
        let _ = self.holdup.wait();
    }
}

fn full_disk() -> Stdio {
    File::options().write(true).open("/dev/full").unwrap().into()
}

#[test]
fn past_a_limit_the_command_runs_on_and_its_status_counts() {
    if !live_on_host() {
        return;
    }
    for (command, status) in COMMANDS.into_iter().zip([7, 0, 7, 0, 7]) {
        let launched = Launched::start(&format!("{command} {TINY_BUDGET}"));
        assert_eq!(launched.runs_on("--max-overhead", status), Some(status), "{command}");
    }
    assert_eq!(Launched::start("trace --json --max-events 1").runs_on("--max-events", 0), Some(0));
}

#[test]
fn after_an_output_has_failed_the_command_runs_on_and_only_its_failure_hides_the_error() {
    if !live_on_host() {
        return;
    }
    let why = format!("why {TINY_BUDGET}");
    for (status, expected) in [(0, 1), (7, 7)] {
        for flags in ["trace --json", "funcs ./calls:work -i 50ms", &why] {
            let launched = Launched::with("exec", flags, full_disk());
            assert_eq!(launched.runs_on("No space left", status), Some(expected), "{flags}");
        }
        let cramped = Launched::with("ulimit -f 1; exec", "record -o r.holdup", Stdio::null());
        assert_eq!(cramped.runs_on("File too large", status), Some(expected));
    }
}

#[test]
fn after_a_closed_pipe_holdup_waits_quietly() {
    if !live_on_host() {
        return;
    }
    for (flags, status) in [("trace --json", 7), ("funcs ./calls:work -i 50ms", 0)] {
        let mut launched = Launched::with("exec", flags, Stdio::piped());
        assert!(launched.has_hooks());
        drop(launched.holdup.stdout.take());
        while launched.has_hooks() {
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        assert_eq!(launched.let_exit(status), Some(status));
        assert_eq!(launched.said, format!("{flags}\nstarted\nfinished\n"));
    }
}

#[test]
fn time_a_trigger_and_a_signal_end_the_command() {
    if !live_on_host() {
        return;
    }
    let signals = [Signal::INT, Signal::TERM, Signal::HUP].into_iter().cycle();
    for (command, signal) in COMMANDS.into_iter().zip(signals) {
        Launched::start(&format!("{command} --for 1s")).assert_terminated();
        let launched = Launched::with("exec env --default-signal=HUP", command, Stdio::null());
        launched.signal(signal);
        launched.assert_terminated();
    }
    Launched::start("record -o r.holdup --last 2s --trigger 1s").assert_terminated();
}

#[test]
fn time_and_a_signal_still_end_a_command_that_runs_on() {
    if !live_on_host() {
        return;
    }
    let mut timed = Launched::start("trace --json --max-events 1 --for 5s");
    timed.hear(RUNS_ON);
    timed.assert_terminated();
    let mut signalled = Launched::start("trace --json --max-events 1");
    signalled.hear(RUNS_ON);
    signalled.signal(Signal::INT);
    signalled.assert_terminated();
}

#[test]
fn under_nohup_a_hangup_ends_neither_the_trace_nor_the_command() {
    if !live_on_host() {
        return;
    }
    for command in COMMANDS {
        let mut launched = Launched::with("exec nohup", command, Stdio::null());
        kill_process_group(Pid::from_child(&launched.holdup), Signal::HUP).unwrap();
        // Had holdup taken it for a request to stop, it would not count the command's status.
        assert_eq!(launched.let_exit(7), Some(7), "{command}");
    }
}

#[test]
fn the_status_survives_an_ignored_sigchld() {
    if live_on_host() {
        let folder = folder();
        let mut command = holdup_in(&folder, "exec env --ignore-signal=CHLD", "offwake", "exit 7");
        assert_eq!(Run::of(&mut command).status, Some(7));
    }
}

#[test]
fn a_command_that_dies_before_it_starts_is_an_error() {
    if !(live_on_host() && installed("strace")) {
        return;
    }
    let folder = folder();
    // Only the child makes these calls: the first while it is held back, the second once it is let go.
    for call in ["setuid", "execve"] {
        let strace = format!(
            "SUDO_UID=65534 SUDO_GID=65534 exec strace -f -o /dev/null -e {call} -e inject={call}:signal=KILL"
        );
        for command in COMMANDS {
            let run = Run::of(&mut holdup_in(&folder, &strace, command, "true"));
            run.refused(1, "sh was killed before it started");
        }
    }
}

/// irqsoff watches the whole system.
mod guest {
    use super::*;

    #[test]
    fn irqsoff_gives_its_command_the_same_fate() {
        if !holdup_lab::guest::stock() {
            return;
        }
        let interrupted = Launched::start("irqsoff");
        interrupted.signal(Signal::INT);
        interrupted.assert_terminated();
        for (status, expected) in [(0, 1), (7, 7)] {
            let mut launched = Launched::with("exec nohup", "irqsoff", full_disk());
            kill_process_group(Pid::from_child(&launched.holdup), Signal::HUP).unwrap();
            assert_eq!(launched.let_exit(status), Some(expected));
            launched.hear("No space left");
        }
    }
}
