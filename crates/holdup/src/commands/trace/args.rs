//! The flags of `holdup trace`, which are perf trace's.

use anyhow::Result;
use holdup_capture::trace::TraceOptions;
use holdup_capture::{Target, perf};
use holdup_model::{Cpu, Nanos, ParseDurationError};
use holdup_pipeline::live::Tracee;
use holdup_pipeline::trace::{EventSelection, TraceOutputs, View};
use holdup_render::{FrameStyle, SyscallsLayout};
use holdup_symbols::Method;

use crate::exit::{Gate, Usage};
use crate::live::{StackArgs, StopArgs, TargetArgs, size};
use crate::output::OutputArgs;

const EXAMPLES: &str = "Examples:
  sudo holdup trace ls -l                                   every call of a command
  sudo holdup trace -e %file --failure --call-graph dwarf make   who looks for missing files
  sudo holdup trace -p 1234 --duration 10 --call-graph dwarf --lines   calls of over 10 ms, by source line
  sudo holdup trace -s -p 1234 --for 10s                    a summary with percentiles
  sudo holdup trace -o calls.svg ./server                   time in system calls as a flame graph";

/// Show system calls with their arguments, whole call chains, and who woke them
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, infer_long_args = true)]
#[command(mut_arg("command", |command| command.last(false).trailing_var_arg(true)))]
#[command(mut_arg("cgroup", |cgroup| cgroup.short('G')), mut_arg("all", |all| all.alias("all-cpus")))]
pub struct Args {
    /// Calls, globs, classes (%file, %net) and tracepoints (sched:sched_switch). After a !, all calls but those
    #[arg(short, long, visible_alias = "expr", value_name = "NAME[,NAME]")]
    event: Vec<String>,

    /// Trace page faults too
    #[arg(short = 'F', long, value_name = "KIND", num_args = 0..=1, default_missing_value = "maj")]
    pf: Option<Faults>,

    /// Leave out system calls
    #[arg(long)]
    no_syscalls: bool,

    /// Only on these CPUs, such as 0-3,8. Without a target, the whole system
    #[arg(short = 'C', long, value_name = "LIST", value_parser = cpus)]
    cpu: Option<std::vec::Vec<Cpu>>,

    /// Only calls that took longer. A bare number is milliseconds
    #[arg(long, value_parser = millis)]
    duration: Option<Nanos>,

    /// Only calls that failed
    #[arg(long)]
    failure: bool,

    /// Stop after this many events
    #[arg(long, value_name = "N")]
    pub max_events: Option<u64>,

    /// Leave out the processes that the target starts
    #[arg(long)]
    no_inherit: bool,

    /// Only a summary, added up in the kernel
    #[arg(short, long)]
    summary: bool,

    /// The lines, and then the summary
    #[arg(short = 'S', long)]
    with_summary: bool,

    /// List each call's errors in the summary. Implies -s, unless -S is given
    #[arg(long)]
    errno_summary: bool,

    /// Add a table for each thread to the summary
    #[arg(long)]
    per_thread: bool,

    /// Show call chains, from unwind tables or frame pointers. SIZE bounds the copy of the stack
    #[arg(long, value_name = "dwarf|fp[,SIZE]", value_parser = call_graph)]
    call_graph: Option<(Method, Option<u32>)>,

    /// Show only this many of the innermost frames. Implies --call-graph dwarf
    #[arg(long, value_name = "N")]
    max_stack: Option<usize>,

    /// Add the kernel's frames, from where the call blocked. Implies --call-graph dwarf
    #[arg(long)]
    kernel_syscall_graph: bool,

    /// Add each frame's file and line. Implies --call-graph dwarf
    #[arg(long)]
    lines: bool,

    /// Show up to this many bytes of the data that is read and written
    #[arg(long, value_name = "BYTES", num_args = 0..=1, require_equals = true, default_missing_value = "64")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=4096))]
    buffers: Option<u32>,

    /// Times on the monotonic clock, not from the start of the trace
    #[arg(short = 'T', long)]
    pub time: bool,

    /// The size of the kernel's buffer, in pages or with a unit (B, K, M, G)
    #[arg(short, long, value_name = "PAGES", value_parser = pages)]
    mmap_pages: Option<u32>,

    #[command(flatten)]
    pub stop: StopArgs,

    #[command(flatten)]
    pub gate: Gate,

