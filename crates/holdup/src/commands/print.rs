//! `holdup print`: a trace's events, one a line.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;
use holdup_formats::print::{Layout, Options};
use holdup_model::{Nanos, Timestamp};
use holdup_pipeline::input::Input;
use holdup_pipeline::print::{self, Selection};

use crate::exit::Outcome;
use crate::input::InputArgs;

const HELP: &str = "\
Examples:
  holdup print trace.dat                              As the kernel's trace file shows it
  holdup print trace.dat --format latency --cpu 1     One CPU, with flags and delay marks
  holdup print trace.dat -e 'sched:*' --from 12.5     Scheduler events from 12.5 s on
  holdup print trace.dat -O sym-offset -O sym-addr    Functions with offsets and addresses
  holdup print perf.data --format json | jq .fields   One object a line";

/// A trace's events in one of the kernel's layouts
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Args {
    /// The trace: trace.dat, perf.data or text. - is standard input
    file: PathBuf,

    #[arg(
        long,
        value_enum,
        default_value_t,
        value_name = "LAYOUT",
        help = "How to print each event"
    )]
    format: Format,

    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,

    /// Where the latency layouts' times start, such as 199.5s. A bare number is nanoseconds
    /// [default: the first event]
    #[arg(long, value_name = "TIME", value_parser = origin)]
    origin: Option<u64>,

    /// Turn on one of the kernel's trace options. May be repeated
    #[arg(short = 'O', long = "option", value_name = "OPTION", value_delimiter = ',')]
    options: Vec<TraceOption>,

    #[command(flatten)]
    filter: FilterArgs,

    #[command(flatten)]
    input: InputArgs,
}

#[derive(clap::Args)]
struct FilterArgs {
    /// Only these CPUs, such as 0,2-3
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = range)]
    cpu: Vec<RangeInclusive<u32>>,

    /// Only these threads, or processes where the trace knows them
    #[arg(short, long, value_name = "LIST", value_delimiter = ',')]
    pid: Vec<u32>,

    /// Only these events: NAME, SYSTEM or SYSTEM:NAME, with * and ?. May be repeated
    #[arg(short, long, value_name = "LIST", value_delimiter = ',')]
    event: Vec<String>,
}

fn origin(text: &str) -> Result<u64, String> {
    // Whole nanoseconds stay exact, however long the machine has been up.
    let exact = text.strip_suffix("ns").unwrap_or(text).parse().ok();
    exact
        .or_else(|| Some(Nanos::parse(text, None).ok()?.0))
        .ok_or_else(|| "give a time with a unit, such as 199.5s, or whole nanoseconds".into())
}

fn range(text: &str) -> Result<RangeInclusive<u32>, std::num::ParseIntError> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Ok(first.parse()?..=last.parse()?)
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
enum Format {
    /// The kernel's trace file
    #[default]
    Default,
    /// With latency-format on: times from the start, and delay marks
    Latency,
    /// With latency-format and verbose on
    Verbose,
    /// Numbers in place of names
    Raw,
    /// The same in hexadecimal
    Hex,
    /// The same as bytes
    Bin,
    /// One object a line
    Json,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum TraceOption {
    /// Markers and trace_printk without the context columns
    PrintkMsgOnly,
    /// Functions as name+offset/size
    SymOffset,
    /// Functions with their addresses
    SymAddr,
    /// User stack frames as file and offset, if recorded with --proc-map
    SymUserobj,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let input = Input::open(&args.file, args.input.options())?;
    let layout = match args.format {
        Format::Default | Format::Json => Layout::Default,
        Format::Latency => Layout::Latency,
        Format::Verbose => Layout::Verbose,
        Format::Raw => Layout::Raw,
        Format::Hex => Layout::Hex,
        Format::Bin => Layout::Bin,
    };
    let has = |option| args.options.contains(&option);
    let options = Options {
        layout,
        origin: args.origin.map(Timestamp),
        message_only: has(TraceOption::PrintkMsgOnly),
        symbol_offsets: has(TraceOption::SymOffset),
        symbol_addresses: has(TraceOption::SymAddr),
        user_objects: has(TraceOption::SymUserobj),
    };
    let FilterArgs { cpu, pid, event } = &args.filter;
    let selection = Selection { cpus: cpu.clone(), ids: pid.clone(), events: event.clone() };
    print::run(input, &selection, options, args.json || args.format == Format::Json)?;
    Ok(Outcome::default())
}
