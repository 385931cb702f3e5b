//! `holdup funcs`: how often and how long functions run.

mod method;

use anyhow::{Result, bail};
use holdup_capture::Target;
use holdup_capture::funcs::ProfilerOptions;
use holdup_model::Nanos;
use holdup_pipeline::Usage;
use holdup_pipeline::funcs::{Method, Pattern, Profiled, Profiling, ProfilingOptions, Selection};
use holdup_pipeline::live::Tracee;
use holdup_pipeline::output::Outputs;
use holdup_render::Format;

use crate::exit::{Gate, Outcome};
use crate::function_table::TableArgs;
use crate::live::{self, StopArgs, TargetArgs, percent};
use crate::output::OutputArgs;
use method::MethodArg;

const SHORTEST_INTERVAL: Nanos = Nanos::from_millis(50);

const HELP: &str = "\
Examples:
  holdup funcs 'vfs_*' --for 5s                  Kernel functions, system-wide
  holdup funcs '*:mod:ext4' --tree -- sync       A module's functions, as a call tree
  holdup funcs '*' -o kernel.svg -- ls           All that the kernel does for a command
  holdup funcs './app:shop::*' -- ./app          A program's own functions
  holdup funcs libc:fsync -p 1234 --callers      The stacks of the slowest calls
  holdup funcs do_sys_openat2 --hist --interval 1s";

/// How often and how long does each function run, on and off the CPU?
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Args {
    /// A kernel function or glob ('vfs_*', '*', '*:mod:ext4'), or PATH:GLOB for a program or
    /// library. Without a PATH before the colon, the target's own program
    #[arg(value_name = "PATTERN", required = true)]
    patterns: Vec<Pattern>,

    /// The back end
    #[arg(long, default_value = "auto")]
    method: MethodArg,

    /// Time user functions by replacing their return addresses. That is cheaper and times them
    /// all, but can crash or corrupt a program that throws, cancels threads or switches stacks
    #[arg(long)]
    return_probes: bool,

    /// Also print the table of each interval of this length, such as 1s
    #[arg(short, long, value_name = "DURATION", value_parser = seconds)]
    interval: Option<Nanos>,

    /// Stop profiling once the hits cost more than this share of a CPU
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    max_overhead: Option<f64>,

    /// With the kernel's profiler: leave time off the CPU out of Time
    #[arg(long)]
    no_sleep_time: bool,

    /// With the kernel's profiler: leave profiled callees out of Time
    #[arg(long)]
    no_graph_time: bool,

    #[command(flatten)]
    stop: StopArgs,

    #[command(flatten)]
    gate: Gate,

    #[command(flatten)]
    target: TargetArgs,

    #[command(flatten)]
    table: TableArgs,

    #[command(flatten)]
    output: OutputArgs,
}

/// A bare number is seconds, as in funclatency.
fn seconds(text: &str) -> Result<Nanos, String> {
    match Nanos::parse(text, Some(Nanos::from_millis(1000))) {
        Ok(length) if length < SHORTEST_INTERVAL => {
            Err(format!("the least is {SHORTEST_INTERVAL}"))
        }
        parsed => parsed.map_err(|error| error.to_string()),
    }
}

impl Args {
    fn method(&self, outputs: &Outputs) -> Result<Method> {
        let method = match self.method.into() {
            method if !(self.no_sleep_time || self.no_graph_time) => method,
            Method::Auto | Method::Profiler => Method::Profiler,
            _ => bail!(Usage("--no-sleep-time and --no-graph-time are options of --method profiler; the other methods show Self and On-CPU".into())),
        };
        let wanted = (self.table.needs_calls())
            .or(self.gate.fail_over.map(|_| "--fail-over"))
            .or(self.table.detail(outputs).tree.then_some("that output format"));
        if let (Method::Profiler, Some(flag)) = (method, wanted) {
            bail!(Usage(format!(
                "the kernel's profiler keeps only sums, and {flag} needs single calls; leave --method out"
            )));
        }
        Ok(method)
    }

    fn options(&self, outputs: &Outputs) -> ProfilingOptions {
        ProfilingOptions {
            detail: self.table.detail(outputs),
            profiler: ProfilerOptions {
                sleep_time: !self.no_sleep_time,
                graph_time: !self.no_graph_time,
            },
            layout: self.table.layout(),
            interval: self.interval,
            interval_format: outputs.stdout.unwrap_or(Format::Text),
            max_overhead: self.max_overhead,
        }
    }
}

pub fn run(args: &Args) -> Result<Outcome> {
    let outputs = args.output.open()?.without_timeline()?;
    let method = args.method(&outputs)?;
    let tracee = args.target.tracee()?.unwrap_or(Tracee::Running(Target::All));
    let selection = Selection::new(&args.patterns, method, args.return_probes, &tracee)?;
    selection.files().try_for_each(|file| outputs.check_apart_from(&file.metadata()?))?;
    live::run(tracee, args.stop.limit, |session| {
        if args.interval.is_some() {
            session.hide_status();
        }
        let mut profiling = Profiling::start(selection, session.target(), args.options(&outputs))?;
        session.run(&mut profiling)?;
        let Profiled { report, longest_call, interval_error } = profiling.finish()?;
        outputs.write(&report)?;
        interval_error.map_or(Ok(()), Err)?;
        Ok(args.gate.judge(longest_call, Outcome::default()))
    })
}
