//! Files under an open tracefs folder, which need not have a path.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{AtFlags, Dir, FlockOperation, Mode, OFlags, flock, openat, statat};

use crate::CaptureError;

pub(super) struct Folder(pub OwnedFd);

impl Folder {
    pub fn at(parent: impl AsFd, path: &str) -> io::Result<Self> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self(openat(parent, path, flags, Mode::empty())?))
    }

    pub fn has(&self, path: &str) -> bool {
        statat(&self.0, path, AtFlags::empty()).is_ok()
    }

    pub fn open(&self, path: &str, flags: OFlags) -> io::Result<File> {
        Ok(openat(&self.0, path, flags | OFlags::CLOEXEC, Mode::empty())?.into())
    }

    pub fn bytes(&self, path: &str) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open(path, OFlags::RDONLY)?.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub fn read(&self, path: &str) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes(path)?).into_owned())
    }

    /// As `echo VALUE > PATH`. Lists take one word a write, which `write_all` allows for.
    pub fn write(&self, path: &str, value: &str) -> io::Result<()> {
        let mut file = self.open(path, OFlags::WRONLY | OFlags::TRUNC)?;
        if value.is_empty() { Ok(()) } else { file.write_all(format!("{value}\n").as_bytes()) }
    }

    /// As `echo VALUE >> PATH`.
    pub fn append(&self, path: &str, value: &str) -> io::Result<()> {
        self.open(path, OFlags::WRONLY | OFlags::APPEND)?.write_all(format!("{value}\n").as_bytes())
    }

    pub fn list(&self) -> io::Result<Vec<String>> {
        let names = Dir::read_from(&self.0)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .filter(|name| !matches!(name.as_deref(), Ok("." | "..")));
        names.collect()
    }

    pub fn list_at(&self, path: &str) -> Result<Vec<String>, CaptureError> {
        let names = Self::at(&self.0, path).and_then(|folder| folder.list());
        names.map_err(|error| failure("list", path, error))
    }

    /// Only other holdups heed the lock. It lasts until every copy of the descriptor is closed.
    pub fn try_lock(&self) -> bool {
        flock(&self.0, FlockOperation::NonBlockingLockExclusive).is_ok()
    }

    pub fn lock(&self) -> io::Result<()> {
        Ok(flock(&self.0, FlockOperation::LockExclusive)?)
    }
}

pub(super) fn failure(verb: &str, path: &str, error: io::Error) -> CaptureError {
    let why = match error.kind() {
        io::ErrorKind::PermissionDenied if rustix::process::geteuid().is_root() => {
            "the kernel refuses it even to root, as under lockdown or in a container"
        }
        io::ErrorKind::PermissionDenied => "it needs root; try sudo",
        io::ErrorKind::ResourceBusy => "it is in use by another tracing session; stop that first",
        _ => return CaptureError::of(format!("cannot {verb} tracefs {path}"))(error),
    };
    CaptureError::Refused(format!("cannot {verb} tracefs {path}: {why}"))
}
