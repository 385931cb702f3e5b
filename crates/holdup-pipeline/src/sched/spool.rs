//! The nameless file that takes what a long trace's history cannot keep in memory.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use holdup_analysis::sched::{History, Span, Spool};

/// Writing to these would use the memory that the file is there to spare.
const MEMORY_FILE_SYSTEMS: [u32; 2] = [0x0102_1994, 0x8584_58f6];
/// Other programs need the disk too, so this much of it is left free.
const RESERVE: u64 = 64 << 20;
/// The free space is looked at each time that this much has been written.
const CHECK_EVERY: u64 = 8 << 20;

/// A history whose memory is bounded. A short trace never touches the disk.
pub fn history(window: Span) -> History {
    History::new(window, Some(Box::<DiskSpool>::default()))
}

#[derive(Default)]
struct DiskSpool {
    file: Option<File>,
    size: u64,
    next_check: u64,
}

fn is_on_disk(folder: &Path) -> bool {
    rustix::fs::statfs(folder)
        .is_ok_and(|found| !MEMORY_FILE_SYSTEMS.contains(&(found.f_type as u32)))
}

fn create() -> io::Result<File> {
    let folders = [
        std::env::var_os("TMPDIR").map(PathBuf::from),
        Some("/var/tmp".into()),
        Some("/tmp".into()),
        Some(".".into()),
    ];
    let mut on_disk = folders.into_iter().flatten().filter(|folder| is_on_disk(folder));
    on_disk
        .find_map(|folder| tempfile::tempfile_in(folder).ok())
        .ok_or_else(|| io::Error::other("no folder on a disk can be written; set TMPDIR to one"))
}

impl Spool for DiskSpool {
    fn append(&mut self, bytes: &[u8]) -> io::Result<u64> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(create()?),
        };
        if self.size >= self.next_check {
            self.next_check = self.size + CHECK_EVERY;
            let space = rustix::fs::fstatvfs(&*file)?;
            if space.f_bavail.saturating_mul(space.f_frsize) < RESERVE {
                return Err(io::Error::other("the disk is nearly full; set TMPDIR to another"));
            }
        }
        file.write_all_at(bytes, self.size)?;
        self.size += bytes.len() as u64;
        Ok(self.size - bytes.len() as u64)
    }

    fn read(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.file.as_ref().ok_or(io::ErrorKind::NotFound)?.read_exact_at(bytes, offset)
    }
}
