//! One CPU's records, read a few pages at a time.

use std::io::{self, BufRead, Read};
use std::ops::Range;

use super::contents::Stream;
use crate::ReadError;
use crate::ring::Page;
use crate::source::Source;

/// What the CPUs' buffers may take together, and what they aim for.
pub const MAX_MEMORY: u64 = 1 << 30;
const USUAL_MEMORY: u64 = 16 << 20;
const USUAL_BLOCK: u64 = 128 << 10;
const MAX_CHUNK: u64 = 64 << 20;

/// A stream's bytes, unpacked.
pub struct Blocks<'a> {
    stream: &'a Stream,
    file: Source<'a>,
    /// Bytes left to read, or chunks if packed. Chunks are counted on the first read.
    left: Option<u64>,
    /// How many streams share the memory.
    sharers: u64,
    block: Vec<u8>,
    /// Where the block came from, and how much of it has been used.
    origin: u64,
    used: usize,
    pub cut: bool,
}

impl<'a> Blocks<'a> {
    pub fn new(stream: &'a Stream, file: Source<'a>, sharers: u64) -> Self {
        let (file, left) =
            (file.seek(stream.offset), stream.packing.is_none().then_some(stream.size));
        Self { stream, file, left, sharers, block: Vec::new(), origin: 0, used: 0, cut: false }
    }

    /// Whether there was another block. The file's end is no error, but sets `cut`.
    fn load(&mut self) -> Result<bool, ReadError> {
        (self.origin, self.used) = (self.file.at, 0);
        let loaded = match self.next_block() {
            Err(ReadError::Cut { .. }) => {
                (self.cut, self.left) = (true, Some(0));
                false
            }
            loaded => loaded?,
        };
        if !loaded {
            self.block = Vec::new();
        }
        Ok(loaded)
    }

    fn next_block(&mut self) -> Result<bool, ReadError> {
        let left = self.left.map_or_else(|| self.file.uint(4), Ok)?;
        self.left = Some(left);
        if left == 0 {
            return Ok(false);
        }
        if let Some(packing) = self.stream.packing {
            self.file.unpack(packing, MAX_CHUNK.min(MAX_MEMORY / self.sharers), &mut self.block)?;
            self.left = Some(left - 1);
        } else {
            let page = self.stream.page_size.max(1);
            let wanted = (USUAL_BLOCK.min(USUAL_MEMORY / self.sharers) / page).max(1) * page;
            // Whatever the file still has is read first, and the next read finds it cut.
            let length = wanted.min(left).min(self.file.left().max(1));
            self.file.read(length, &mut self.block)?;
            self.left = Some(left - length);
        }
        Ok(true)
    }

    pub fn position(&self) -> u64 {
        self.file.at - self.stream.offset
    }
}

impl Read for Blocks<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?.read(buffer).inspect(|&length| self.consume(length))
    }
}

impl BufRead for Blocks<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.used == self.block.len() && self.load().map_err(io::Error::other)? {}
        Ok(&self.block[self.used..])
    }

    fn consume(&mut self, length: usize) {
        self.used += length;
    }
}

pub struct Records<'a> {
    pub blocks: Blocks<'a>,
    pub cpu: u32,
    page: Page,
    /// Where in the block the page is, and where in the page the current record.
    page_at: Range<usize>,
    record: Range<usize>,
    /// Records were lost before the current one.
    pub missed: Option<Option<u64>>,
}

impl<'a> Records<'a> {
    pub fn new(blocks: Blocks<'a>) -> Self {
        let cpu = blocks.stream.cpu;
        Self { blocks, cpu, page: Page::empty(), page_at: 0..0, record: 0..0, missed: None }
    }

    #[inline]
    pub fn current(&self) -> &[u8] {
        &self.blocks.block[self.page_at.start..][self.record.clone()]
    }

    /// Moves to the next record and gives its time stamp.
    #[inline]
    pub fn advance(&mut self) -> Result<Option<u64>, ReadError> {
        loop {
            let next = self.page.next(&self.blocks.block[self.page_at.clone()]);
            if let Some((time, record)) = next.map_err(|damage| self.damaged_at(damage.0))? {
                self.record = record;
                return Ok(Some(time.0));
            }
            if !self.turn_page()? {
                return Ok(None);
            }
        }
    }

    fn turn_page(&mut self) -> Result<bool, ReadError> {
        let blocks = &mut self.blocks;
        self.page_at = 0..0;
        while blocks.used == blocks.block.len() {
            if !blocks.load()? {
                return Ok(false);
            }
        }
        let end = blocks.used + blocks.stream.page_size as usize;
        self.page_at = blocks.used..end.min(blocks.block.len());
        blocks.used = self.page_at.end;
        self.page = match Page::open(&blocks.block[self.page_at.clone()], blocks.file.abi) {
            Ok(page) => page,
            Err(_) if end > blocks.block.len() && blocks.file.left() == 0 => {
                blocks.cut = true;
                Page::empty()
            }
            Err(damage) => return Err(self.damaged_at(damage.0)),
        };
        if let Some(count) = self.page.missed {
            let earlier = self.missed.unwrap_or(Some(0));
            self.missed = Some(count.zip(earlier).map(|(a, b)| a.saturating_add(b)));
        }
        Ok(true)
    }

    /// The error for a current record that is too short for its kind.
    pub fn damaged(&self) -> ReadError {
        self.damaged_at(self.record.start)
    }

    #[cold]
    fn damaged_at(&self, in_page: usize) -> ReadError {
        let is_packed = self.blocks.stream.packing.is_some();
        let inside = if is_packed { 0 } else { self.page_at.start + in_page };
        let what = format!("a record of CPU {} has a wrong length", self.cpu);
        ReadError::Damaged { offset: self.blocks.origin + inside as u64, what }
    }
}
