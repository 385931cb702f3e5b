//! `holdup funcs`: how often and how long functions run.

mod kernel;
mod locate;
mod method;
mod pattern;
mod table;
mod user;
mod watch;

use anyhow::{Result, bail};
use holdup_capture::Target;
use holdup_capture::funcs::{Job, KernelFunction, ProfilerOptions};
use holdup_capture::tracefs::Tracefs;
use holdup_model::{Loss, Nanos};
use holdup_render::FunctionsReport;

pub use table::TableArgs;

use crate::exit::{Gate, Outcome, Usage};
use crate::live::{Session, StopArgs, Subject, TargetArgs, percent};
use crate::output::{OutputArgs, Outputs};
use method::Method;
use pattern::{Pattern, Place};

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
    method: Method,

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
        let method = match self.method {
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
}

pub fn run(args: &Args) -> Result<Outcome> {
    let outputs = args.output.open()?.without_timeline()?;
    let method = args.method(&outputs)?;
    let subject = args.target.subject()?.unwrap_or(Subject::Running(Target::All));
    let (of_user, of_kernel): (Vec<_>, Vec<_>) =
        args.patterns.iter().partition(|pattern| matches!(pattern.place, Place::File(_)));
    method.check(!of_kernel.is_empty(), !of_user.is_empty())?;

    let mut notes = Loss::default();
    let user = user::select(&of_user, &subject, &mut notes)?;
    let available = match of_kernel.first() {
        Some(pattern) => {
            Tracefs::open().and_then(|tracefs| KernelFunction::all(&tracefs)).map_err(|error| {
                anyhow::anyhow!(
                    "{:#}; for a program's function write PATH:{}",
                    anyhow::Error::from(error),
                    pattern.glob
                )
            })?
        }
        None => Vec::new(),
    };
    let kernel = kernel::select(&of_kernel, &available, &mut notes)?;

    let mut session = Session::prepare(subject, args.stop.limit)?;
    let (target, detail) = (session.target().clone(), args.table.detail(&outputs));
    let job = Job { target, kernel, available, user, detail };
    let options =
        ProfilerOptions { sleep_time: !args.no_sleep_time, graph_time: !args.no_graph_time };
    let backend = method.start(&job, options, &mut notes)?;
    let finished = watch::run(args, &outputs, &mut session, backend)?;
    let outcome = session.finish();

    let watch::Finished { mut table, run } = finished;
    notes.merge(table.loss);
    table.loss = notes;
    let longest = table.longest().unwrap_or_default();
    outputs.write(&FunctionsReport::new(table, args.table.layout(), Some(run)))?;
    Ok(args.gate.judge(longest, outcome))
}
