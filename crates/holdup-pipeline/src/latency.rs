//! Watching for long sections with interrupts or preemption off, by the kernel's tracer or a timer.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use holdup_analysis::latency::{Sections, place_tick};
use holdup_capture::hotplug::NewCpus;
use holdup_capture::latency::{Feed, KernelTracer, Timer, Tracer, every_section};
use holdup_capture::tracefs::Tracefs;
use holdup_capture::{CaptureError, perf, requirements};
use holdup_formats::{LatencySteps, ftrace};
use holdup_model::{Cpu, Hold, LatencyNote, LatencySink, Loss, Nanos};
use holdup_render::{LatencyReport, LatencyRun};

use crate::live::{Collector, Stop};
use crate::notice;

const DEFAULT_THRESHOLD: Nanos = Nanos::from_micros(100);
const TICK: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    /// The tracer if this kernel has it, else the timer.
    Auto,
    Tracer,
    Timer,
}

/// Each `None` leaves the choice to the method.
pub struct LatencyOptions {
    pub method: Method,
    pub tracer: Option<Tracer>,
    pub threshold: Option<Nanos>,
    pub cpus: Option<Vec<Cpu>>,
    pub functions: bool,
    pub period: Option<Nanos>,
}

enum Instrument {
    /// Without a feed, the tracer is reset after each section, and so misses some.
    Tracer { tracer: KernelTracer, feed: Option<Feed>, worst: Option<(Nanos, Vec<u8>)> },
    /// `only` narrows the timer to what `--tracer` names.
    Timer { timer: Timer, only: Option<Hold> },
}

pub struct LatencyWatch {
    instrument: Instrument,
    sections: Sections,
    run: LatencyRun,
    loss: Loss,
    started: Instant,
    /// Only if the user has not chosen the CPUs.
    new_cpus: Option<NewCpus>,
}

impl LatencyWatch {
    pub fn start(options: &LatencyOptions) -> Result<Self> {
        if options.method == Method::Timer {
            return Self::timer(options);
        }
        let tracer = options.tracer.unwrap_or(Tracer::Irqsoff);
        let available = Tracefs::open().and_then(|tracefs| {
            requirements::check(&[tracer.requirement(&tracefs)]).map(|()| tracefs)
        });
        match available {
            Err(why) if options.method == Method::Auto => {
                let source = Self::timer(options)?;
                notice(format_args!("using the timer method, because {why}"));
                Ok(source)
            }
            tracefs => Self::tracer(options, &tracefs?, tracer),
        }
    }

    fn tracer(options: &LatencyOptions, tracefs: &Tracefs, name: Tracer) -> Result<Self> {
        let new_cpus = options.cpus.is_none().then(NewCpus::from_now);
        let cpus = options.cpus.clone().unwrap_or_else(|| perf::cpus("online"));
        let threshold = options.threshold.unwrap_or(DEFAULT_THRESHOLD);
        let mut loss = Loss::default();
        let mut tracer = KernelTracer::start(tracefs, name, &cpus, options.functions)?;
        let feed = every_section(name, &cpus).map_err(|why: CaptureError| {
            loss.note(LatencyNote::LowerBounds { why: why.to_string() });
        });
        let feed = feed.ok();
        feed.iter().for_each(|feed| feed.watch(threshold));
        tracer.watch(threshold)?;
        Ok(Self {
            sections: if feed.is_some() { Sections::live() } else { Sections::default() },
            instrument: Instrument::Tracer { tracer, feed, worst: None },
            run: LatencyRun {
                tracer: name.name(),
                period: None,
                functions: options.functions,
                threshold,
                duration: Nanos::ZERO,
                cpus: cpu_list(&cpus),
            },
            loss,
            started: Instant::now(),
            new_cpus,
        })
    }

