//! Where a report goes: standard output, and files in the formats that their endings name.

mod destination;

use std::io::{self, BufWriter, Write};
use std::path::Path;

use anstream::{AutoStream, StripStream};
use anyhow::{Context, Result, bail};
use holdup_model::Name;
use holdup_render::{Format, Hosts, Report};

pub use destination::{Destination, Pending};

use crate::{Usage, is_closed_pipe};

pub struct Outputs {
    pub stdout: Option<Format>,
    pub files: Vec<(Format, Destination)>,
    /// The machine that the report is about, unless it is from a file.
    pub host: Option<Name>,
}

impl Outputs {
    /// Checks that every file can be written. Without files, standard output gets the text.
    pub fn open(json: bool, paths: &[&Path]) -> Result<Self> {
        let stdout =
            if json { Some(Format::Json) } else { paths.is_empty().then_some(Format::Text) };
        let files = paths.iter().map(|path| Ok((Format::of(path), Destination::check(path)?)));
        let host = Some(Name::from_bytes(rustix::system::uname().nodename().to_bytes()));
        Ok(Self { stdout, files: files.collect::<Result<_>>()?, host })
    }

    pub fn formats(&self) -> impl Iterator<Item = Format> {
        self.stdout.into_iter().chain(self.files.iter().map(|file| file.0))
    }

    /// For a live command that only sums, so that the mistake does not cost the run.
    pub fn without_timeline(self) -> Result<Self> {
        if self.formats().any(|format| format == Format::Perfetto) {
            bail!(Usage(
                "this command has no timeline for a .pftrace file; holdup why has one".into()
            ));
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
