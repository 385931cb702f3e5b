//! A trace's events to standard output, one a line.

mod filter;
mod json;
mod writer;

use std::io::{self, IsTerminal};

use anyhow::{Context, Result};
use holdup_formats::print::{Options, Printer};
use holdup_formats::{Header, Record, RecordSink};

use crate::input::{Input, Progress};
use crate::notice;
use filter::Filter;
pub use filter::Selection;
use writer::Writer;

const CHUNK: usize = 256 << 10;

pub fn run(input: Input, selection: &Selection, options: Options, as_json: bool) -> Result<()> {
    if io::stdout().is_terminal() {
        input.progress.hide();
    }
    let mut lines = Lines {
        printer: Printer::new(options),
        as_json,
        filter: Filter::new(selection),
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
    Ok(())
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
