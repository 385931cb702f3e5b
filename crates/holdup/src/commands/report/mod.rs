//! `holdup report`: opens the files, picks a view, and hands them to that view's module.

mod diff;
mod events;
mod functions;
mod latency;
mod requests;
mod schedule;
mod stacks;
mod syscalls;
mod view;
mod why;

use std::path::PathBuf;

use anyhow::Result;
use holdup_pipeline::input::Input;

use crate::exit::{Gate, Outcome, Usage};
use crate::function_table::TableArgs;
use crate::input::{DebugArgs, InputArgs};
use crate::output::{OutputArgs, Outputs};
use crate::question::{Question, RequestArgs};
use view::View;

const HELP: &str = "\
Formats, recognised by content:
  trace.dat; perf.data; holdup recordings; ftrace text from any tracer, trace-cmd report and
  systrace; trace_stat tables; perf script and perf trace text; the stacks of bcc's offwaketime,
  offcputime, wakeuptime, profile and stackcount; folded stacks. gzip, xz and zstd are unpacked.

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
    #[arg(long, conflicts_with_all = ["fail_over", "thread", "within", "busy", "late", "min", "folded", "slow", "port"])]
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
    question: Question,

    #[command(flatten)]
    requests: RequestArgs,

    #[command(flatten)]
    debug: DebugArgs,

    #[command(flatten)]
    output: OutputArgs,
}

impl Args {
    /// Refuses flags that the view would ignore.
    fn check(&self, view: View) -> Result<(), Usage> {
        let owners = [
            (
                View::Why,
                self.question.is_asked(),
                "--busy, --late, --thread, --within and --min belong",
            ),
            (View::Requests, self.requests.is_asked(), "--slow and --port belong"),
            (View::Stacks, self.stacks.is_given(), "-f, -d and -e belong"),
            (
                View::Functions,
                self.table.is_given()
                    || self.table.top.is_some() && !matches!(view, View::Why | View::Requests),
                "--sort, --top and the other flags of a function table belong",
            ),
        ];
        match owners.into_iter().find(|&(owner, given, _)| given && owner != view) {
            Some((owner, _, flags)) => {
                Err(Usage(format!("{flags} to the {owner} view, and this is the {view} view")))
            }
            None => Ok(()),
        }
    }
}

pub fn run(args: &Args) -> Result<Outcome> {
    let outputs = Outputs { host: None, ..args.output.open()? };
    let mut read = args.files.iter().map(PathBuf::as_path).chain(args.input.options().kallsyms);
    read.try_for_each(|input| outputs.check_apart_from_path(input))?;
    holdup_pipeline::live::raise_file_limit();
    if args.diff {
        return diff::run(args, &outputs);
    }
    let mut inputs = Vec::new();
    for path in &args.files {
        inputs.extend(Input::open_all(path, args.input.options())?);
    }
    let implied = (args.stacks.folded || args.stacks.event.is_some()).then_some(View::Stacks);
    let implied = implied.or(args.requests.is_asked().then_some(View::Requests));
    let asked = args.view.or(implied).or(args.question.is_asked().then_some(View::Why));
    let view = asked.or_else(|| View::best_for(&inputs, |_| true)).unwrap_or(View::Events);
    args.check(view)?;
    match view {
        View::Why => why::run(args, inputs, &outputs),
        View::Requests => requests::run(args, inputs, &outputs),
        View::Functions => functions::run(args, inputs, &outputs),
        View::Latency => latency::run(args, inputs, &outputs),
        View::Stacks => stacks::run(args, inputs, outputs),
        View::Events => events::run(args, inputs, &outputs),
        View::Syscalls => syscalls::run(args, inputs, &outputs),
    }
}
