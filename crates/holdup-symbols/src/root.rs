//! Opening files whose names a traced process chose.
//!
//! A path is resolved inside that process's root, and what it leads to is examined before it is
//! opened: opening a pipe would hang, and opening a device can act on it.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use holdup_model::Pid;
use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, fstat, fstatfs, open, openat2};

const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// Reading a "regular" file of these can block, or consume what it returns: proc, sysfs, debugfs, tracefs.
const KERNEL_FILE_SYSTEMS: [i64; 4] = [0x9fa0, 0x6265_6572, 0x6462_6720, 0x7472_6163];

/// A process's root folder.
pub(crate) struct Root(OwnedFd);

impl Root {
    pub fn own() -> io::Result<Self> {
        Self::at(Path::new("/"))
    }

    pub fn at(folder: &Path) -> io::Result<Self> {
        Ok(Self(open(folder, HANDLE, Mode::empty())?))
    }

    pub fn of(pid: Pid) -> io::Result<Self> {
        Self::at(&proc_folder(pid).join("root"))
    }

    pub fn open(&self, path: &Path) -> io::Result<File> {
        self.resolve(path, HANDLE)
    }

    /// For a folder that everybody can write to.
    pub fn open_unless_link(&self, path: &Path) -> io::Result<File> {
        self.resolve(path, HANDLE | OFlags::NOFOLLOW)
    }

    fn resolve(&self, path: &Path, flags: OFlags) -> io::Result<File> {
        let confined = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        reopen(&openat2(&self.0, path, flags, Mode::empty(), confined)?)
    }
}

/// Where /proc shows a process's root and mappings. Once its first thread has exited, only the
/// folders of its other threads do.
pub fn proc_folder(pid: Pid) -> PathBuf {
    let own = PathBuf::from(format!("/proc/{pid}"));
    let is_live = |folder: &PathBuf| fs::read_link(folder.join("exe")).is_ok();
    if is_live(&own) {
        return own;
    }
    let threads = fs::read_dir(own.join("task")).into_iter().flatten().flatten();
    threads.map(|thread| Path::new("/proc").join(thread.file_name())).find(is_live).unwrap_or(own)
}

/// Opens a path of our own making, such as one under `/proc/PID/map_files`.
pub(crate) fn open_regular(path: &Path) -> io::Result<File> {
    reopen(&open(path, HANDLE, Mode::empty())?)
}

fn reopen(handle: &OwnedFd) -> io::Result<File> {
    let regular = FileType::from_raw_mode(fstat(handle)?.st_mode) == FileType::RegularFile;
    if !regular || KERNEL_FILE_SYSTEMS.contains(&fstatfs(handle)?.f_type) {
        return Err(io::Error::other("it is not a regular file"));
    }
    // Without NONBLOCK, the owner of a lease on the file could keep us waiting.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(open(format!("/proc/self/fd/{}", handle.as_raw_fd()), flags, Mode::empty())?.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_regular_files_inside_the_root_are_opened() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name| folder.path().join(name);
        std::fs::write(at("plain"), "inside").unwrap();
        rustix::fs::mkfifoat(rustix::fs::CWD, at("pipe"), Mode::RWXU).unwrap();
        std::os::unix::fs::symlink("/plain", at("absolute")).unwrap();
        std::os::unix::fs::symlink("../../../../etc/passwd", at("escape")).unwrap();
        let root = Root(open(folder.path(), HANDLE, Mode::empty()).unwrap());

        assert_eq!(io::read_to_string(root.open("/absolute".as_ref()).unwrap()).unwrap(), "inside");
        assert!(root.open_unless_link("/absolute".as_ref()).is_err());
        assert!(root.open("/pipe".as_ref()).is_err());
        assert!(root.open("/escape".as_ref()).is_err());
        assert!(open_regular("/proc/self/status".as_ref()).is_err());
    }
}
