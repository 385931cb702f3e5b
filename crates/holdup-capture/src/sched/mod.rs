//! Scheduler events, CPU samples and perhaps system calls of a target, in order, with whole stacks.
//!
//! The events' clock starts at 0 with `Begin`. Whatever is lost shows as a `Lost` event in its place.

mod commands;
mod decode;
mod files;
mod futexes;
pub(crate) mod holders;
mod main_thread;
pub(crate) mod syscalls;
mod threads;
mod traffic;
mod unix_listeners;
pub(crate) mod wire;

use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use holdup_formats::syscalls::Selection;
use holdup_model::{Event, EventKind, LiveNote, Loss, Nanos, Pid, Stacks, Tid, Timestamp, WhyNote};
use holdup_symbols::StackUpdate;
use perf_event_open_sys::bindings::{
    PERF_COUNT_SW_CPU_CLOCK, PERF_COUNT_SW_PAGE_FAULTS_MAJ, PERF_TYPE_SOFTWARE, perf_event_attr,
};

use self::decode::Decoder;
use crate::engine::{self, Engine};
use crate::stream::syscalls::Job;
use crate::stream::{self, Needs, Requests};
use crate::{CaptureError, EngineOptions, Target, perf};

const READ_WAITS: &str = "sched_read_waits";

#[derive(Clone, Copy, Debug)]
pub struct SchedulerOptions {
    pub engine: EngineOptions,
    /// Between samples, unless there are to be none.
    pub period: Option<Nanos>,
    /// Trace outside threads from the moment that they wake a traced one.
    pub follow: bool,
    /// Also give an event for each system call that ends.
    pub syscalls: bool,
    /// Also give events for what is done with connections.
    pub requests: bool,
    /// Give command lines and titles, which may hold secrets.
    pub commands: bool,
}

pub struct Scheduler {
    /// Dropped first, so that no timer outlives the hooks.
    samplers: Vec<OwnedFd>,
    engine: Engine,
    decoder: Decoder,
    has_read_waits: bool,
    watches_splices: bool,
    loss: Loss,
}

impl Scheduler {
    /// `beside` are running processes to trace with a target of processes or a launched command.
    pub fn start(
        target: &Target,
        beside: &[Pid],
        options: SchedulerOptions,
    ) -> Result<Self, CaptureError> {
        let engine = EngineOptions { more_processes: beside.len() as u32, ..options.engine };
        let needs = Needs {
            scheduler: wire::Wanted {
                events: true,
                follow: options.follow,
                commands: options.commands,
                ..wire::Wanted::default()
            },
            requests: options.requests.then(|| requests_of(target, beside, options)),
            calls: &Selection::all(),
            job: Job { events: options.syscalls, cpus: Job::ALL_CPUS, ..Job::default() },
        };
        let mut scheduler = Self {
            samplers: Vec::new(),
            engine: stream::load(target, engine, needs)?,
            decoder: Decoder::default(),
            has_read_waits: false,
            watches_splices: false,
            loss: Loss::default(),
        };
        engine::also_trace(&mut scheduler.engine.object, beside)?;
        // Linux 5.17 brought the helper that finds a mapping. Without it, faults lack their files.
        if scheduler.watch_major_faults().is_err() {
            scheduler.loss.note(WhyNote::NoFaultFiles);
        }
        if let Some(period) = options.period {
            scheduler.sample(period)?;
        }
        scheduler.decoder.commands = options.commands;
        scheduler.decoder.whole_processes = !matches!(target, Target::Threads(_));
        scheduler.decoder.origin = scheduler.engine.start()?;
        let subject = match target {
            Target::Launched(pid) => Some(Tid(pid.0)),
            Target::Processes(pids) => pids.first().map(|pid| Tid(pid.0)),
            Target::Threads(tids) => tids.first().copied(),
            Target::All | Target::Cgroup(_) => None,
        };
        scheduler.decoder.push(Tid::IDLE, EventKind::Begin { subject });
        if let Target::Processes(pids) = target {
            pids.iter().for_each(|&pid| scheduler.decoder.look_for_main_thread(pid));
        }
        scheduler.drain();
        Ok(scheduler)
    }

    /// Whether the kernel takes the hooks. They trace nothing.
    pub fn probe(requests: bool) -> Result<(), CaptureError> {
        let period = Some(Nanos::from_millis(1_000));
        let options = SchedulerOptions {
            engine: EngineOptions::default(),
            period,
            follow: true,
            syscalls: false,
            requests,
            commands: true,
        };
        Self::start(&Target::Threads(Vec::new()), &[], options).map(drop)
    }

    fn watch_major_faults(&mut self) -> Result<(), CaptureError> {
        let cpus = self.engine.cpus_for_perf();
        let program = self.engine.object.for_perf("sched_major_fault")?;
        let mut attributes = perf_event_attr {
            type_: PERF_TYPE_SOFTWARE,
            config: PERF_COUNT_SW_PAGE_FAULTS_MAJ.into(),
            ..Default::default()
        };
        attributes.sample_period = 1;
        for cpu in cpus {
            let event = perf::open(attributes, cpu)?;
            self.samplers.extend([perf::attach(&event, program, 0)?, event]);
        }
        Ok(())
    }

