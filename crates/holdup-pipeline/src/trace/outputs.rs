//! Which outputs get the lines, and which the summary.

use std::io::{self, BufWriter, IsTerminal, Write};

use anstream::StripStream;
use anyhow::{Context, Result};
use holdup_model::Timestamp;
use holdup_render::{Format, FrameStyle, LineWriter, SyscallsReport};

use super::lines::Writer;
use crate::output::{Destination, Outputs, Pending};

const BUFFER: usize = 256 << 10;

/// What text and JSON outputs get. The other formats always get the sums by stack.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum View {
    Lines,
    Summary,
    LinesAndSummary,
}

pub struct TraceOutputs {
    view: View,
    pub(super) summary: Outputs,
    line_files: Vec<(Format, Destination)>,
    /// Lines of JSON go to standard output, and lines of text to standard error, as in perf and strace.
    line_stream: Option<Format>,
}

fn takes_lines(format: Format) -> bool {
    matches!(format, Format::Text | Format::Json)
}

impl TraceOutputs {
    pub fn new(mut all: Outputs, view: View) -> Self {
        let has_lines = view != View::Summary;
        let line_files =
            all.files.extract_if(.., |file| has_lines && takes_lines(file.0)).collect();
        let line_stream = all.stdout.filter(|_| has_lines);
        all.stdout = all.stdout.filter(|_| view != View::Lines);
        Self { view, summary: all, line_files, line_stream }
    }

    pub fn needs_lines(&self) -> bool {
        self.line_stream.is_some() || !self.line_files.is_empty()
    }

    pub fn needs_sums(&self) -> bool {
        self.view != View::Lines || self.needs_stacks()
    }

    /// Whether one is a flame graph or a profile.
    pub fn needs_stacks(&self) -> bool {
        !self.summary.formats().all(takes_lines)
    }

    pub(super) fn has_lines_on_terminal(&self) -> bool {
        match self.line_stream {
            Some(Format::Json) => io::stdout().is_terminal(),
            Some(_) => io::stderr().is_terminal(),
            None => false,
        }
    }

    pub(super) fn begin_line_files(&self) -> Result<Vec<Pending<'_>>> {
        self.line_files.iter().map(|(_, file)| file.begin()).collect()
    }

    /// One for each of `begin_line_files`, and then the stream's.
    pub(super) fn line_writers(
        &self,
        files: &[Pending<'_>],
        frames: FrameStyle,
        origin: Timestamp,
    ) -> Result<Vec<Writer>> {
        let writer = |format, out: Box<dyn Write + Send>| {
            let buffered: Box<dyn Write + Send> = Box::new(BufWriter::with_capacity(BUFFER, out));
            LineWriter::new(buffered, format == Format::Json, frames, origin)
        };
        let mut writers = Vec::new();
        for ((format, _), file) in self.line_files.iter().zip(files) {
            writers.push(writer(*format, Box::new(file.file()?)));
        }
        writers.extend(self.line_stream.map(|format| match format {
            Format::Json => writer(format, Box::new(io::stdout())),
            _ => writer(format, Box::new(io::stderr())),
        }));
        Ok(writers)
    }

    /// Ends each file of lines with the summary, if the view has both.
    pub(super) fn append_summary(
        &self,
        report: &SyscallsReport,
        writers: &mut [Writer],
    ) -> Result<()> {
        if self.view != View::LinesAndSummary {
            return Ok(());
        }
        for ((format, file), writer) in self.line_files.iter().zip(writers) {
            let out: &mut dyn Write = writer.out();
            holdup_render::write(report, *format, &mut StripStream::new(&mut *out))
                .with_context(|| file.failure())?;
            out.flush().with_context(|| file.failure())?;
        }
        Ok(())
    }
}
