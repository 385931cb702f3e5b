//! Output files that are safe to write as root.
//!
//! A file is replaced only when its successor is complete. The path is followed one name at a
//! time, and never through a link that belongs to another user.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{
    AtFlags, CWD, FileType, Mode, OFlags, fstat, fstatfs, openat, readlinkat, renameat, unlinkat,
};
use rustix::io::Errno;

use crate::live::Caller;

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

    pub fn begin(&self) -> Result<Pending<'_>> {
        self.begin_with_mode(0o666)
    }

    /// Starts the new file beside the old one. Under sudo it belongs to the caller.
    pub fn begin_with_mode(&self, mode: u32) -> Result<Pending<'_>> {
        let begin = || -> Result<_> {
            let folder = match &self.place {
                Place::Entry { folder, .. } => folder,
                Place::Stream(file) => {
                    return Ok(Pending { to: self, file: file.try_clone()?, draft: None });
                }
            };
            let draft = format!(".holdup-{}-{}", std::process::id(), holdup_capture::now().0);
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let file = File::from(openat(folder, &draft, flags, Mode::from_raw_mode(mode))?);
            if let Some(caller) = Caller::behind_sudo() {
                // Some file systems have no owners.
                let _ = std::os::unix::fs::fchown(&file, Some(caller.uid), Some(caller.gid));
            }
            Ok(Pending { to: self, file, draft: Some(draft) })
        };
        begin().with_context(|| self.failure())
    }
}

/// A file under construction. Dropped without `commit`, it leaves no trace.
pub struct Pending<'a> {
    to: &'a Destination,
    file: File,
    draft: Option<String>,
}

impl Pending<'_> {
    /// A handle to write to. It stays good after `commit`.
    pub fn file(&self) -> Result<File> {
        self.file.try_clone().with_context(|| self.to.failure())
    }

    pub fn commit(mut self) -> Result<()> {
        if let (Place::Entry { folder, name }, Some(draft)) = (&self.to.place, &self.draft) {
            renameat(folder, draft, folder, name).with_context(|| self.to.failure())?;
            self.draft = None;
        }
        Ok(())
    }
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        if let (Place::Entry { folder, .. }, Some(draft)) = (&self.to.place, &self.draft) {
            let _ = unlinkat(folder, draft, AtFlags::empty());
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

fn is_ours(owner: u32) -> bool {
    owner == 0
        || owner == rustix::process::geteuid().as_raw()
        || Caller::behind_sudo().is_some_and(|c| c.uid == owner)
}
