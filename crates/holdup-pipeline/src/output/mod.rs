//! Where a report goes: standard output, and files in the formats that their endings name.

mod destination;
mod draft;

use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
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

    /// Refuses an output that would take the place of a file that is read.
    pub fn check_apart_from(&self, input: &Metadata) -> Result<()> {
        match self.files.iter().find(|(_, to)| to.is(input)) {
            Some((_, to)) => bail!(Usage(format!(
                "{}: it is one of the inputs; choose another name",
                to.failure()
            ))),
            None => Ok(()),
        }
    }

    /// The same for a FILE of the command line, which may be a folder of inputs, or `-`.
    pub fn check_apart_from_path(&self, input: &Path) -> Result<()> {
        let own = match input == Path::new("-") {
            true => {
                io::stdin().as_fd().try_clone_to_owned().and_then(|fd| File::from(fd).metadata())
            }
            false => input.metadata(),
        };
        let inside = fs::read_dir(input).into_iter().flatten().flatten();
        // Whoever reads an input says why it cannot be read.
        let all = inside.map(|entry| entry.path().metadata()).chain([own]);
        all.flatten().try_for_each(|input| self.check_apart_from(&input))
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
        self.without_causes()
    }

    /// The same for one that follows no wait to its cause.
    pub fn without_causes(self) -> Result<Self> {
        if self.formats().any(|format| format == Format::Parquet) {
            bail!(Usage("this command has no causes for a .parquet file; holdup why has".into()));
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