    fn timer(options: &LatencyOptions) -> Result<Self> {
        let mut loss = Loss::default();
        let new_cpus = options.cpus.is_none().then(NewCpus::from_now);
        let cpus = options.cpus.clone().unwrap_or_else(|| {
            let (cpus, mut spared) = (Timer::default_cpus(), perf::cpus("online"));
            spared.retain(|cpu| !cpus.contains(cpu));
            if !spared.is_empty() {
                let list = cpu_list(&spared);
                loss.note(LatencyNote::IsolatedCpusSpared { list });
            }
            cpus
        });
        ensure!(!cpus.is_empty(), "every online CPU is isolated; name those to watch with --cpus");
        let asked = options.period.unwrap_or(Timer::DEFAULT_PERIOD);
        let mut timer = Timer::start(asked, &cpus)?;
        let period = timer.period();
        let threshold = options.threshold.unwrap_or_else(|| Timer::default_threshold(period));
        if period > asked {
            notice(format_args!(
                "this machine cannot keep up with a tick every {asked}, so the period is {period}; \
                 the threshold is {threshold}"
            ));
        }
        timer.watch(threshold);
        let only = match options.tracer {
            Some(Tracer::Irqsoff) => Some(Hold::IrqsOff),
            Some(Tracer::Preemptoff) => Some(Hold::Reschedule),
            _ => None,
        };
        Ok(Self {
            instrument: Instrument::Timer { timer, only },
            sections: Sections::live(),
            run: LatencyRun {
                tracer: "timer",
                period: Some(period),
                functions: false,
                threshold,
                duration: Nanos::ZERO,
                cpus: cpu_list(&cpus),
            },
            loss,
            started: Instant::now(),
            new_cpus,
        })
    }

    fn take_in(&mut self, is_last: bool) -> Result<()> {
        let sections = &mut self.sections;
        match &mut self.instrument {
            Instrument::Timer { timer, only } => {
                for tick in timer.drain(sections.stacks()) {
                    if only.is_none_or(|hold| hold == tick.section.hold) {
                        let section = place_tick(sections.stacks(), tick);
                        sections.add(section);
                    }
                }
            }
            Instrument::Tracer { tracer, feed, worst } => {
                if (is_last || feed.is_none() || tracer.is_urgent())
                    && let Some(trace) = tracer.poll()?
                {
                    if feed.is_none() {
                        tracer.watch(self.run.threshold)?;
                        ftrace::read(&mut &trace.1[..], &mut LatencySteps::new(sections))?;
                    }
                    *worst = worst.take().max(Some(trace));
                }
                let found = feed.as_mut().map(|feed| feed.drain(sections.stacks()));
                found.into_iter().flatten().for_each(|section| sections.add(section));
            }
        }
        Ok(())
    }

    /// Leaves the kernel as it was. Also returns the kernel's text of the tracer's worst section.
    pub fn finish(mut self) -> Result<(LatencyReport, Option<Vec<u8>>)> {
        let mut text = None;
        if let Instrument::Tracer { feed, worst: Some((_, trace)), .. } = self.instrument {
            let steps = &mut LatencySteps::new(&mut self.sections);
            // Without a feed the analysis has had it already, and only its losses are wanted.
            let sink: &mut dyn holdup_formats::RecordSink =
                if feed.is_some() { steps } else { &mut |_: &holdup_formats::Record<'_>| {} };
            self.loss.merge(ftrace::read(&mut &trace[..], sink)?);
            text = Some(trace);
        }
        let mut latency = self.sections.finish();
        latency.loss.merge(self.loss);
        Ok((LatencyReport { latency, run: Some(self.run) }, text))
    }
}

impl Collector for LatencyWatch {
    fn wait_for(&self) -> (Option<BorrowedFd<'_>>, Duration) {
        let source = match &self.instrument {
            Instrument::Tracer { feed, .. } => feed.as_ref().map(Feed::descriptor),
            Instrument::Timer { timer, .. } => Some(timer.descriptor()),
        };
        (source, TICK)
    }

    fn collect(&mut self) -> Result<Option<Stop>> {
        self.new_cpus.iter_mut().for_each(NewCpus::check_if_due);
        self.take_in(false).map(|()| None)
    }

    fn stop(&mut self) -> Result<()> {
        self.run.duration = self.started.elapsed().into();
        self.loss.merge(match &mut self.instrument {
            Instrument::Timer { timer, .. } => timer.stop(),
            Instrument::Tracer { feed, .. } => feed.as_ref().map(Feed::stop).unwrap_or_default(),
        });
        if let Some(new_cpus) = &mut self.new_cpus {
            new_cpus.check();
            new_cpus.found().for_each(|cpu| self.loss.note(LatencyNote::NewCpuUnwatched { cpu }));
        }
        self.take_in(true)
    }

    fn progress(&self) -> String {
        let (count, longest) = self.sections.so_far();
        format!("{count} sections over {}, the longest {longest}", self.run.threshold)
    }
}

/// Sorted CPUs as the kernel lists them: `0-3,6`.
pub fn cpu_list(cpus: &[Cpu]) -> String {
    let runs = cpus.chunk_by(|a, b| a.0 + 1 == b.0).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}