    #[command(flatten)]
    target: TargetArgs,

    #[command(flatten)]
    stacks: StackArgs,

    #[command(flatten)]
    pub output: OutputArgs,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq, Eq)]
enum Faults {
    All,
    Maj,
    Min,
}

fn cpus(text: &str) -> Result<Vec<Cpu>, String> {
    let cpus = perf::parse_cpus(text).ok_or("write a list such as 0-3,8")?;
    let online = perf::cpus("online");
    cpus.iter()
        .find(|cpu| !online.contains(cpu))
        .map_or(Ok(()), |cpu| Err(format!("CPU {cpu} is not online")))?;
    Ok(cpus)
}

fn millis(text: &str) -> Result<Nanos, ParseDurationError> {
    Nanos::parse(text, Some(Nanos::from_millis(1)))
}

fn pages(text: &str) -> Result<u32, String> {
    size(
        &text
            .parse::<u64>()
            .map_or(text.to_owned(), |pages| format!("{}K", pages.saturating_mul(4))),
    )
}

fn call_graph(text: &str) -> Result<(Method, Option<u32>), String> {
    let (method, bytes) =
        text.split_once(',').map_or((text, None), |(method, bytes)| (method, Some(bytes)));
    match method {
        "dwarf" => Ok((Method::Tables, bytes.map(size).transpose()?)),
        "fp" => Ok((Method::FramePointers, bytes.map(size).transpose()?)),
        _ => Err("write dwarf or fp".into()),
    }
}

impl Args {
    pub fn tracee(&self) -> Result<Tracee> {
        match (self.target.tracee()?, &self.cpu) {
            (None, Some(_)) => Ok(Tracee::Running(Target::All)),
            _ => self.target.required(),
        }
    }

    pub fn view(&self) -> View {
        if self.with_summary {
            View::LinesAndSummary
        } else if self.summary || self.errno_summary || self.per_thread {
            View::Summary
        } else {
            View::Lines
        }
    }

    pub fn events(&self) -> Result<EventSelection> {
        EventSelection::parse(&self.event, self.no_syscalls)
    }

    pub fn wants_stacks(&self) -> bool {
        self.call_graph.is_some()
            || self.max_stack.is_some()
            || self.kernel_syscall_graph
            || self.lines
    }

    pub fn layout(&self) -> SyscallsLayout {
        let frames = FrameStyle { limit: self.max_stack, sources: self.lines };
        SyscallsLayout { per_thread: self.per_thread, errors: self.errno_summary, frames }
    }

    pub fn options(&self, events: &EventSelection, outputs: &TraceOutputs) -> Result<TraceOptions> {
        let lines = outputs.needs_lines();
        if !lines
            && (self.pf.is_some() || !events.tracepoints.is_empty() || self.max_events.is_some())
        {
            return Err(Usage("a summary has only system calls, all of them; use -S with -F, tracepoints or --max-events".into()).into());
        }
        let defaults = TraceOptions::default();
        let mut engine = self.stacks.options();
        let (method, bytes) = self.call_graph.unwrap_or_default();
        engine.unwind.method = method;
        engine.max_copy = bytes.unwrap_or(engine.max_copy);
        // A fault's line names the function that it happened in.
        engine.user_stacks = self.wants_stacks() || outputs.needs_stacks() || self.pf.is_some();
        engine.follow_children = !self.no_inherit && self.target.tid.is_empty();
        // A large program that starts, such as a browser, makes tens of megabytes of new stacks at once.
        let for_stacks = engine.user_stacks.then(|| holdup_capture::default_buffer(64 << 20));
        engine.ring_size = self.mmap_pages.or(for_stacks).unwrap_or(defaults.engine.ring_size);
        Ok(TraceOptions {
            engine,
            calls: events.calls.clone(),
            tracepoints: events.tracepoints.iter().map(|format| format.id).collect(),
            minor_faults: self.pf.is_some_and(|faults| faults != Faults::Maj),
            major_faults: self.pf.is_some_and(|faults| faults != Faults::Min),
            cpus: self.cpu.clone().unwrap_or_default(),
            shortest: self.duration.unwrap_or_default(),
            failures_only: self.failure,
            kernel_stacks: self.kernel_syscall_graph,
            buffer_bytes: self.buffers.unwrap_or(0),
            lines,
            sums: outputs.needs_sums(),
        })
    }
}
