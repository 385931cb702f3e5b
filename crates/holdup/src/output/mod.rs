//! Where a report goes: `--json` and `-o`.

mod destination;

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anstream::{AutoStream, StripStream};
use anyhow::{Context, Result};
use holdup_render::{Format, Report};

pub use destination::Destination;

use crate::exit::is_closed_pipe;

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct OutputArgs {
    /// JSON on standard output instead of text
    #[arg(long)]
    pub json: bool,

    /// Write there, in the format that the ending names: .json, .folded, .svg, .html, .pb.gz
    /// (pprof), .pftrace (Perfetto), or else text. May be repeated
    #[arg(short, long, value_name = "FILE")]
    pub output: Vec<PathBuf>,
}

pub struct Outputs {
    pub stdout: Option<Format>,
    pub files: Vec<(Format, Destination)>,
}

impl OutputArgs {
    /// Checks that every file can be written. Call it before any tracing starts.
    pub fn open(&self) -> Result<Outputs> {
        let stdout = if self.json {
            Some(Format::Json)
        } else {
            self.output.is_empty().then_some(Format::Text)
        };
        let files =
            self.output.iter().map(|path| Ok((Format::of(path), Destination::check(path)?)));
        Ok(Outputs { stdout, files: files.collect::<Result<_>>()? })
    }
}

impl Outputs {
    pub fn formats(&self) -> impl Iterator<Item = Format> {
        self.stdout.into_iter().chain(self.files.iter().map(|file| file.0))
    }

    /// For a flag that picks another layout of text, on standard output or in a file.
    pub fn instead_of_text(&mut self, layout: Format) {
        let formats = self.stdout.iter_mut().chain(self.files.iter_mut().map(|file| &mut file.0));
        formats.filter(|format| **format == Format::Text).for_each(|format| *format = layout);
    }

    /// Tries every output even if one fails, since a live run cannot be repeated.
    pub fn write(&self, report: &dyn Report) -> Result<()> {
        let mut results: Vec<_> =
            self.files.iter().map(|(format, to)| write_file(report, *format, to)).collect();
        results.extend(self.stdout.map(|format| write_stdout(report, format)));
        if !self.formats().all(Format::shows_loss) && self.stdout != Some(Format::Text) {
            let _ = Format::footer(report, &mut anstream::stderr());
        }
        results.into_iter().filter(|result| !result.as_ref().is_err_and(is_closed_pipe)).collect()
    }
}

fn write_file(report: &dyn Report, format: Format, to: &Destination) -> Result<()> {
    let pending = to.begin()?;
    let file: &mut dyn Write = &mut BufWriter::new(pending.file()?);
    let mut write = || -> Result<()> {
        match format {
            Format::Text => {
                holdup_render::write(report, format, &mut StripStream::new(&mut *file))?
            }
            _ => holdup_render::write(report, format, file)?,
        }
        Ok(file.flush()?)
    };
    write().with_context(|| to.failure())?;
    pending.commit()
}

fn write_stdout(report: &dyn Report, format: Format) -> Result<()> {
    let colour = AutoStream::choice(&io::stdout());
    let buffered: &mut dyn Write = &mut BufWriter::new(io::stdout().lock());
    match format {
        Format::Text => {
            holdup_render::write(report, format, &mut AutoStream::new(&mut *buffered, colour))?
        }
        _ => holdup_render::write(report, format, buffered)?,
    }
    buffered.flush().context("cannot write to standard output")
}
