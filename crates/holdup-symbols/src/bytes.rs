//! Bounded reads of a file that somebody else owns, or of an image in memory.

use std::cell::Cell;
use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};

use object::ReadRef;

/// No section larger than this is read, packed or unpacked.
pub(crate) const MAX_SECTION: u64 = 1 << 30;

pub(crate) enum Bytes {
    /// With its size and time of change when it was opened.
    File(File, (u64, i64, i64)),
    Memory(Vec<u8>),
}

impl Bytes {
    pub fn of(file: File) -> io::Result<Self> {
        let stamp = stamp(&file)?;
        Ok(Self::File(file, stamp))
    }

    /// False once somebody has written over the open file.
    pub fn is_unchanged(&self) -> bool {
        match self {
            Self::File(file, then) => stamp(file).is_ok_and(|now| now == *then),
            Self::Memory(_) => true,
        }
    }

    /// `None` for an image in memory.
    pub fn metadata(&self) -> Option<Metadata> {
        match self {
            Self::File(file, _) => file.metadata().ok(),
            Self::Memory(_) => None,
        }
    }

    pub fn len(&self) -> u64 {
        match self {
            Self::File(_, (size, ..)) => *size,
            Self::Memory(bytes) => bytes.len() as u64,
        }
    }

    pub fn fill(&self, offset: u64, into: &mut [u8]) -> Option<()> {
        match self {
            Self::File(file, _) => file.read_exact_at(into, offset).ok(),
            Self::Memory(bytes) => {
                bytes.get(usize::try_from(offset).ok()?..)?.read_exact(into).ok()
            }
        }
    }

    pub fn read(&self, offset: u64, size: u64) -> Option<Vec<u8>> {
        if size > MAX_SECTION || offset.checked_add(size)? > self.len() {
            return None;
        }
        let mut bytes = vec![0; size as usize];
        self.fill(offset, &mut bytes).map(|()| bytes)
    }
}

fn stamp(file: &File) -> io::Result<(u64, i64, i64)> {
    file.metadata().map(|now| (now.size(), now.mtime(), now.mtime_nsec()))
}

/// Feeds the header parser without moving the file's shared position.
pub(crate) struct Cursor<'a> {
    pub bytes: &'a Bytes,
    pub at: u64,
}

impl Read for Cursor<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.bytes.fill(self.at, into).ok_or(io::ErrorKind::UnexpectedEof)?;
        self.at += into.len() as u64;
        Ok(into.len())
    }
}

impl Seek for Cursor<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.at = match to {
            SeekFrom::Start(at) => at,
            SeekFrom::End(by) => self.bytes.len().saturating_add_signed(by),
            SeekFrom::Current(by) => self.at.saturating_add_signed(by),
        };
        Ok(self.at)
    }
}

/// Refuses reads past a budget, before the cache makes room for them.
#[derive(Clone, Copy)]
pub(crate) struct Budgeted<'a, R>(pub R, pub &'a Cell<u64>);

impl<R> Budgeted<'_, R> {
    fn charge(&self, size: u64) -> Result<(), ()> {
        self.1.get().checked_sub(size).map(|left| self.1.set(left)).ok_or(())
    }
}

impl<'a, R: ReadRef<'a>> ReadRef<'a> for Budgeted<'a, R> {
    fn len(self) -> Result<u64, ()> {
        self.0.len()
    }

    fn read_bytes_at(self, at: u64, size: u64) -> Result<&'a [u8], ()> {
        self.charge(size).and_then(|()| self.0.read_bytes_at(at, size))
    }

    fn read_bytes_at_until(self, range: Range<u64>, end: u8) -> Result<&'a [u8], ()> {
        let text = self.0.read_bytes_at_until(range, end)?;
        self.charge(text.len() as u64).map(|()| text)
    }
}
