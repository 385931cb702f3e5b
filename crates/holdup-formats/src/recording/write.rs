//! Writing a recording as it goes.

use std::io::{self, Write};

use holdup_model::{Event, Stacks};
use zstd::bulk::Compressor;

use super::wire::Encoder;
use super::{Header, MAGIC, VERSION, tag};

/// A block is written when it has grown to this size.
const BLOCK: usize = 1 << 20;
const LEVEL: i32 = 3;

pub struct Writer<W> {
    out: W,
    block: Encoder,
    packer: Compressor<'static>,
    /// How many modules, locations and stacks the file has.
    defined: [usize; 3],
    written: u64,
}

impl<W: Write> Writer<W> {
    pub fn new(mut out: W, header: &Header) -> io::Result<Self> {
        let start = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
        out.write_all(&start)?;
        let mut packer = Compressor::new(LEVEL)?;
        packer.include_checksum(true)?;
        let mut block = Encoder::default();
        block.tag(tag::HEADER).text(header.host.as_str()).text(header.kernel.as_str());
        block.number(header.started_unix).number(header.started_monotonic);
        let mut writer = Self { out, block, packer, defined: [0; 3], written: start.len() as u64 };
        writer.flush()?;
        Ok(writer)
    }

    /// Adds what `stacks` has gained since the last call. Its locations must have their names.
    pub fn define(&mut self, stacks: &Stacks) -> io::Result<()> {
        let [modules, locations, nodes] = self.defined;
        for module in &stacks.modules()[modules..] {
            self.add(|block| block.module(module))?;
        }
        for location in &stacks.locations()[locations..] {
            self.add(|block| block.location(location))?;
        }
        for &node in &stacks.nodes()[nodes..] {
            self.add(|block| block.stack(node))?;
        }
        self.defined = [stacks.modules().len(), stacks.locations().len(), stacks.nodes().len()];
        Ok(())
    }

    /// Its stack must have been defined.
    pub fn event(&mut self, event: &Event) -> io::Result<()> {
        self.add(|block| block.event(event))
    }

    /// A sentence that every report from this file will carry.
    pub fn note(&mut self, note: &str) -> io::Result<()> {
        self.add(|block| {
            block.tag(tag::NOTE).text(note);
        })
    }

    fn add(&mut self, record: impl FnOnce(&mut Encoder)) -> io::Result<()> {
        record(&mut self.block);
        if self.block.bytes.len() >= BLOCK { self.flush() } else { Ok(()) }
    }

    /// Ends the block, so that what was added so far survives a crash.
    pub fn flush(&mut self) -> io::Result<()> {
        let Encoder { bytes, .. } = std::mem::take(&mut self.block);
        if bytes.is_empty() {
            return Ok(());
        }
        let packed = self.packer.compress(&bytes)?;
        let lengths = [packed.len(), bytes.len()].map(|length| (length as u32).to_le_bytes());
        let block = [lengths.as_flattened(), &packed].concat();
        self.out.write_all(&block)?;
        self.written += block.len() as u64;
        self.out.flush()
    }

    /// The size of the file so far.
    pub fn written(&self) -> u64 {
        self.written
    }

    /// Marks the file as complete, and returns its size.
    pub fn finish(mut self) -> io::Result<u64> {
        self.block.tag(tag::COMPLETE);
        self.flush().map(|()| self.written)
    }
}
