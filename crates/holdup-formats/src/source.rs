//! Reading a file's parts by offset. Every length is checked against the file before it is believed.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use crate::{Abi, ReadError};

/// The most that one part of a header may hold, unpacked.
pub const MAX_SECTION: u64 = 256 << 20;

pub trait ReadAt {
    fn size(&self) -> io::Result<u64>;

    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
}

impl ReadAt for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }
}

impl ReadAt for Vec<u8> {
    fn size(&self) -> io::Result<u64> {
        Ok(self.len() as u64)
    }

    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.get(offset as usize..).unwrap_or_default().read_exact(buffer)
    }
}

/// A position in the file, or in a section that was unpacked from it.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    bytes: &'a dyn ReadAt,
    pub size: u64,
    pub at: u64,
    pub abi: Abi,
    /// Where the section is in the file, which is the offset that errors give.
    section: Option<u64>,
}

impl<'a> Source<'a> {
    pub fn new(bytes: &'a dyn ReadAt, abi: Abi) -> io::Result<Self> {
        Ok(Self { bytes, size: bytes.size()?, at: 0, abi, section: None })
    }

    /// A part of this source that has been read or unpacked, and that began at `offset`.
    pub fn part<'b>(&self, bytes: &'b Vec<u8>, offset: u64) -> Source<'b> {
        let section = self.section.or(Some(offset));
        Source { bytes, size: bytes.len() as u64, at: 0, abi: self.abi, section }
    }

    pub fn seek(self, at: u64) -> Self {
        Self { at, ..self }
    }

    pub fn left(&self) -> u64 {
        self.size.saturating_sub(self.at)
    }

    pub fn damaged(&self, what: impl Into<String>) -> ReadError {
        ReadError::Damaged { offset: self.section.unwrap_or(self.at), what: what.into() }
    }

    fn check(&self, length: u64) -> Result<(), ReadError> {
        match self.section {
            _ if length <= self.left() => Ok(()),
            Some(_) => Err(self.damaged("a section is shorter than what it holds")),
            None => Err(ReadError::Cut { offset: self.at }),
        }
    }

    /// Replaces what `buffer` holds.
    pub fn read(&mut self, length: u64, buffer: &mut Vec<u8>) -> Result<(), ReadError> {
        if length > MAX_SECTION {
            return Err(
                self.damaged(format!("a part of {length} bytes is past the limit of 256 MiB"))
            );
        }
        self.check(length)?;
        buffer.resize(length as usize, 0);
        self.bytes.fill(buffer, self.at)?;
        self.at += length;
        Ok(())
    }

    pub fn take(&mut self, length: u64) -> Result<Vec<u8>, ReadError> {
        let mut buffer = Vec::new();
        self.read(length, &mut buffer).map(|()| buffer)
    }

    pub fn uint(&mut self, size: usize) -> Result<u64, ReadError> {
        self.check(size as u64)?;
        let mut bytes = [0; 8];
        self.bytes.fill(&mut bytes[..size], self.at)?;
        self.at += size as u64;
        Ok(self.abi.uint(&bytes, 0, size).unwrap_or(0))
    }

    /// A length of `size` bytes, then that many bytes.
    pub fn counted(&mut self, size: usize) -> Result<Vec<u8>, ReadError> {
        let length = self.uint(size)?;
        self.take(length)
    }

    /// A name that ends with a NUL.
    pub fn string(&mut self) -> Result<String, ReadError> {
        const MAX_NAME: u64 = 256;
        let bytes = { *self }.take(self.left().min(MAX_NAME))?;
        let Some(end) = memchr::memchr(0, &bytes) else {
            self.check(MAX_NAME)?;
            return Err(self.damaged("a name has no end"));
        };
        self.at += end as u64 + 1;
        Ok(String::from_utf8_lossy(&bytes[..end]).into_owned())
    }

    pub fn expect(&mut self, name: &str) -> Result<(), ReadError> {
        let start = *self;
        if self.string()? == name {
            Ok(())
        } else {
            Err(start.damaged(format!("\"{name}\" is missing")))
        }
    }

    /// A packed size, an unpacked size of at most `limit`, and the data.
    pub fn unpack(
        &mut self,
        packing: Packing,
        limit: u64,
        out: &mut Vec<u8>,
    ) -> Result<(), ReadError> {
        let start = *self;
        let (packed, size) = (self.uint(4)?, self.uint(4)?);
        if size > limit {
            let limit = limit >> 10;
            return Err(
                start.damaged(format!("{size} unpacked bytes are past the limit of {limit} KiB"))
            );
        }
        let packed = self.take(packed)?;
        out.clear();
        out.reserve_exact(size as usize);
        let unpacked = match packing {
            Packing::Zstd => zstd::bulk::Decompressor::new()?.decompress_to_buffer(&packed, out),
            Packing::Zlib => {
                flate2::read::ZlibDecoder::new(&packed[..]).take(size).read_to_end(out)
            }
        };
        match unpacked {
            Ok(length) if length as u64 == size => Ok(()),
            _ => Err(start.damaged("compressed data cannot be unpacked")),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Packing {
    Zstd,
    Zlib,
}
