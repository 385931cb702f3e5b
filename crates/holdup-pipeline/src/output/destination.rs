//! Output files that are safe to write as root.
//!
//! A file is replaced only when its successor is complete. The path is followed one name at a
//! time, and never through a link that belongs to another user.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{
    AtFlags, CWD, FileType, Mode, OFlags, fstat, fstatfs, openat, readlinkat, statat,
};
use rustix::io::Errno;

use super::draft::{Draft, is_ours};

/// The kernel's own limit.
const MAX_LINKS: u32 = 40;

pub struct Destination {
    path: PathBuf,
    place: Place,
}

enum Place {
    Entry {
        folder: OwnedFd,
        name: OsString,
    },
    /// A terminal, a pipe or `/dev/stdout`: written as it is.
    Stream(File),
}

impl Destination {
    /// Fails now if writing would fail later.
    pub fn check(path: &Path) -> Result<Self> {
        let place = locate(path).with_context(|| failure(path))?;
        let destination = Self { path: path.to_owned(), place };
        drop(destination.begin()?);
        Ok(destination)
    }

    pub fn failure(&self) -> String {
        failure(&self.path)
    }

    /// Whether it would replace this file.
    pub fn is(&self, file: &Metadata) -> bool {
        let existing = match &self.place {
            Place::Entry { folder, name } => statat(folder, name, AtFlags::SYMLINK_NOFOLLOW),
            Place::Stream(stream) => fstat(stream),
        };
        file.is_file()
            && existing.is_ok_and(|old| (old.st_dev, old.st_ino) == (file.dev(), file.ino()))
    }

    pub fn begin(&self) -> Result<Pending<'_>> {
        self.start(Draft::report)
    }

    /// For a file that only its owner may read, and that is written on after an early `commit`.
    pub fn begin_private(&self) -> Result<Pending<'_>> {
        self.start(Draft::private)
    }

    fn start<'a>(
        &'a self,
        draft: impl Fn(&'a OwnedFd, &'a OsStr) -> io::Result<Draft<'a>>,
    ) -> Result<Pending<'a>> {
        let body = match &self.place {
            Place::Entry { folder, name } => {
                Body::Draft(draft(folder, name).with_context(|| self.failure())?)
            }
            Place::Stream(file) => Body::Stream(file),
        };
        Ok(Pending { to: self, body })
    }
}

/// A file under construction. Without `commit`, it leaves no trace.
pub struct Pending<'a> {
    to: &'a Destination,
    body: Body<'a>,
}

enum Body<'a> {
    Draft(Draft<'a>),
    Stream(&'a File),
}

impl Pending<'_> {
    /// A handle to write to.
    pub fn file(&self) -> Result<File> {
        let file = match &self.body {
            Body::Draft(draft) => draft.file(),
            Body::Stream(file) => file,
        };
        file.try_clone().with_context(|| self.to.failure())
    }

    pub fn commit(self) -> Result<()> {
        match self.body {
            Body::Draft(draft) => draft.commit().with_context(|| self.to.failure()),
            Body::Stream(_) => Ok(()),
        }
    }
}

fn failure(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

fn locate(path: &Path) -> Result<Place> {
    let handle = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let mut folder = openat(CWD, ".", handle, Mode::empty())?;
    let mut ahead: Vec<OsString> = path.iter().rev().map(OsStr::to_owned).collect();
    let mut links = 0;
    while let Some(name) = ahead.pop() {
        let last = ahead.is_empty();
        let found = match openat(&folder, &name, handle, Mode::empty()) {
            Err(Errno::NOENT) if last => return Ok(Place::Entry { folder, name }),
            Err(Errno::NOENT) => bail!("the folder {} does not exist", name.display()),
            found => found?,
        };
        let stat = fstat(&found)?;
        let stream = |follow| -> Result<_> {
            let flags = OFlags::WRONLY | OFlags::APPEND | OFlags::NOCTTY | OFlags::CLOEXEC | follow;
            Ok(Place::Stream(openat(&folder, &name, flags, Mode::empty())?.into()))
        };
        match FileType::from_raw_mode(stat.st_mode) {
            FileType::Directory => folder = found,
            FileType::RegularFile if last => return Ok(Place::Entry { folder, name }),
            FileType::Symlink | FileType::Fifo if !is_ours(stat.st_uid) => {
                bail!(
                    "{} is a link or a pipe that belongs to another user; choose another path",
                    name.display()
                )
            }
            // The links under /proc/self/fd name open files, not paths.
            FileType::Symlink
                if last && fstatfs(&folder)?.f_type == rustix::fs::PROC_SUPER_MAGIC =>
            {
                return stream(OFlags::empty());
            }
            FileType::Symlink => {
                links += 1;
                ensure!(links <= MAX_LINKS, "it leads through too many links");
                let target = readlinkat(&found, "", Vec::new())?;
                ahead.extend(
                    Path::new(OsStr::from_bytes(target.as_bytes()))
                        .iter()
                        .rev()
                        .map(OsStr::to_owned),
                );
            }
            FileType::CharacterDevice | FileType::Fifo if last => return stream(OFlags::NOFOLLOW),
            _ => bail!("{} is neither a folder nor a file to write to", name.display()),
        }
    }
    bail!("it is a folder; name a file")
}
