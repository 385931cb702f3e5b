//! The two methods behind one face: each feeds the analysis while the run lasts.

use std::os::fd::BorrowedFd;

use anyhow::{Result, ensure};
use holdup_analysis::latency::{Latency, Sections, place_tick};
use holdup_capture::latency::{Feed, KernelTracer, Timer, Tracer, every_section};
use holdup_capture::tracefs::Tracefs;
use holdup_capture::{CaptureError, perf, requirements};
use holdup_formats::{LatencySteps, ftrace};
use holdup_model::{Cpu, Hold, LatencyNote, LatencySink, Loss, Nanos};
use holdup_render::LatencyRun;

use super::{Args, Method, cpu_list};
use crate::exit::notice;

const DEFAULT_THRESHOLD: Nanos = Nanos::from_micros(100);

enum Collector {
    /// Without a feed, the tracer is reset after each section, and so misses some.
    Tracer { tracer: KernelTracer, feed: Option<Feed>, worst: Option<(Nanos, Vec<u8>)> },
    /// `only` narrows the timer to what `--tracer` names.
    Timer { timer: Timer, only: Option<Hold> },
}

pub struct Source {
    collector: Collector,
    sections: Sections,
    run: LatencyRun,
    loss: Loss,
}

impl Source {
    pub fn start(args: &Args, cpus: Option<Vec<Cpu>>) -> Result<Self> {
        if args.method == Method::Timer || args.period.is_some() {
            return Self::timer(args, cpus);
        }
        let tracer = args.tracer.unwrap_or(Tracer::Irqsoff);
        let available = Tracefs::open().and_then(|tracefs| {
            requirements::check(&[tracer.requirement(&tracefs)]).map(|()| tracefs)
        });
        match available {
            Err(why) if args.method == Method::Auto && !args.needs_tracer() => {
                let source = Self::timer(args, cpus)?;
                notice(format_args!("using the timer method, because {why}"));
                Ok(source)
            }
            tracefs => Self::tracer(args, &tracefs?, tracer, cpus),
        }
    }

    fn tracer(
        args: &Args,
        tracefs: &Tracefs,
        name: Tracer,
        cpus: Option<Vec<Cpu>>,
    ) -> Result<Self> {
        let cpus = cpus.unwrap_or_else(|| perf::cpus("online"));
        let threshold = args.threshold.unwrap_or(DEFAULT_THRESHOLD);
        let mut loss = Loss::default();
        let mut tracer = KernelTracer::start(tracefs, name, &cpus, args.functions)?;
        let feed = every_section(name, &cpus).map_err(|why: CaptureError| {
            loss.note(LatencyNote::LowerBounds { why: why.to_string() });
        });
        let feed = feed.ok();
        feed.iter().for_each(|feed| feed.watch(threshold));
        tracer.watch(threshold)?;
        Ok(Self {
            sections: if feed.is_some() { Sections::live() } else { Sections::default() },
            collector: Collector::Tracer { tracer, feed, worst: None },
            run: LatencyRun {
                tracer: name.name(),
                period: None,
                functions: args.functions,
                threshold,
                duration: Nanos::ZERO,
                cpus: cpu_list(&cpus),
            },
            loss,
        })
    }

    fn timer(args: &Args, chosen: Option<Vec<Cpu>>) -> Result<Self> {
        let mut loss = Loss::default();
        let cpus = chosen.unwrap_or_else(|| {
            let (cpus, mut spared) = (Timer::default_cpus(), perf::cpus("online"));
            spared.retain(|cpu| !cpus.contains(cpu));
            if !spared.is_empty() {
                let list = cpu_list(&spared);
                loss.note(LatencyNote::IsolatedCpusSpared { list });
            }
            cpus
        });
        ensure!(!cpus.is_empty(), "every online CPU is isolated; name those to watch with --cpus");
        let asked = args.period.unwrap_or(Timer::DEFAULT_PERIOD);
        let mut timer = Timer::start(asked, &cpus)?;
        let period = timer.period();
        let threshold = args.threshold.unwrap_or_else(|| Timer::default_threshold(period));
        if period > asked {
            notice(format_args!(
                "this machine cannot keep up with a tick every {asked}, so the period is {period}; \
                 the threshold is {threshold}"
            ));
        }
        timer.watch(threshold);
        let only = match args.tracer {
            Some(Tracer::Irqsoff) => Some(Hold::IrqsOff),
            Some(Tracer::Preemptoff) => Some(Hold::Reschedule),
            _ => None,
        };
        Ok(Self {
            collector: Collector::Timer { timer, only },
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
        })
    }

    pub fn describe(&self) -> LatencyRun {
        self.run.clone()
    }

    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        match &self.collector {
            Collector::Tracer { feed, .. } => feed.as_ref().map(Feed::descriptor),
            Collector::Timer { timer, .. } => Some(timer.descriptor()),
        }
    }

    pub fn status(&self) -> String {
        let (count, longest) = self.sections.so_far();
        format!("{count} sections over {}, the longest {longest}", self.run.threshold)
    }

    pub fn drain(&mut self) -> Result<()> {
        self.take_in(false)
    }

    fn take_in(&mut self, is_last: bool) -> Result<()> {
        let sections = &mut self.sections;
        match &mut self.collector {
            Collector::Timer { timer, only } => {
                for tick in timer.drain(sections.stacks()) {
                    if only.is_none_or(|hold| hold == tick.section.hold) {
                        let section = place_tick(sections.stacks(), tick);
                        sections.add(section);
                    }
                }
            }
            Collector::Tracer { tracer, feed, worst } => {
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

    /// Stops tracing. Also returns the kernel's text of the tracer's worst section.
    pub fn finish(mut self) -> Result<(Latency, Option<Vec<u8>>)> {
        self.loss.merge(match &mut self.collector {
            Collector::Timer { timer, .. } => timer.stop(),
            Collector::Tracer { feed, .. } => feed.as_ref().map(Feed::stop).unwrap_or_default(),
        });
        self.take_in(true)?;
        let mut text = None;
        if let Collector::Tracer { feed, worst: Some((_, trace)), .. } = self.collector {
            let steps = &mut LatencySteps::new(&mut self.sections);
            // Without a feed the analysis has had it already, and only its losses are wanted.
            let sink: &mut dyn holdup_formats::RecordSink =
                if feed.is_some() { steps } else { &mut |_: &holdup_formats::Record<'_>| {} };
            self.loss.merge(ftrace::read(&mut &trace[..], sink)?);
            text = Some(trace);
        }
        let mut latency = self.sections.finish();
        latency.loss.merge(self.loss);
        Ok((latency, text))
    }
}
