//! A file that the user named: opened, unpacked and recognised, then read once from start to end.

mod progress;
mod window;

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use holdup_formats::{Kind, ReadError, RecordSink, Survey, ftrace};
use holdup_model::{Loss, Name};

pub use window::Window;

use progress::Progress;
use window::Windowed;

/// How much of a file decides its kind and its default view.
const HEAD: u64 = 1 << 20;
const BUFFER: usize = 128 << 10;

pub struct Input {
    pub name: Name,
    pub kind: Kind,
    /// What the first records hold.
    pub survey: Survey,
    pub window: Window,
    stream: Box<dyn BufRead>,
}

impl Input {
    /// A file, `-` for standard input, or every file in a directory.
    pub fn open_all(path: &Path, window: Window) -> Result<Vec<Self>> {
        let paths = if path.is_dir() { files_in(path)? } else { vec![path.to_owned()] };
        paths.iter().map(|path| Self::open(path, window)).collect()
    }

    pub fn open(path: &Path, window: Window) -> Result<Self> {
        let is_stdin = path == Path::new("-");
        let name: Name =
            if is_stdin { "standard input".into() } else { path.display().to_string().into() };
        let open = || -> Result<_> {
            let file =
                if is_stdin { rustix::io::dup(io::stdin())?.into() } else { File::open(path)? };
            let length = Some(file.metadata()?.len()).filter(|&length| length > 0);
            let mut rest = holdup_formats::unpack(path, Progress::new(&name, length).watch(file))?;
            let mut head = Vec::new();
            // A cut stream fails again when it is read, and the reader says so.
            match rest.by_ref().take(HEAD).read_to_end(&mut head) {
                Err(error) if error.kind() != io::ErrorKind::UnexpectedEof || head.is_empty() => {
                    return Err(error.into());
                }
                _ => {}
            }
            let (kind, survey) = holdup_formats::detect(&head)?;
            let stream =
                Box::new(io::Cursor::new(head).chain(BufReader::with_capacity(BUFFER, rest)));
            Ok(Self { name: name.clone(), kind, survey, window, stream })
        };
        open().with_context(|| failure(&name))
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

    fn all_records(self, sink: &mut dyn RecordSink) -> Result<Loss> {
        match self.kind {
            Kind::FtraceText => self.read(|stream| ftrace::read(stream, sink)),
            Kind::TraceStat | Kind::Json => anyhow::bail!(
                "{} has no events: it is {}",
                self.name.as_str(),
                self.kind.describe()
            ),
        }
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
