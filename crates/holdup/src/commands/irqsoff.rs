//! `holdup irqsoff`: what kept interrupts or preemption off.

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use holdup_capture::latency::{Timer, Tracer};
use holdup_capture::{Target, perf};
use holdup_model::{Cpu, Hold, Nanos};
use holdup_pipeline::latency::{self, LatencyOptions, LatencyWatch, cpu_list};
use holdup_pipeline::live::Tracee;
use holdup_pipeline::output::Destination;
use holdup_pipeline::{Usage, notice};

use crate::exit::{Gate, Outcome};
use crate::live::{self, StopArgs};
use crate::output::OutputArgs;

const HELP: &str = "\
Examples:
  holdup irqsoff --for 30s                       What kept interrupts off, on any kernel
  holdup irqsoff --threshold 50us -- ./load.sh   Sections over 50 us while a command runs
  holdup irqsoff --tracer wakeup_rt --cpus 2-3   What kept real-time threads waiting there
  holdup irqsoff --functions --save worst.txt    The calls inside, and the kernel's own trace
  holdup irqsoff --for 10m --fail-over 200us     A gate for CI: status 3 if any was longer";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Method {
    /// The tracer if this kernel has it, else the timer
    Auto,
    /// The kernel's latency tracer and its preemptirq events: exact, and rarely built in
    Tracer,
    /// A timer on each CPU that notices when it is late: any kernel with BTF
    Timer,
}

/// What kept interrupts or preemption off
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Args {
    /// What to measure [default: irqsoff; the timer also reports reschedules held off]
    #[arg(long, value_name = "NAME", value_parser = tracer_names())]
    tracer: Option<Tracer>,

    /// How to measure
    #[arg(long, default_value = "auto")]
    method: Method,

    /// Keep every section that is longer than this [default: 100us. For the timer, at least its
    /// period, and 15ms under emulation]
    #[arg(long, value_name = "DURATION")]
    threshold: Option<Nanos>,

    /// The CPUs to watch, such as 0,2-3 [default: all; the timer spares isolated and nohz_full CPUs]
    #[arg(long, value_name = "LIST")]
    cpus: Option<String>,

    /// Trace the calls inside each section, which lengthens it. Needs the tracer
    #[arg(long)]
    functions: bool,

    /// The timer's period. It is lengthened where the machine cannot keep up [default: 100us]
    #[arg(long, value_name = "DURATION")]
    period: Option<Nanos>,

    /// Save the worst trace in the kernel's own text. Needs the tracer
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,

    #[command(flatten)]
    stop: StopArgs,

    #[command(flatten)]
    gate: Gate,

    /// Run this command meanwhile, and stop when it ends. The whole system is watched
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,

    #[command(flatten)]
    output: OutputArgs,
}

fn tracer_names() -> impl TypedValueParser<Value = Tracer> {
    PossibleValuesParser::new(Tracer::ALL.map(Tracer::name))
        .try_map(|name| Tracer::ALL.into_iter().find(|t| t.name() == name).ok_or("no such tracer"))
}

impl Args {
    fn needs_tracer(&self) -> bool {
        let follows_wakeups = self.tracer.is_some_and(|tracer| tracer.hold() == Hold::Wakeup);
        self.functions || self.save.is_some() || follows_wakeups
    }

    fn check(&self) -> Result<(), Usage> {
        let usage = |why: &str| Err(Usage(why.to_owned()));
        if self.method == Method::Timer && self.needs_tracer() {
            return usage(
                "--functions, --save and the wakeup tracers need the kernel's tracer; leave out --method timer",
            );
        }
        if (self.method == Method::Tracer || self.needs_tracer()) && self.period.is_some() {
            return usage(
                "--period belongs to the timer, and the other flags ask for the kernel's tracer",
            );
        }
        let periods = Timer::SHORTEST_PERIOD..=Nanos::from_millis(1000);
        match self.period {
            Some(period) if !periods.contains(&period) => usage("--period must be from 10us to 1s"),
            _ => Ok(()),
        }
    }

    fn options(&self) -> Result<LatencyOptions> {
        self.check()?;
        let method = match self.method {
            Method::Auto if self.period.is_some() => latency::Method::Timer,
            Method::Auto if self.needs_tracer() => latency::Method::Tracer,
            Method::Auto => latency::Method::Auto,
            Method::Tracer => latency::Method::Tracer,
            Method::Timer => latency::Method::Timer,
        };
        Ok(LatencyOptions {
            method,
            tracer: self.tracer,
            threshold: self.threshold,
            cpus: self.chosen_cpus()?,
            functions: self.functions,
            period: self.period,
        })
    }

    fn chosen_cpus(&self) -> Result<Option<Vec<Cpu>>> {
        let Some(list) = &self.cpus else { return Ok(None) };
        let mut cpus = perf::parse_cpus(list)
            .ok_or_else(|| Usage(format!("--cpus takes a list such as 0,2-3, and not {list}")))?;
        cpus.sort();
        cpus.dedup();
        let online = perf::cpus("online");
        if let Some(absent) = cpus.iter().find(|cpu| !online.contains(cpu)) {
            bail!("CPU {absent} is not online; these are: {}", cpu_list(&online));
        }
        Ok(Some(cpus))
    }
}

pub fn run(args: &Args) -> Result<Outcome> {
    let options = args.options()?;
    let outputs = args.output.open()?.without_causes()?;
    let save = args.save.as_deref().map(Destination::check).transpose()?;
    let tracee = match &args.command[..] {
        [] => Tracee::Running(Target::All),
        words => Tracee::Command(words.to_vec()),
    };
    live::run(tracee, args.stop.limit, |session| {
        let mut watch = LatencyWatch::start(&options)?;
        session.run(&mut watch)?;
        let (report, trace) = watch.finish()?;
        let saved = save.map_or(Ok(()), |to| write_trace(trace, &to));
        outputs.write(&report)?;
        saved?;
        Ok(args.gate.judge(report.worst(), Outcome::default()))
    })
}

fn write_trace(trace: Option<Vec<u8>>, to: &Destination) -> Result<()> {
    let Some(trace) = trace else {
        notice("nothing was saved: the tracer kept no section over the threshold");
        return Ok(());
    };
    let pending = to.begin()?;
    pending.file()?.write_all(&trace).with_context(|| to.failure())?;
    pending.commit()
}
