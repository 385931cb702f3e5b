//! Where a report goes: `--json` and `-o`.

mod destination;

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anstream::{AutoStream, StripStream};
use anyhow::{Context, Result, bail};
use holdup_model::Name;
use holdup_render::{Format, Hosts, Report};

pub use destination::Destination;

use crate::exit::{Usage, is_closed_pipe};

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
    /// The machine that the report is about, unless it is from a file.
    pub host: Option<Name>,
}

impl OutputArgs {
    /// Checks that every file can be written. Call it before any tracing starts.
    pub fn open(&self) -> Result<Outputs> {
        if let Some(path) = self.output.iter().find(|path| is_recording(path)) {
            bail!(Usage(format!(
                "only record and why write recordings such as {}",
                path.display()
            )));
        }
        Ok(self.open_with_recordings()?.0)
    }

    /// For a command that can write `.holdup` files, which are not reports.
    pub fn open_with_recordings(&self) -> Result<(Outputs, Vec<Destination>)> {
        let (recordings, reports): (Vec<_>, Vec<_>) =
            self.output.iter().partition(|path| is_recording(path));
        let stdout =
            if self.json { Some(Format::Json) } else { reports.is_empty().then_some(Format::Text) };
        let files =
            reports.into_iter().map(|path| Ok((Format::of(path), Destination::check(path)?)));
        let host = Some(Name::from_bytes(rustix::system::uname().nodename().to_bytes()));
        let recordings = recordings.into_iter().map(|path| Destination::check(path));
        Ok((
            Outputs { stdout, files: files.collect::<Result<_>>()?, host },
            recordings.collect::<Result<_>>()?,
        ))
    }
}

fn is_recording(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "holdup")
}

impl Outputs {
    pub fn formats(&self) -> impl Iterator<Item = Format> {
        self.stdout.into_iter().chain(self.files.iter().map(|file| file.0))
    }

    /// For a live command that only sums, so that the mistake does not cost the run.
    pub fn without_timeline(self) -> Result<Self> {
        if self.formats().any(|format| format == Format::Perfetto) {
            return Err(crate::exit::Usage(
                "this command has no timeline for a .pftrace file; holdup why has one".into(),
            )
            .into());
        }
        Ok(self)
    }

    /// For a flag that picks another layout of text, on standard output or in a file.
    pub fn instead_of_text(&mut self, layout: Format) {
        let formats = self.stdout.iter_mut().chain(self.files.iter_mut().map(|file| &mut file.0));
        formats.filter(|format| **format == Format::Text).for_each(|format| *format = layout);
    }

    pub fn write(&self, report: &dyn Report) -> Result<()> {
        self.write_from(report, &[(self.host.clone(), usize::MAX)])
    }

    /// Tries every output even if one fails, since a live run cannot be repeated.
    pub fn write_from(&self, report: &dyn Report, hosts: &Hosts) -> Result<()> {
        let mut results: Vec<_> =
            self.files.iter().map(|(format, to)| write_file(report, *format, hosts, to)).collect();
        results.extend(self.stdout.map(|format| write_stdout(report, format)));
        if !self.formats().all(Format::shows_loss) && self.stdout != Some(Format::Text) {
            let _ = Format::footer(report, &mut anstream::stderr());
        }
        results.into_iter().filter(|result| !result.as_ref().is_err_and(is_closed_pipe)).collect()
    }
}

fn write_file(report: &dyn Report, format: Format, hosts: &Hosts, to: &Destination) -> Result<()> {
    let pending = to.begin()?;
    let file: &mut dyn Write = &mut BufWriter::new(pending.file()?);
    let mut write = || -> Result<()> {
        match format {
            Format::Text => {
                holdup_render::write(report, format, &mut StripStream::new(&mut *file))?
            }
            Format::Pprof => holdup_render::write_pprof(report, hosts, file)?,
            _ => holdup_render::write(report, format, file)?,
        }
        Ok(file.flush()?)
    };
    write().with_context(|| to.failure())?;
    pending.commit()
}

pub fn write_stdout(report: &dyn Report, format: Format) -> Result<()> {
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
