//! The live run that `why` and `record` share: the collector, and where its events go.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use anyhow::Result;
use holdup_analysis::sched::History;
use holdup_capture::sched::{Scheduler, SchedulerOptions};
use holdup_capture::{EngineOptions, Target};
use holdup_model::{Loss, Nanos, Sink, Stacks, WhyNote};
use holdup_pipeline::live::{Collector, Stop};
use holdup_symbols::NamerThread;

use super::irqs_off::IrqsOff;
use super::recorder::{Keep, Recorded, Recorder};
use crate::live::{StackArgs, size};
use crate::output::Destination;

/// About 1 GB of history. The machine may be short of memory already.
const MAX_EVENTS: usize = 20_000_000;
/// Primes, so that samples do not fall in step with a program's own timers.
const FREQUENCY: u32 = 499;
const FREQUENCY_FOR_MANY: u32 = 199;

#[derive(clap::Args)]
#[command(next_help_heading = "Tracing")]
pub struct TracingArgs {
    /// Also trace outside threads, from the moment that they wake a traced one
    #[arg(long)]
    follow: bool,

    /// Samples a second on each CPU, or 0 for none [default: 499, or 199 with -a and --cgroup]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = clap::value_parser!(u32).range(..=20_000))]
    frequency: Option<u32>,

    /// The size of the buffer between the kernel and holdup [default: 32M, or more from 25 CPUs on]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    buffer: Option<u32>,

    #[command(flatten)]
    stacks: StackArgs,
}

pub struct Tracing {
    scheduler: Scheduler,
    pub history: Option<History>,
    namer: NamerThread,
    recorder: Option<Recorder>,
    /// How the recording went, once the trace has stopped.
    pub recorded: Option<Result<Recorded>>,
    irqs_off: Option<IrqsOff>,
    remembered: usize,
    loss: Loss,
}

impl Tracing {
    pub fn start(target: &Target, args: &TracingArgs, with_calls: bool) -> Result<Self> {
        let is_many = matches!(target, Target::All | Target::Cgroup(_));
        let frequency =
            args.frequency.unwrap_or(if is_many { FREQUENCY_FOR_MANY } else { FREQUENCY });
        let ring_size = args.buffer.unwrap_or_else(|| holdup_capture::default_buffer(32 << 20));
        let options = SchedulerOptions {
            engine: EngineOptions { ring_size, ..args.stacks.options() },
            period: 1_000_000_000u64.checked_div(frequency.into()).map(Nanos),
            follow: args.follow,
            syscalls: with_calls,
        };
        let mut loss = Loss::default();
        let irqs_off = (*target == Target::All).then(|| IrqsOff::start(&mut loss)).flatten();
        let scheduler = Scheduler::start(target, options)?;
        Ok(Self {
            scheduler,
            history: None,
            namer: NamerThread::spawn()?,
            recorder: None,
            recorded: None,
            irqs_off,
            remembered: 0,
            loss,
        })
    }

    pub fn record(&mut self, to: Destination, keep: Keep) -> Result<()> {
        self.recorder = Some(Recorder::start(to, keep, &self.scheduler)?);
        Ok(())
    }

    fn pass_on(&mut self) {
        let (events, stacks) = self.scheduler.take();
        if let Some(history) = &mut self.history {
            self.remembered += events.len();
            events.iter().for_each(|event| history.event(event, self.scheduler.stacks()));
            self.namer.send(stacks.clone());
        }
        if let Some(recorder) = &mut self.recorder {
            recorder.send(events, stacks);
        }
    }

    /// Ends the trace. The inner result is the recording's, if there is one.
    fn end(&mut self) -> Result<Option<Result<Recorded>>> {
        if let Some(irqs_off) = self.irqs_off.take() {
            irqs_off.stop(&mut self.scheduler, &mut self.loss);
        }
        self.scheduler.stop()?;
        self.pass_on();
        let mut loss = self.scheduler.loss();
        loss.merge(self.loss.clone());
        Ok(self.recorder.take().map(|recorder| recorder.finish(loss)))
    }

    pub fn finish(self) -> (Stacks, Loss) {
        let mut loss = self.scheduler.finish();
        let (stacks, unnamed) = self.namer.finish();
        loss.merge(unnamed);
        loss.merge(self.loss);
        if self.remembered >= MAX_EVENTS {
            loss.note(WhyNote::EventLimit);
        }
        (stacks, loss)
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
        Ok(match &self.history {
            _ if self.scheduler.has_stopped() => Some(Stop::overhead()),
            Some(_) => (self.remembered >= MAX_EVENTS)
                .then(|| Stop::Limit("20 million events fill the memory".into())),
            None => self.recorder.as_ref().and_then(Recorder::stop_reason),
        })
    }

    fn stop(&mut self) -> Result<()> {
        self.recorded = self.end()?;
        Ok(())
    }

    fn progress(&self) -> String {
        self.scheduler.progress()
    }
}
