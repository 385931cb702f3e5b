//! One live run, from the launch to the reason for stopping.
//!
//! ```text
//! let mut session = Session::prepare(subject, stop.limit)?;
//! let mut collector = Offwake::start(session.target(), options)?;
//! session.run(&mut collector)?;
//! let outcome = session.finish();
//! ```

use std::io::{self, IsTerminal, PipeReader};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use holdup_capture::{Collector, Target, perf};
use holdup_model::{Nanos, Pid};
use indicatif::{ProgressBar, ProgressStyle};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::process::{PidfdFlags, Resource, getrlimit, pidfd_open, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::launch::Child;
use super::target::{Status, Subject};
use crate::exit::{Outcome, notice};

/// How often the status line is redrawn and traced threads are checked for life.
const GLANCE: Duration = Duration::from_millis(100);

const STOPS: [i32; 3] = [SIGINT, SIGTERM, SIGHUP];
const READER_PRIORITY: i32 = -10;

#[derive(clap::Args, Clone, Copy)]
pub struct StopArgs {
    /// Stop after this long, such as 10s. Otherwise: when the target ends, or at Ctrl-C
    #[arg(long = "for", value_name = "DURATION")]
    pub limit: Option<Nanos>,
}

pub struct Session {
    target: Target,
    child: Option<Child>,
    /// One for each traced process that is still alive.
    alive: Vec<OwnedFd>,
    interrupted: Arc<AtomicBool>,
    signals: PipeReader,
    limit: Option<Duration>,
    started: Instant,
    glanced: Instant,
    shown: Instant,
    status: ProgressBar,
    status_hidden: bool,
}

impl Session {
    /// Forks the command, if there is one, and holds it back. Call it before any thread is started.
    pub fn prepare(subject: Subject, limit: Option<Nanos>) -> Result<Self> {
        let (target, child) = match subject {
            Subject::Running(target) => (target, None),
            Subject::Command(words) => {
                let child = Child::fork(&words)?;
                (Target::Launched(child.pid()), Some(child))
            }
        };
        // After the fork, so that the command keeps its own limit. Each mapped library is held open.
        raise_file_limit();
        keep_off_isolated_cpus();
        let alive = match &target {
            Target::Launched(pid) => vec![watch(*pid)?],
            Target::Processes(pids) => pids.iter().copied().map(watch).collect::<Result<_>>()?,
            _ => Vec::new(),
        };
        let interrupted = Arc::new(AtomicBool::new(false));
        let (signals, wake) = io::pipe()?;
        for signal in STOPS {
            signal_hook::flag::register(signal, Arc::clone(&interrupted))?;
            signal_hook::low_level::pipe::register(signal, wake.try_clone()?)?;
        }
        let now = Instant::now();
        let (limit, status) = (limit.map(Duration::from), ProgressBar::hidden());
        Ok(Self {
            target,
            child,
            alive,
            interrupted,
            signals,
            limit,
            started: now,
            glanced: now,
            shown: now,
            status,
            status_hidden: false,
        })
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    /// For a command that prints to the terminal while it traces.
    pub fn hide_status(&mut self) {
        self.status_hidden = true;
    }

    /// For when the output has failed, which is no reason to end the user's command.
    pub fn leave_command_running(&mut self) {
        std::mem::forget(self.child.take());
    }

    /// Starts the clock and lets the command run.
    pub fn start(&mut self) -> Result<()> {
        self.started = Instant::now();
        if io::stderr().is_terminal() && !self.status_hidden {
            let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}")?;
            self.status = ProgressBar::new_spinner().with_style(style);
        } else if self.child.is_none() {
            // A script can wait for this line.
            notice("tracing");
        }
        self.child.as_mut().map_or(Ok(()), Child::release)
    }

    /// Starts, and keeps the collector drained until the run is over.
    pub fn run(&mut self, collector: &mut impl Collector) -> Result<()> {
        self.start()?;
        self.hurry();
        loop {
            let (source, tick) = collector.pause();
            if collector.is_done() || !self.wait(&[source], tick)? {
                return Ok(());
            }
            collector.drain();
            self.show(|| collector.progress());
        }
    }

    /// Raises the reader's priority, since a late memo costs stacks. The command does not inherit it.
    pub fn hurry(&self) {
        let _ = rustix::process::setpriority_process(None, READER_PRIORITY);
    }

    /// Sleeps until a source is readable, or for `tick` at most. False once the run is over.
    pub fn wait(&mut self, sources: &[BorrowedFd<'_>], tick: Duration) -> Result<bool> {
        let left =
            self.limit.map_or(Duration::MAX, |limit| limit.saturating_sub(self.started.elapsed()));
        let watched = self
            .alive
            .iter()
            .map(AsFd::as_fd)
            .chain([self.signals.as_fd()])
            .chain(sources.iter().copied());
        let mut fds: Vec<_> =
            watched.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        match poll(&mut fds, Some(&tick.min(left).min(GLANCE).try_into()?)) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error).context("poll"),
        }
        let mut lives =
            fds.iter().map(|fd| fd.revents().is_empty()).collect::<Vec<_>>().into_iter();
        self.alive.retain(|_| lives.next().unwrap_or(true));
        Ok(!(left.is_zero() || self.interrupted.load(Ordering::Relaxed) || self.target_has_ended()))
    }

    fn target_has_ended(&mut self) -> bool {
        match &self.target {
            Target::Launched(_) | Target::Processes(_) => self.alive.is_empty(),
            // A descriptor for one thread needs Linux 6.9.
            Target::Threads(tids) if self.glanced.elapsed() >= GLANCE => {
                self.glanced = Instant::now();
                tids.iter().all(|tid| Status::of(tid.0).is_none_or(|status| status.is_dead()))
            }
            _ => false,
        }
    }

    /// Updates the status line, if standard error is a terminal and it is time to.
    pub fn show(&mut self, status: impl FnOnce() -> String) {
        if !self.status.is_hidden() && self.shown.elapsed() >= GLANCE {
            self.shown = Instant::now();
            self.status.set_message(format!("{}; Ctrl-C to stop", status()));
            self.status.tick();
        }
    }

    /// A command that is still running gets SIGTERM, and does not count as failed.
    pub fn finish(mut self) -> Outcome {
        self.status.finish_and_clear();
        // Writing the report can block, so from here on a second signal has its usual effect.
        let had_one = Arc::new(AtomicBool::new(self.interrupted.load(Ordering::Relaxed)));
        for signal in STOPS {
            let _ = signal_hook::flag::register_conditional_default(signal, Arc::clone(&had_one));
            let _ = signal_hook::flag::register(signal, Arc::clone(&had_one));
        }
        let status = self.child.as_mut().and_then(Child::status);
        Outcome::of_command(
            status.filter(|_| !self.interrupted.load(Ordering::Relaxed)).unwrap_or(0),
        )
    }
}

pub fn raise_file_limit() {
    let files = getrlimit(Resource::Nofile);
    let _ =
        setrlimit(Resource::Nofile, rustix::process::Rlimit { current: files.maximum, ..files });
}

fn watch(pid: Pid) -> Result<OwnedFd> {
    let gone = || format!("there is no process {pid}; it may have exited");
    let id =
        i32::try_from(pid.0).ok().and_then(rustix::process::Pid::from_raw).with_context(gone)?;
    pidfd_open(id, PidfdFlags::empty()).with_context(gone)
}

/// Threads that are started afterwards inherit it. If only such CPUs are allowed, nothing changes.
fn keep_off_isolated_cpus() {
    let spared = perf::spared_cpus();
    if let Some(mut allowed) = sched_getaffinity(None).ok().filter(|_| !spared.is_empty()) {
        spared
            .iter()
            .map(|cpu| cpu.0 as usize)
            .filter(|&cpu| cpu < CpuSet::MAX_CPU)
            .for_each(|cpu| allowed.unset(cpu));
        let _ = sched_setaffinity(None, &allowed);
    }
}
