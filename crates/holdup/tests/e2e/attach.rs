//! Tracing a workload that is already running.

use std::fs;
use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};

use holdup_lab::{live, need, workload};
use rustix::process::{Pid, Signal, kill_process};

use crate::run::{HOLDUP, Run, spawn};

/// A workload that has reached `await_start`. It is killed if the test ends first.
pub struct Waiting(Child);

impl Waiting {
    pub fn start(name: &str, args: &[&str]) -> Self {
        Self::of(Command::new(workload(name)).args(args))
    }

    pub fn of(command: &mut Command) -> Self {
        let piped = command
            .env("AWAIT", "1")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut waiting = Self(piped.spawn().unwrap());
        waiting.next_line();
        waiting
    }

    pub fn pid(&self) -> String {
        self.0.id().to_string()
    }

    /// Waits for an empty line from the workload.
    pub fn next_line(&mut self) {
        self.0.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    }

    pub fn go(&mut self) {
        self.0.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    }

    /// Lets it run to its end, and returns its standard error.
    pub fn finish(mut self) -> String {
        self.go();
        let report = std::io::read_to_string(self.0.stderr.take().unwrap()).unwrap();
        assert!(self.0.wait().unwrap().success(), "{report}");
        report
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A cgroup of the test's own, with another below it.
pub struct Cgroup {
    pub path: String,
}

impl Cgroup {
    pub fn new(name: &str) -> Option<Self> {
        let root = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"]
            .into_iter()
            .find(|root| fs::exists(format!("{root}/cgroup.controllers")).unwrap());
        (live() && need(root.is_some(), "cgroup v2")).then(|| {
            let path = format!("{}/holdup-{name}-{}", root.unwrap(), std::process::id());
            fs::create_dir_all(format!("{path}/below")).unwrap();
            Self { path }
        })
    }

    pub fn add_below(&self, workload: &Waiting) {
        fs::write(format!("{}/below/cgroup.procs", self.path), workload.pid()).unwrap();
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(format!("{}/below", self.path));
        let _ = fs::remove_dir(&self.path);
    }
}

/// A holdup whose hooks are in place.
pub struct Attached(Child);

impl Attached {
    pub fn start(args: &[&str]) -> Self {
        Self::of(Command::new(HOLDUP).args(args))
    }

    pub fn of(command: &mut Command) -> Self {
        let mut child = spawn(command);
        let (mut said, mut byte) = (Vec::new(), [0]);
        while !said.ends_with(b"holdup: tracing\n") {
            let read = child.stderr.as_mut().unwrap().read_exact(&mut byte);
            assert!(read.is_ok(), "holdup gave up: {}", String::from_utf8_lossy(&said));
            said.extend(byte);
        }
        Self(child)
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    /// Waits for it to end by itself.
    pub fn finish(self) -> Run {
        Run::finish(self.0)
    }

    pub fn interrupt(self) -> Run {
        self.signal(Signal::INT);
        self.finish()
    }
}
