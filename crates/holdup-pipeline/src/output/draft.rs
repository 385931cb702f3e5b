//! A new file that has no name until it is complete, so that a kill leaves nothing behind.
//!
//! No call gives a nameless file the place of another. To replace one it has a temporary name
//! between two calls, or while it is copied if the file system has no nameless files.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::fchown;

use rustix::fs::{
    AtFlags, CWD, FileType, Mode, OFlags, fchmod, fstat, linkat, openat, renameat, statat, unlinkat,
};
use rustix::io::Errno;

use crate::live::Caller;

const FOR_ALL: u32 = 0o666;
const FOR_OWNER: u32 = 0o600;

pub struct Draft<'a> {
    folder: &'a OwnedFd,
    name: &'a OsStr,
    /// What a new file gets, less the umask.
    mode: u32,
    file: File,
    temporary: Option<String>,
}

fn temporary_name() -> String {
    format!(".holdup-{}-{}", std::process::id(), holdup_capture::now().0)
}

impl<'a> Draft<'a> {
    pub fn report(folder: &'a OwnedFd, name: &'a OsStr) -> io::Result<Self> {
        let mut draft = Self::create(folder, name, FOR_ALL)?;
        draft.drop_temporary_name();
        Ok(draft)
    }

    /// It is never copied, so its handles stay good after `commit`.
    pub fn private(folder: &'a OwnedFd, name: &'a OsStr) -> io::Result<Self> {
        Self::create(folder, name, FOR_OWNER)
    }

    fn create(folder: &'a OwnedFd, name: &'a OsStr, mode: u32) -> io::Result<Self> {
        let flags = OFlags::RDWR | OFlags::TMPFILE | OFlags::CLOEXEC;
        // It will be linked through /proc.
        let nameless = openat(folder, ".", flags, Mode::from_raw_mode(mode)).map(File::from);
        match nameless.ok().filter(|_| std::path::Path::new("/proc/self/fd").exists()) {
            Some(file) => Self { folder, name, mode, file, temporary: None }.with_rights(),
            None => Self::named(folder, name, mode),
        }
    }

    fn named(folder: &'a OwnedFd, name: &'a OsStr, mode: u32) -> io::Result<Self> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let temporary = temporary_name();
        let file = openat(folder, &temporary, flags, Mode::from_raw_mode(mode))?.into();
        Self { folder, name, mode, file, temporary: Some(temporary) }.with_rights()
    }

    /// Takes over the mode and owner of the file that it replaces, and under sudo a new file belongs
    /// to the caller. A stranger who put a file there first gains nothing by it.
    fn with_rights(self) -> io::Result<Self> {
        let old = statat(self.folder, self.name, AtFlags::SYMLINK_NOFOLLOW).ok();
        let old = old.filter(|old| FileType::from_raw_mode(old.st_mode).is_file());
        let of_folder = fstat(self.folder)?.st_uid;
        let trusted = old.filter(|old| is_ours(old.st_uid) || old.st_uid == of_folder);
        let caller = || Caller::behind_sudo().map(|caller| (caller.uid, caller.gid));
        // Some file systems have neither owners nor modes, and only root can give a file away.
        if let Some((uid, gid)) = trusted.map(|old| (old.st_uid, old.st_gid)).or_else(caller) {
            let _ = fchown(&self.file, None, Some(gid));
            let _ = fchown(&self.file, Some(uid), None);
        }
        if let Some(old) = old {
            let kept = if trusted.is_some() { 0o777 } else { self.mode };
            let _ = fchmod(&self.file, Mode::from_raw_mode(old.st_mode & kept));
        }
        Ok(self)
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn commit(mut self) -> io::Result<()> {
        let (folder, own) = (self.folder, format!("/proc/self/fd/{}", self.file.as_raw_fd()));
        let link = |name: &OsStr| linkat(CWD, &own, folder, name, AtFlags::SYMLINK_FOLLOW);
        if self.temporary.is_none() {
            match link(self.name) {
                Err(Errno::EXIST) => {}
                Err(_) if self.mode == FOR_ALL => return self.commit_copy(),
                linked => return Ok(linked?),
            }
            let temporary = temporary_name();
            match link(temporary.as_ref()) {
                Err(_) if self.mode == FOR_ALL => return self.commit_copy(),
                linked => self.temporary = linked.map(|()| Some(temporary))?,
            }
        }
        if let Some(temporary) = &self.temporary {
            renameat(folder, temporary, folder, self.name)?;
        }
        self.temporary = None;
        Ok(())
    }

    fn commit_copy(&mut self) -> io::Result<()> {
        let mut copy = Self::named(self.folder, self.name, self.mode)?;
        self.file.rewind()?;
        io::copy(&mut self.file, &mut copy.file)?;
        copy.commit()
    }

    fn drop_temporary_name(&mut self) {
        if let Some(temporary) = self.temporary.take() {
            let _ = unlinkat(self.folder, temporary, AtFlags::empty());
        }
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        self.drop_temporary_name();
    }
}

pub fn is_ours(owner: u32) -> bool {
    owner == 0
        || owner == rustix::process::geteuid().as_raw()
        || Caller::behind_sudo().is_some_and(|c| c.uid == owner)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::Write;

    use super::*;

    #[test]
    fn without_nameless_files_a_report_is_hidden_and_then_copied() {
        let path = tempfile::tempdir().unwrap();
        let (folder, out) = (File::open(&path).unwrap().into(), path.path().join("out"));
        fs::write(&out, "old").unwrap();
        let mut draft = Draft::named(&folder, "out".as_ref(), FOR_ALL).unwrap();
        draft.drop_temporary_name();
        draft.file().write_all(b"new").unwrap();
        let seen = || (fs::read_dir(&path).unwrap().count(), fs::read_to_string(&out).unwrap());
        assert_eq!(seen(), (1, "old".into()));
        draft.commit().unwrap();
        assert_eq!(seen(), (1, "new".into()));
    }
}
