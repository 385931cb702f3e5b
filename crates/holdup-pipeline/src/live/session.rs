//! The run loop, and the fate of a launched command.
//!
//! The command gets SIGTERM only for a [`Stop`] that the user asked for. After any other, and after
//! any error, it runs on untraced and `finish` waits for it.
//!
//! ```text
//! let mut session = Session::prepare(tracee, limit)?;
//! let result = start_a_collector_run_it_and_report(&mut session);
//! let status = session.finish(result.as_ref().err());
//! ```

use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use holdup_capture::{Target, perf};
use holdup_model::Nanos;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::collector::{Collector, Stop};
use super::launch::Child;
use super::lifetime::Lifetime;
use super::signals::Signals;
use super::status_line::{REDRAW_PERIOD, StatusLine};
use super::tracee::Tracee;
use crate::{is_closed_pipe, notice};

/// A late memo costs stacks, so the reader comes before ordinary work.
const READER_NICE: i32 = -10;

pub struct Session {
    target: Target,
    /// The launched command, until it has been told to end.
    command: Option<Child>,
    lifetime: Lifetime,
    signals: Signals,
    limit: Option<Duration>,
    started: Instant,
    shows_status: bool,
    output_is_closed: bool,
}

impl Session {
    /// Forks the command, if there is one, and holds it back. Call it before any thread is started.
    pub fn prepare(tracee: Tracee, limit: Option<Nanos>) -> Result<Self> {
        let (target, command) = match tracee {
            Tracee::Running(target) => (target, None),
            Tracee::Command(words) => {
                let child = Child::fork(&words)?;
                (Target::Launched(child.pid()), Some(child))
            }
        };
        // These come after the fork, so that the command inherits none of them.
        raise_file_limit();
        keep_off_isolated_cpus();
        Ok(Self {
            lifetime: Lifetime::of(&target)?,
            signals: Signals::catch()?,
            target,
            command,
            limit: limit.map(Duration::from),
            started: Instant::now(),
            shows_status: io::stderr().is_terminal(),
            output_is_closed: false,
        })
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    /// For a collector that prints to the terminal while it traces.
    pub fn hide_status(&mut self) {
        self.shows_status = false;
    }

    /// Lets the command run, feeds the collector until there is a reason to stop, and stops it.
    ///
    /// Drop the collector soon afterwards, since that is what detaches its hooks.
    pub fn run(&mut self, collector: &mut impl Collector) -> Result<Stop> {
        self.start()?;
        let stop = match self.collect(collector) {
            Err(error) if is_closed_pipe(&error) => Ok(Stop::OutputClosed),
            stop => stop,
        };
        let stopped = collector.stop();
        self.signals.let_second_one_kill();
        let stop = stop?;
        if let (Stop::TargetEnded, Some(command)) = (&stop, &mut self.command) {
            command.check_that_it_started()?;
        }
        match &stop {
            Stop::Limit(reason) => notice(format_args!("stopped tracing: {reason}")),
            Stop::OutputClosed => self.output_is_closed = true,
            _ => {}
        }
        self.decide_fate(&stop);
        stopped.map(|()| stop)
    }

    /// Shows holdup's own error, waits for a command that still runs, and gives its status as a
    /// shell would. A command that never started, or that the user had ended, has not failed.
    pub fn finish(mut self, error: Option<&anyhow::Error>) -> u8 {
        match error {
            Some(error) if is_closed_pipe(error) => self.output_is_closed = true,
            Some(error) => notice(format_args!("{error:#}")),
            None => {}
        }
        let Some(command) = self.command.as_mut().filter(|command| command.has_started()) else {
            return 0;
        };
        if let Some(status) = command.known_status() {
            return status;
        }
        // A closed pipe is no news to a script, but a person would wonder what holdup is waiting for.
        let is_quiet = self.output_is_closed && !io::stderr().is_terminal();
        if !is_quiet && !self.signals.has_come() && command.status().is_none() {
            notice(format_args!(
                "the command (pid {}) runs on untraced; waiting for it",
                command.pid()
            ));
        }
        let stop = loop {
            match self.wait(None, Duration::MAX) {
                Ok(None) => {}
                Ok(Some(stop)) => break stop,
                Err(_) => return self.command.as_mut().and_then(Child::wait).unwrap_or(0),
            }
        };
        self.decide_fate(&stop);
        self.command.as_ref().and_then(Child::known_status).unwrap_or(0)
    }

    fn start(&mut self) -> Result<()> {
        self.started = Instant::now();
        match &mut self.command {
            Some(command) => {
                ensure!(!self.signals.has_come(), "stopped by a signal before the command started");
                command.release()?;
            }
            // A script can wait for this line.
            None if !self.shows_status => notice("tracing"),
            None => {}
        }
        let _ = rustix::process::setpriority_process(None, READER_NICE);
        Ok(())
    }

    fn collect(&mut self, collector: &mut impl Collector) -> Result<Stop> {
        let mut status = self.shows_status.then(StatusLine::new).transpose()?;
        loop {
            let (source, tick) = collector.wait_for();
            if let Some(stop) = self.wait(source, tick)? {
                return Ok(stop);
            }
            if let Some(stop) = collector.collect()? {
                return Ok(stop);
            }
            if let Some(status) = &mut status {
                status.update(|| collector.progress());
            }
        }
    }

    /// Sleeps until the source is readable, or for `tick` at most.
    fn wait(&mut self, source: Option<BorrowedFd<'_>>, tick: Duration) -> Result<Option<Stop>> {
        let left =
            self.limit.map_or(Duration::MAX, |limit| limit.saturating_sub(self.started.elapsed()));
        let watched = self.lifetime.descriptors().chain([self.signals.as_fd()]).chain(source);
        let mut fds: Vec<_> =
            watched.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        match poll(&mut fds, Some(&tick.min(left).min(REDRAW_PERIOD).try_into()?)) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error).context("poll"),
        }
        let readable: Vec<_> = fds.iter().map(|fd| !fd.revents().is_empty()).collect();
        // Ctrl-C reaches the command too, so the signal is the reason even if the command has died.
        Ok(if self.signals.has_come() {
            Some(Stop::Signal)
        } else if self.lifetime.is_over(readable.into_iter()) {
            Some(Stop::TargetEnded)
        } else {
            left.is_zero().then_some(Stop::TimeUp)
        })
    }

    fn decide_fate(&mut self, stop: &Stop) {
        let Some(command) = &mut self.command else { return };
        match stop {
            Stop::TargetEnded => _ = command.wait(),
            // It ended by itself meanwhile, so its status counts.
            Stop::TimeUp | Stop::Trigger if command.status().is_some() => {}
            _ if stop.ends_command() => {
                command.terminate();
                self.command = None;
            }
            _ => {}
        }
    }
}

/// Each mapped library is held open, and a busy machine has many.
pub fn raise_file_limit() {
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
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
