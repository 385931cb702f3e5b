//! What a trace.dat's headers say. Versions 6 and 7 hold the same parts in different containers.

use std::mem::take;

use crate::abi::c_string;
use crate::source::{Packing, Source};
use crate::text::Cursor;
use crate::{Abi, Decoder, EventFormat, Kernel, ReadError};

/// Over all instances. It is also the most CPUs that Linux supports.
pub const MAX_STREAMS: usize = 8192;
/// The option that lists the clocks.
pub const CLOCKS: u64 = 4;
const MAX_FORMATS: usize = 1 << 16;

#[derive(Default)]
pub struct Contents {
    /// The kernel's, which a 32-bit trace-cmd's need not be.
    pub long: Option<usize>,
    pub formats: Vec<EventFormat>,
    pub kallsyms: Vec<u8>,
    pub printk_formats: Vec<u8>,
    pub comms: Vec<u8>,
    pub uname: Vec<u8>,
    pub process_maps: Vec<u8>,
    pub clock: Clock,
    pub streams: Vec<Stream>,
    /// A latency tracer's output, which is kept as text.
    pub texts: Vec<Stream>,
    pub overwritten: u64,
    pub dropped: u64,
    pub cut: bool,
    /// The table of CPUs was cut off, and the streams were found by looking.
    pub salvaged: bool,
}

/// One CPU's pages in one instance.
#[derive(Clone, Debug)]
pub struct Stream {
    pub instance: String,
    pub cpu: u32,
    pub offset: u64,
    /// Not used if packed, since the chunks are counted.
    pub size: u64,
    pub page_size: u64,
    pub packing: Option<Packing>,
}

#[derive(Clone, Copy, Default)]
pub struct Clock {
    is_counter: bool,
    /// A multiplier and a shift that turn counts into nanoseconds.
    scale: Option<(u64, u32)>,
    offset: i64,
}

impl Clock {
    pub fn set_name(&mut self, name: &[u8]) {
        self.is_counter |= matches!(name, b"counter" | b"uptime" | b"x86-tsc" | b"ppc-tb");
    }

    pub fn has_unit(self) -> bool {
        !self.is_counter || self.scale.is_some()
    }

    #[inline]
    pub fn nanos(self, stamp: u64) -> u64 {
        let scaled =
            |(by, shift): (u64, u32)| ((u128::from(stamp) * u128::from(by)) >> shift) as u64;
        self.scale.map_or(stamp, scaled).saturating_add_signed(self.offset)
    }
}

impl Contents {
    /// Moves the descriptions of events, symbols and threads into a decoder.
    pub fn take_decoder(&mut self, abi: Abi) -> Decoder {
        let abi = Abi { long: self.long.unwrap_or(abi.long), ..abi };
        let kallsyms = String::from_utf8_lossy(&take(&mut self.kallsyms)).into_owned();
        let mut kernel = Kernel::new(abi, kallsyms, &take(&mut self.printk_formats));
        kernel.add_process_maps(&take(&mut self.process_maps));
        let mut decoder = Decoder::new(kernel);
        self.formats.drain(..).for_each(|format| decoder.add_format(format));
        decoder.add_comms(&take(&mut self.comms));
        decoder
    }

    pub fn read_page_header(&mut self, from: &mut Source<'_>) -> Result<(), ReadError> {
        from.expect("header_page")?;
        let text = from.counted(8)?;
        let mut at = Cursor(&text);
        let size = at.until_text(b"commit;").and(at.until_text(b"size:")).and(at.number());
        self.long = size.filter(|size| matches!(size, 4 | 8)).map(|size| size as usize);
        from.expect("header_event")?;
        from.counted(8).map(drop)
    }

    pub fn read_system(&mut self, name: &str, from: &mut Source<'_>) -> Result<(), ReadError> {
        let abi = Abi { long: self.long.unwrap_or(from.abi.long), ..from.abi };
        for _ in 0..from.uint(4)? {
            // One that cannot be read leaves its events unknown, and those are counted.
            self.formats.extend(EventFormat::parse(name, &from.counted(8)?, abi));
            if self.formats.len() > MAX_FORMATS {
                return Err(from.damaged("there are more kinds of event than ids for them"));
            }
        }
        Ok(())
    }

    pub fn read_systems(&mut self, from: &mut Source<'_>) -> Result<(), ReadError> {
        (0..from.uint(4)?).try_for_each(|_| self.read_system(&from.string()?, from))
    }

    pub fn add_stream(&mut self, stream: Stream, from: &Source<'_>) -> Result<(), ReadError> {
        if !(64..=16 << 20).contains(&stream.page_size) {
            return Err(from.damaged(format!("{} is not a page size", stream.page_size)));
        }
        if stream.cpu as usize >= MAX_STREAMS || self.streams.len() >= MAX_STREAMS {
            return Err(from.damaged(format!("it is past the limit of {MAX_STREAMS} CPU buffers")));
        }
        self.streams.extend((stream.size > 0).then_some(stream));
        Ok(())
    }

    pub fn add_text(&mut self, text: Stream, from: &Source<'_>) -> Result<(), ReadError> {
        if self.texts.len() >= MAX_STREAMS {
            return Err(from.damaged(format!("it is past the limit of {MAX_STREAMS} buffers")));
        }
        self.texts.push(text);
        Ok(())
    }

    /// The options that both versions have. Any other is skipped.
    pub fn read_option(&mut self, id: u64, data: &[u8], from: &Source<'_>) {
        const DATE: u64 = 1;
        const CPU_STATS: u64 = 2;
        const UNAME: u64 = 5;
        const OFFSET: u64 = 7;
        const PROCESS_MAPS: u64 = 10;
        const SCALE: u64 = 14;
        let text = c_string(data);
        let mut at = Cursor(text);
        match id {
            DATE | OFFSET => {
                let nanos =
                    at.integer().unwrap_or(0).saturating_mul(if id == DATE { 1_000 } else { 1 });
                self.clock.offset = self.clock.offset.saturating_add(nanos);
            }
            CPU_STATS => {
                let mut count = |label: &[u8]| {
                    at.until_text(label).and_then(|_| at.blanks().number()).unwrap_or(0)
                };
                self.overwritten = self.overwritten.saturating_add(count(b"\noverrun:"));
                let dropped = count(b"commit overrun:").saturating_add(count(b"dropped events:"));
                self.dropped = self.dropped.saturating_add(dropped);
            }
            CLOCKS => self.clock.set_name(at.until(b'[').and(at.until(b']')).unwrap_or_default()),
            UNAME => self.uname = text.to_vec(),
            PROCESS_MAPS => self.process_maps.extend_from_slice(text),
            SCALE => {
                let scale = from.abi.uint(data, 0, 4).zip(from.abi.uint(data, 4, 4));
                let scale = scale.filter(|&(by, shift)| by > 0 && shift < 64);
                self.clock.scale = scale.map(|(by, shift)| (by, shift as u32));
            }
            _ => {}
        }
    }
}
