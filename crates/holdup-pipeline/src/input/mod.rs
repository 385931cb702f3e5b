//! A file that the user named: opened, unpacked and recognised, then read once from start to end.

mod binary;
mod kallsyms;
mod memos;
mod progress;
mod syscalls;
mod unwinder;
mod window;

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use holdup_formats::{
    Kind, ReadError, RecordSink, Samples, SchedulerEvents, Survey, Unpacked, Weights, ftrace,
    perf_text,
};
use holdup_model::{Loss, Name, Sink, Stacks};

pub use progress::Progress;
pub use syscalls::SyscallTotals;
pub use window::Window;

use binary::Binary;
use unwinder::PerfUnwinder;
use window::Windowed;

/// How much of a file decides its kind and, if it is text, its default view.
const HEAD: u64 = 1 << 20;
/// From 128 KiB on, malloc starts a buffer 16 bytes into a page. AMD's Zen copies a file to there
/// at a third of its speed.
const BUFFER: usize = 64 << 10;

#[derive(Clone, Copy)]
pub struct InputOptions<'a> {
    pub window: Window,
    /// The only instance of a trace.dat that is read.
    pub instance: Option<&'a str>,
    /// A copy of /proc/kallsyms from the machine that a perf.data was recorded on.
    pub kallsyms: Option<&'a Path>,
    /// A folder that has that machine's programs under their paths there.
    pub symfs: Option<&'a Path>,
}

pub struct Input {
    pub name: Name,
    pub kind: Kind,
    /// What the first records hold.
    pub survey: Survey,
    pub window: Window,
    pub progress: Progress,
    stream: Box<dyn BufRead>,
    binary: Option<Binary>,
    symfs: Option<PathBuf>,
}

impl Input {
    /// A file, `-` for standard input, or every file in a directory.
    pub fn open_all(path: &Path, options: InputOptions<'_>) -> Result<Vec<Self>> {
        let paths = if path.is_dir() { files_in(path)? } else { vec![path.to_owned()] };
        paths.iter().map(|path| Self::open(path, options)).collect()
    }

    pub fn open(path: &Path, options: InputOptions<'_>) -> Result<Self> {
        options.window.check()?;
        if let Some(folder) = options.symfs {
            ensure!(folder.is_dir(), "{} is not a folder", folder.display());
        }
        let (name, file): (Name, _) = if path == Path::new("-") {
            (
                "standard input".into(),
                rustix::io::dup(io::stdin()).map(File::from).map_err(Into::into),
            )
        } else {
            (path.display().to_string().into(), File::open(path))
        };
        file.map_err(Into::into)
            .and_then(|file| Self::recognise(&name, file, options))
            .with_context(|| failure(&name))
    }

    fn recognise(name: &Name, file: File, options: InputOptions<'_>) -> Result<Self> {
        let (progress, metadata) = (Progress::new(name), file.metadata()?);
        progress.start(metadata.len());
        let packed = progress.watch(file.try_clone()?);
        let packed_bytes = packed.done.clone();
        let Unpacked { stream: mut rest, was_packed } = holdup_formats::unpack(packed)?;
        let head = holdup_formats::head(&mut rest, HEAD)?;
        let (kind, mut survey) = holdup_formats::detect(&head)?;
        ensure!(
            options.instance.is_none() || kind == Kind::TraceDat,
            "only a trace.dat has instances"
        );
        let mut stream =
            Box::new(io::Cursor::new(head).chain(BufReader::with_capacity(BUFFER, rest)));
        let mut binary = None;
        if matches!(kind, Kind::TraceDat | Kind::PerfData) {
            let in_place = metadata.is_file() && !was_packed;
            let file = if in_place { file } else { binary::spool(&mut stream, &packed_bytes)? };
            survey = binary.insert(Binary::open(kind, file, options)?).survey()?;
        }
        Ok(Self {
            name: name.clone(),
            kind,
            symfs: options.symfs.map(Path::to_owned),
            survey,
            window: options.window,
            progress,
            stream,
            binary,
        })
    }

    /// Reads the records that lie in the window.
    pub fn records(self, sink: &mut dyn RecordSink) -> Result<Loss> {
        let (name, window) = (self.name.clone(), self.window);
        if window.is_whole() {
            return self.all_records(sink);
        }
        let mut windowed = Windowed::new(window, sink);
        let loss = self.all_records(&mut windowed)?;
        windowed.finish().with_context(|| failure(&name))?;
        Ok(loss)
    }

    fn all_records(mut self, sink: &mut dyn RecordSink) -> Result<Loss> {
        match (self.kind, &mut self.binary) {
            (_, Some(binary)) => {
                binary.read(sink, &self.progress).with_context(|| failure(&self.name))
            }
            (Kind::FtraceText, _) => self.read(|stream| ftrace::read(stream, sink)),
            (Kind::PerfText, _) => self.read(|stream| perf_text::read(stream, sink)),
            (Kind::Recording, _) => bail!(
                "{} is a holdup recording, which gives the why, stacks and syscalls views",
                self.name.as_str()
            ),
            (kind, _) => bail!("{} has no events: it is {}", self.name.as_str(), kind.describe()),
        }
    }

    /// Sends the scheduler's events and names their stacks. `None` if the trace has no switch.
    ///
    /// The window is the sink's business, since what a thread does in it began before it.
    pub fn events(self, stacks: &mut Stacks, sink: &mut dyn Sink) -> Result<Option<Loss>> {
        let mut unwinder = PerfUnwinder::new(self.symfs.clone());
        let mut events = SchedulerEvents::new(stacks, &mut unwinder, sink, &self.survey);
        let mut loss = self.all_records(&mut events)?;
        Ok(events.finish().map(|more| {
            loss.merge(more);
            loss.merge(unwinder.finish(stacks));
            loss
        }))
    }

    /// Sums the stacks of one kind of sample or event. `None` if there are none.
    pub fn samples(
        self,
        stacks: &mut Stacks,
        event: Option<&str>,
    ) -> Result<Option<(Weights, Loss)>> {
        let mut unwinder = PerfUnwinder::new(self.symfs.clone());
        let mut samples = Samples::new(stacks, &mut unwinder, event);
        let mut loss = self.records(&mut samples)?;
        let weights = samples.finish(&mut loss);
        loss.merge(unwinder.finish(stacks));
        Ok(weights.map(|weights| (weights, loss)))
    }

    /// Hands the unpacked bytes to a reader, which must see to the window itself.
    pub fn read<T>(
        mut self,
        reader: impl FnOnce(&mut dyn BufRead) -> Result<T, ReadError>,
    ) -> Result<T> {
        reader(&mut self.stream).with_context(|| failure(&self.name))
    }
}

fn failure(name: &Name) -> String {
    format!("cannot read {}", name.as_str())
}

fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let list =
        || fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>();
    let mut paths = list().with_context(|| format!("cannot list {}", folder.display()))?;
    paths.retain(|path| path.is_file());
    paths.sort();
    ensure!(!paths.is_empty(), "{} has no files in it", folder.display());
    Ok(paths)
}
