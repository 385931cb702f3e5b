//! The collector of `why` and `record`.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use anyhow::Result;
use holdup_analysis::sched::{Schedule, Span};
use holdup_capture::Target;
use holdup_capture::sched::{Scheduler, SchedulerOptions};
use holdup_model::{Loss, Pid, Stacks, Timestamp, WhyNote};
use holdup_render::Provenance;

use super::consumer::{Batch, Consumer};
use super::irqs_off::IrqsOff;
use super::recorder::{self, Keep, Recorded, Recorder};
use crate::live::{Collector, Stop, descendants};
use crate::output::Destination;

pub struct TracingOptions {
    pub scheduler: SchedulerOptions,
    /// Running processes to trace beside the target.
    pub beside: Vec<Pid>,
    /// Also trace the descendants that the target's processes, and those, have already.
    pub children: bool,
    /// Gather a schedule to ask questions of.
    pub explain: bool,
    pub recording: Option<(Destination, Keep)>,
}

impl TracingOptions {
    /// A server's workers are often its children.
    pub fn with_requests(mut self) -> Self {
        (self.scheduler.requests, self.children) = (true, true);
        self
    }
}

/// What a run leaves. The schedule and the recording are there if they were asked for.
pub struct Traced {
    pub schedule: Option<Schedule>,
    pub recorded: Option<Result<Recorded>>,
    pub stacks: Stacks,
    pub loss: Loss,
}

pub struct Tracing {
    scheduler: Scheduler,
    irqs_off: Option<IrqsOff>,
    consumer: Consumer,
    loss: Loss,
}

impl Tracing {
    pub fn start(target: &Target, options: TracingOptions) -> Result<Self> {
        let mut loss = Loss::default();
        let irqs_off = (*target == Target::All).then(|| IrqsOff::start(&mut loss)).flatten();
        let mut beside = options.beside;
        let children =
            descendants(if let Target::Processes(pids) = target { pids } else { &beside });
        match children.len() {
            _ if options.children => beside.extend(children),
            0 => {}
            count => loss.note(WhyNote::ChildrenLeftOut { count }),
        }
        let mut scheduler = Scheduler::start(target, &beside, options.scheduler)?;
        // A schedule refers to all of its stacks until the end.
        if !options.explain {
            scheduler.use_epochs();
        }
        let recorder =
            options.recording.map(|(to, keep)| Recorder::new(to, keep, scheduler.origin()));
        let history = options.explain.then(|| super::history(Span::ALL));
        let consumer = Consumer::spawn(history, recorder.transpose()?)?;
        Ok(Self { scheduler, irqs_off, consumer, loss })
    }

    pub fn provenance(&self) -> Provenance {
        recorder::provenance(recorder::header(self.scheduler.origin()))
    }

    fn pass_on(&mut self) {
        let (events, stacks) = self.scheduler.take();
        let taken = Timestamp((holdup_capture::now() - self.scheduler.origin()).0);
        self.consumer.send(Batch { events, stacks, taken });
    }

    /// Detaches the hooks, and waits for the last events to be named and saved.
    pub fn finish(self) -> Traced {
        let mut loss = self.scheduler.finish();
        loss.merge(self.loss);
        self.consumer.finish(loss)
    }
}

impl Collector for Tracing {
    fn wait_for(&self) -> (Option<BorrowedFd<'_>>, Duration) {
        let (source, tick) = self.scheduler.pause();
        (Some(source), tick)
    }

    fn collect(&mut self) -> Result<Option<Stop>> {
        self.scheduler.drain();
        if let Some(irqs_off) = &mut self.irqs_off {
            irqs_off.drain(&mut self.scheduler);
        }
        self.pass_on();
        Ok(self
            .scheduler
            .has_stopped()
            .then(Stop::overhead)
            .or_else(|| self.consumer.stop_reason()))
    }

    fn stop(&mut self) -> Result<()> {
        if let Some(irqs_off) = self.irqs_off.take() {
            irqs_off.stop(&mut self.scheduler, &mut self.loss);
        }
        self.scheduler.stop()?;
        self.pass_on();
        Ok(())
    }

    fn progress(&self) -> String {
        self.scheduler.progress()
    }
}