    fn sample(&mut self, period: Nanos) -> Result<(), CaptureError> {
        let cpus = self.engine.cpus_for_perf();
        let program = self.engine.object.for_perf("sched_sample")?;
        let mut attributes = perf_event_attr {
            type_: PERF_TYPE_SOFTWARE,
            config: PERF_COUNT_SW_CPU_CLOCK.into(),
            ..Default::default()
        };
        attributes.sample_period = period.0;
        attributes.set_exclude_idle(1);
        let spared = perf::spared_cpus();
        for cpu in cpus {
            if spared.contains(&cpu) {
                self.loss.note(LiveNote::IsolatedCpusNotSampled);
                continue;
            }
            let event = perf::open(attributes, cpu)?;
            self.samplers.extend([perf::attach(&event, program, 0)?, event]);
        }
        self.decoder.period = period;
        Ok(())
    }

    /// The moment on `CLOCK_MONOTONIC` that events count as 0.
    pub fn origin(&self) -> Timestamp {
        self.decoder.origin
    }

    /// The events since the last call, and what a `Namer` needs to know their stacks.
    pub fn take(&mut self) -> (Vec<Event>, StackUpdate) {
        (std::mem::take(&mut self.decoder.events), self.engine.stack_update())
    }

    /// For other collectors to add their stacks to.
    pub fn stacks(&mut self) -> &mut Stacks {
        &mut self.engine.resolver.stacks
    }

    /// Adds another collector's event, whose time is on `CLOCK_MONOTONIC`.
    pub fn add(&mut self, event: Event) {
        self.decoder.events.push(Event { time: self.decoder.relative(event.time), ..event });
    }

    /// From now on the stacks start afresh whenever they have grown too large.
    pub fn use_epochs(&mut self) {
        self.engine.use_epochs();
    }

    /// Ends the trace. The last events are then ready to `take`.
    pub fn stop(&mut self) -> Result<(), CaptureError> {
        // A process counts as ended a moment before its last thread leaves the CPU.
        for _ in 0..100 {
            self.drain();
            if !self.decoder.awaits_a_last_thread() {
                break;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        let ended = self.engine.stop()?;
        self.samplers.clear();
        self.drain();
        self.decoder.advance(ended);
        if let Err(error) = self.examine_open_waits() {
            self.loss.note(WhyNote::HoldersUnread { error: error.to_string() });
        }
        self.decoder.push(Tid::IDLE, EventKind::End);
        Ok(())
    }

    /// All that was lost so far.
    pub fn loss(&self) -> Loss {
        let mut loss = self.engine.loss();
        loss.merge(self.loss.clone());
        if self.decoder.has_unix_clients && stream::uses_socket_hooks(&self.engine) {
            loss.note(WhyNote::LateUnixListener);
        }
        loss
    }

    /// The hooks count their time only if there is a limit to the overhead.
    pub fn cost(&self) -> engine::Cost {
        self.engine.cost()
    }

    /// Detaches the hooks.
    pub fn finish(self) -> Loss {
        self.loss()
    }

    /// Whether the trace has ended, by `stop` or for its overhead.
    pub fn has_stopped(&self) -> bool {
        self.engine.has_stopped()
    }

    pub fn pause(&self) -> (BorrowedFd<'_>, Duration) {
        self.engine.pause()
    }

    pub fn drain(&mut self) {
        self.engine.drain(|delivery, resolver| self.decoder.decode(delivery, resolver));
        if std::mem::take(&mut self.decoder.has_unread_waits) && !self.has_read_waits {
            self.has_read_waits = true;
            let object = &mut self.engine.object;
            // Linux 5.18 brought the helper that reads another thread's memory.
            if object.load_iterator(READ_WAITS).and_then(|()| object.iterate(READ_WAITS)).is_err() {
                self.loss.note(WhyNote::SleepersUnread);
            }
        }
        if self.decoder.has_splices && !self.watches_splices && !self.has_stopped() {
            self.watches_splices = true;
            if stream::watch_splices(&mut self.engine).is_err() {
                self.loss.note(WhyNote::SplicesUnseen);
            }
        }
    }

    pub fn progress(&self) -> String {
        format!("{} switches, {}", self.decoder.switches, self.engine.progress())
    }
}

/// Only of servers that are running can it be known what they listen on.
fn requests_of(target: &Target, beside: &[Pid], options: SchedulerOptions) -> Requests {
    let servers = match target {
        Target::Processes(pids) => [pids, beside].concat(),
        Target::Launched(_) => beside.to_vec(),
        _ => Vec::new(),
    };
    if options.follow || options.syscalls || servers.is_empty() || unix_listeners::any_in(&servers)
    {
        Requests::OnAnySocket
    } else {
        Requests::OverTcp
    }
}
