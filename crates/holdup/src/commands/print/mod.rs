//! `holdup print`: a trace's events, one a line.

mod filter;
mod json;
mod writer;

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::ValueEnum;
use holdup_formats::print::{Layout, Options, Printer};
use holdup_formats::{Header, Record, RecordSink};
use holdup_model::Timestamp;
use holdup_pipeline::input::{Input, Progress};

use crate::exit::{Outcome, notice};
use crate::input::InputArgs;
use filter::{Filter, FilterArgs};
use writer::Writer;

const CHUNK: usize = 256 << 10;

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

    /// Where the latency layouts' times start, in nanoseconds [default: the first event]
    #[arg(long, value_name = "NS")]
    origin: Option<u64>,

    /// Turn on one of the kernel's trace options. May be repeated
    #[arg(short = 'O', long = "option", value_name = "OPTION", value_delimiter = ',')]
    options: Vec<TraceOption>,

    #[command(flatten)]
    filter: FilterArgs,

    #[command(flatten)]
    input: InputArgs,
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
    if io::stdout().is_terminal() {
        input.progress.hide();
    }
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
    let mut lines = Lines {
        printer: Printer::new(options),
        as_json: args.json || args.format == Format::Json,
        filter: Filter::new(&args.filter),
        progress: input.progress.clone(),
        writer: Writer::start()?,
    };
    let name = input.name.clone();
    let read = input.records(&mut lines);
    lines.printer.finish();
    lines.writer.send(&mut lines.printer.out);
    lines.progress.hide();
    lines.writer.finish().context("cannot write to standard output")?;
    if let Some(failure) = lines.printer.failure {
        return Err(failure).with_context(|| format!("cannot print {}", name.as_str()));
    }
    let loss = read?;
    loss.notes.iter().map(holdup_render::notes::words).for_each(notice);
    if loss.events > 0 {
        notice(format_args!("events lost: {}", loss.events));
    }
    if !lines.filter.has_matched {
        notice(
            "no event passed the filters; `holdup report --view events` lists what the file has",
        );
    }
    Ok(Outcome::default())
}

struct Lines<'a> {
    printer: Printer,
    as_json: bool,
    filter: Filter<'a>,
    progress: Progress,
    writer: Writer,
}

impl RecordSink for Lines<'_> {
    fn header(&mut self, header: &Header) {
        self.printer.header(header);
    }

    fn record(&mut self, record: &Record<'_>) {
        if !self.filter.passes(record) {
            return;
        }
        if self.as_json {
            json::write(record, &mut self.printer.out);
        } else {
            self.printer.record(record);
        }
        let is_closed = self.printer.out.len() >= CHUNK && !self.writer.send(&mut self.printer.out);
        if is_closed || self.printer.failure.is_some() {
            self.progress.stop();
        }
    }
}
