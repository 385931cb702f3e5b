//! Running a tool by itself, or attached to a workload, and measuring what it used.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use wait4::Wait4;

use super::Bench;
use super::table::Sample;

/// The peers do not say when they are ready. It is once they have used next to no CPU for this long.
const SETTLING: Duration = Duration::from_millis(200);
const MOST_SETTLINGS: usize = 150;

/// A command whose words hold no spaces.
pub fn tool(program: impl AsRef<Path>, arguments: &str) -> Command {
    let mut command = Command::new(program.as_ref());
    command.args(arguments.split_whitespace());
    command
}

/// perf mounts tracefs where it is missing, so it gets a mount namespace of its own.
pub fn perf(arguments: &str) -> Command {
    tool("unshare", &format!("--mount perf {arguments}"))
}

pub struct Running<'a> {
    bench: &'a Bench,
    child: Child,
    started: Instant,
    reaped: bool,
}

pub struct Usage {
    pub wall: Duration,
    pub cpu: Duration,
    pub peak_bytes: u64,
    /// Its standard error, and the end of its standard output.
    pub messages: String,
}

impl Usage {
    /// The tool's own CPU time and memory, and the losses that it reported.
    pub fn columns(&self) -> Vec<(&'static str, f64)> {
        let mut columns = vec![
            ("CPU s", self.cpu.as_secs_f64()),
            ("Peak MB", (self.peak_bytes / 1_000_000) as f64),
        ];
        columns.extend(self.number_after("Lost: ").map(|lost| ("Lost", lost)));
        columns.extend(self.number_after("Whole stacks: ").map(|share| ("Whole stacks %", share)));
        columns
    }

    pub fn number_after(&self, label: &str) -> Option<f64> {
        self.messages.rsplit_once(label)?.1.split([' ', '%']).next()?.parse().ok()
    }

    /// The wall time in seconds, with `columns`.
    pub fn sample(&self) -> Sample {
        Sample { value: self.wall.as_secs_f64(), more: self.columns() }
    }
}

impl Bench {
    /// Starts a tool with its output going to the files `stdout` and `stderr`.
    pub fn spawn(&self, mut command: Command) -> Result<Running<'_>> {
        command
            .stdin(Stdio::null())
            .stdout(File::create(self.file("stdout"))?)
            .stderr(File::create(self.file("stderr"))?);
        let started = Instant::now();
        let child = command.spawn().with_context(|| format!("cannot run {command:?}"))?;
        Ok(Running { bench: self, child, started, reaped: false })
    }

    /// Runs a tool to its end.
    pub fn measure(&self, command: Command) -> Result<Usage> {
        self.spawn(command)?.finish(false)
    }

    /// Starts a tool on a running process, and gives it time to attach.
    pub fn attach(&self, command: Command) -> Result<Running<'_>> {
        let mut running = self.spawn(command)?;
        let ticks = || {
            std::thread::sleep(SETTLING);
            cpu_ticks(running.child.id())
        };
        let mut before = ticks()?;
        for round in 0.. {
            let now = ticks()?;
            if now - std::mem::replace(&mut before, now) <= 1 {
                break;
            }
            ensure!(round < MOST_SETTLINGS, "the tool did not settle");
        }
        let ended = running.child.try_wait()?.is_some();
        ensure!(!ended, "the tool gave up: {}", fs::read_to_string(self.file("stderr"))?);
        Ok(running)
    }

    /// The microseconds that one operation of a workload takes, under the tool that `tracer` makes
    /// from its pid. The workload calls `await_start`, and reports `elapsed_ns` and `operations`.
    pub fn per_operation(
        &self,
        workload: &str,
        tracer: Option<&dyn Fn(u32) -> Command>,
    ) -> Result<Sample> {
        let (name, arguments) = workload.split_once(' ').unwrap_or((workload, ""));
        self.per_operation_of(tool(holdup_lab::workload(name), arguments), tracer)
    }

    /// The same, for any program that behaves like such a workload.
    pub fn per_operation_of(
        &self,
        mut command: Command,
        tracer: Option<&dyn Fn(u32) -> Command>,
    ) -> Result<Sample> {
        let mut child = command
            .env("AWAIT", "1")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        child.stdout.as_mut().context("a pipe")?.read_exact(&mut [0])?;
        let running = tracer.map(|tracer| self.attach(tracer(child.id()))).transpose()?;
        child.stdin.as_mut().context("a pipe")?.write_all(b"\n")?;
        let report = String::from_utf8(child.wait_with_output()?.stderr)?;
        let [ns, operations] =
            ["elapsed_ns", "operations"].map(|key| holdup_lab::truth(&report, key) as f64);
        let more = running.map(Running::interrupt).transpose()?.map(|usage| usage.columns());
        Ok(Sample { value: ns / operations / 1e3, more: more.unwrap_or_default() })
    }
}

impl Running<'_> {
    /// Sends Ctrl-C and waits for the report.
    pub fn interrupt(self) -> Result<Usage> {
        kill_process(Pid::from_child(&self.child), Signal::INT)?;
        self.finish(true)
    }

    fn finish(mut self, interrupted: bool) -> Result<Usage> {
        let ended = self.child.wait4()?;
        self.reaped = true;
        let wall = self.started.elapsed();
        let messages = tail(&self.bench.file("stdout"))? + &tail(&self.bench.file("stderr"))?;
        ensure!(
            ended.status.success() || interrupted && ended.status.code() != Some(1),
            "the tool failed: {messages}"
        );
        Ok(Usage {
            wall,
            cpu: ended.rusage.utime + ended.rusage.stime,
            peak_bytes: ended.rusage.maxrss,
            messages,
        })
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        if !self.reaped {
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}

fn tail(path: &Path) -> Result<String> {
    let mut file = File::open(path)?;
    let start = file.metadata()?.len().saturating_sub(4096);
    std::io::Seek::seek(&mut file, std::io::SeekFrom::Start(start))?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// In user space and in the kernel, for all of the process's threads.
fn cpu_ticks(pid: u32) -> Result<u64> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let fields = stat.rsplit_once(')').context("a name in /proc/PID/stat")?.1.split_whitespace();
    fields.skip(11).take(2).map(|ticks| Ok(ticks.parse::<u64>()?)).sum()
}
