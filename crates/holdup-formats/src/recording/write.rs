//! Writing a recording as it goes.

use std::io::{self, Write};

use holdup_model::{Event, LocationId, Stacks, Symbol};
use zstd::bulk::Compressor;

use super::wire::Encoder;
use super::{Header, MAGIC, VERSION, tag};

/// A block is written when it has grown to this size.
const BLOCK: usize = 1 << 20;
const LEVEL: i32 = 3;

/// How many of each there are in a table of stacks, or in a file.
#[derive(Clone, Copy, Default)]
struct Counts {
    modules: u32,
    locations: u32,
    stacks: u32,
}

pub struct Writer<W> {
    out: W,
    block: Encoder,
    packer: Compressor<'static>,
    /// What the file has of the present epoch's table.
    defined: Counts,
    /// What it has from earlier epochs.
    earlier: Counts,
    /// For each epoch, how many locations came before it.
    first_locations: Vec<u32>,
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
        let mut writer = Self {
            out,
            block,
            packer,
            defined: Counts::default(),
            earlier: Counts::default(),
            first_locations: vec![0],
            written: start.len() as u64,
        };
        writer.flush()?;
        Ok(writer)
    }

    /// Adds what `stacks` has gained since the last call.
    pub fn define(&mut self, stacks: &Stacks) -> io::Result<()> {
        let (defined, earlier) = (self.defined, self.earlier);
        for module in &stacks.modules()[defined.modules as usize..] {
            self.add(|block| block.module(module))?;
        }
        for location in &stacks.locations()[defined.locations as usize..] {
            self.add(|block| block.location(location, earlier.modules))?;
        }
        for &(callers, location) in &stacks.nodes()[defined.stacks as usize..] {
            let callers = if callers.0 == 0 { 0 } else { callers.0 + earlier.stacks };
            self.add(|block| block.stack(callers, location.0 + earlier.locations))?;
        }
        self.defined = Counts {
            modules: stacks.modules().len() as u32,
            locations: stacks.locations().len() as u32,
            stacks: stacks.nodes().len() as u32,
        };
        Ok(())
    }

    /// Later calls are about a fresh table of stacks.
    pub fn begin_epoch(&mut self) -> io::Result<()> {
        let defined = std::mem::take(&mut self.defined);
        self.earlier.modules += defined.modules;
        self.earlier.locations += defined.locations;
        self.earlier.stacks += defined.stacks;
        self.first_locations.push(self.earlier.locations);
        // Half of the numbers are left, which no single epoch can use up.
        if self.earlier.stacks > u32::MAX / 2 {
            return Err(io::Error::other("a recording holds at most two billion stacks"));
        }
        Ok(())
    }

    /// Names a location that was defined without a name. Epochs count from 0.
    pub fn late_name(
        &mut self,
        epoch: u32,
        location: LocationId,
        symbols: &[Symbol],
    ) -> io::Result<()> {
        let number = self.first_locations[epoch as usize] + location.0;
        self.add(|block| block.late_name(number, symbols))
    }

    /// Its stack must have been defined.
    pub fn event(&mut self, event: &Event) -> io::Result<()> {
        let earlier = self.earlier.stacks;
        self.add(|block| block.event(event, earlier))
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
