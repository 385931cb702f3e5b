//! `holdup report`: opens the files, picks a view, and hands them to that view's module.

mod diff;
mod events;
mod functions;
mod latency;
mod stacks;
mod view;

use std::path::PathBuf;

use anyhow::Result;

use super::funcs::TableArgs;
use crate::exit::{Gate, Outcome};
use crate::input::{Input, InputArgs};
use crate::output::OutputArgs;
use view::View;

const HELP: &str = "\
Formats, recognised by content:
  trace.dat; perf.data; holdup recordings; ftrace text from any tracer, trace-cmd report and
  systrace; trace_stat tables; perf script and perf trace text; bcc's offwaketime, offcputime and
  wakeuptime text; folded stacks. Files that end in .gz, .xz or .zst are unpacked.

Examples:
  holdup report irqsoff.txt                      Explain a latency trace
  holdup report trace.dat                        The most useful view of what it holds
  holdup report trace.dat --view events          Count its events
  holdup report perf.data -o flame.svg           A flame graph
  holdup report trace_stat/                      One function table for all CPUs
  holdup report --diff old.json new.json         What changed
  holdup report trace.txt.xz --from 12.5 --to 13 Only that half second";

/// The same answers from a file, without root
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Args {
    /// Traces to read. A directory stands for its files, and - for standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,

    /// What to report [default: the most useful view that the file allows]
    #[arg(long, value_name = "KIND")]
    view: Option<View>,

    /// Show what changed from the first FILE to the second: function tables or stacks, also as
    /// holdup's own JSON. With -o .svg, a differential flame graph
    #[arg(long, conflicts_with = "fail_over")]
    diff: bool,

    #[command(flatten)]
    input: InputArgs,

    #[command(flatten)]
    gate: Gate,

    #[command(flatten)]
    table: TableArgs,

    #[command(flatten)]
    stacks: stacks::StacksArgs,

    #[command(flatten)]
    output: OutputArgs,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let outputs = args.output.open()?;
    if args.diff {
        return diff::run(args, &outputs);
    }
    let mut inputs = Vec::new();
    for path in &args.files {
        inputs.extend(Input::open_all(path, &args.input)?);
    }
    let implied = (args.stacks.folded || args.stacks.event.is_some()).then_some(View::Stacks);
    match args.view.or(implied).unwrap_or_else(|| View::offered_by(&inputs[0])[0]) {
        View::Functions => functions::run(args, inputs, &outputs),
        View::Latency => latency::run(args, inputs, &outputs),
        View::Stacks => stacks::run(args, inputs, outputs),
        View::Events => events::run(args, inputs, &outputs),
        view => Err(view.lacking()),
    }
}
