//! Version 7: sections that may be compressed, found through a chain of option lists.
//!
//! The table of CPUs is written last. In a file that was cut, the pages are found by looking.

use super::contents::{Contents, Stream};
use crate::ReadError;
use crate::source::{MAX_SECTION, Packing, Source};

const OPTIONS: u64 = 0;
const BUFFER: u64 = 3;
const PAGE_HEADER: u64 = 16;
const FTRACE_EVENTS: u64 = 17;
const EVENTS: u64 = 18;
const KALLSYMS: u64 = 19;
const PRINTK: u64 = 20;
const COMMS: u64 = 21;
const TEXT: u64 = 22;

const MAX_OPTION_LISTS: usize = 1024;

struct Reader<'a> {
    file: Source<'a>,
    packing: Option<Packing>,
    page_size: u64,
    contents: Contents,
    /// Where each part is, from `PAGE_HEADER` to `COMMS`.
    parts: [Option<u64>; 6],
}

struct Section<'a> {
    id: u64,
    packing: Option<Packing>,
    size: u64,
    data: Source<'a>,
}

pub fn read(mut file: Source<'_>, page_size: u64) -> Result<Contents, ReadError> {
    let packing = match file.string()?.as_str() {
        "none" => None,
        "zstd" => Some(Packing::Zstd),
        "zlib" => Some(Packing::Zlib),
        other => {
            return Err(ReadError::Refused(format!(
                "it is compressed with {other}; repack it with trace-cmd convert --compression zstd"
            )));
        }
    };
    file.string()?;
    let first = file.uint(8)?;
    let (contents, parts) = Default::default();
    let mut reader = Reader { file, packing, page_size, contents, parts };
    match reader.option_lists(first) {
        Err(ReadError::Cut { .. }) => {
            reader.contents.cut = true;
            reader.salvage()?;
        }
        result => result?,
    }
    reader.parts()?;
    Ok(reader.contents)
}

impl<'a> Reader<'a> {
    fn section(&self, offset: u64) -> Result<Section<'a>, ReadError> {
        let mut data = self.file.seek(offset);
        let (id, flags, _description) = (data.uint(2)?, data.uint(2)?, data.uint(4)?);
        let size = data.uint(8)?;
        Ok(Section { id, packing: self.packing.filter(|_| flags & 1 != 0), size, data })
    }

    fn load(&self, offset: u64, id: u64) -> Result<Vec<u8>, ReadError> {
        let mut section = self.section(offset)?;
        if section.id != id {
            return Err(self.file.seek(offset).damaged(format!("section {id} should start here")));
        }
        let Some(packing) = section.packing else { return section.data.take(section.size) };
        let mut bytes = Vec::new();
        section.data.unpack(packing, MAX_SECTION, &mut bytes).map(|()| bytes)
    }

    fn option_lists(&mut self, mut offset: u64) -> Result<(), ReadError> {
        let mut seen = Vec::new();
        while offset != 0 {
            if seen.contains(&offset) || seen.len() == MAX_OPTION_LISTS {
                return Err(self.file.seek(offset).damaged("the lists of options have no end"));
            }
            seen.push(offset);
            let bytes = self.load(offset, OPTIONS)?;
            let mut list = self.file.part(&bytes, offset);
            offset = loop {
                let (id, data) = (list.uint(2)?, list.counted(4)?);
                let mut option = list.part(&data, offset);
                match id {
                    OPTIONS => break option.uint(8)?,
                    BUFFER | TEXT => self.buffer(id, option)?,
                    PAGE_HEADER..=COMMS => {
                        self.parts[(id - PAGE_HEADER) as usize] = Some(option.uint(8)?);
                    }
                    _ => self.contents.read_option(id, &data, &option),
                }
            };
        }
        Ok(())
    }

    fn buffer(&mut self, id: u64, mut option: Source<'_>) -> Result<(), ReadError> {
        let section = self.section(option.uint(8)?)?;
        let stream = Stream { instance: option.string()?, ..self.whole(&section) };
        self.contents.clock.set_name(option.string()?.as_bytes());
        if id == TEXT {
            return self.contents.add_text(stream, &option);
        }
        let page_size = option.uint(4)?;
        (0..option.uint(4)?).try_for_each(|_| {
            let (cpu, offset, size) = (option.uint(4)? as u32, option.uint(8)?, option.uint(8)?);
            let stream = Stream { cpu, offset, size, page_size, ..stream.clone() };
            self.contents.add_stream(stream, &option)
        })
    }

    fn whole(&self, &Section { packing, size, data, .. }: &Section<'_>) -> Stream {
        let page_size = self.page_size;
        Stream { instance: String::new(), cpu: 0, offset: data.at, size, page_size, packing }
    }

    fn parts(&mut self) -> Result<(), ReadError> {
        for (id, offset) in (PAGE_HEADER..).zip(self.parts) {
            let Some(offset) = offset else { continue };
            let bytes = self.load(offset, id)?;
            let (mut part, contents) = (self.file.part(&bytes, offset), &mut self.contents);
            match id {
                PAGE_HEADER => contents.read_page_header(&mut part)?,
                FTRACE_EVENTS => contents.read_system("ftrace", &mut part)?,
                EVENTS => contents.read_systems(&mut part)?,
                KALLSYMS => contents.kallsyms = part.counted(4)?,
                PRINTK => contents.printk_formats = part.counted(4)?,
                _ => contents.comms = part.counted(8)?,
            }
        }
        Ok(())
    }

    /// Walks the sections in the order of writing, for those that no option led to.
    fn salvage(&mut self) -> Result<(), ReadError> {
        let mut offset = self.file.at;
        while let Ok(section) = self.section(offset) {
            let whole = self.whole(&section);
            let end = whole.offset.saturating_add(whole.size);
            let known =
                |streams: &[Stream]| streams.iter().any(|s| (offset..end).contains(&s.offset));
            match section.id {
                PAGE_HEADER..=COMMS if end <= self.file.size => {
                    self.parts[(section.id - PAGE_HEADER) as usize] = Some(offset);
                }
                BUFFER if !known(&self.contents.streams) => self.find_cpus(whole)?,
                TEXT if !known(&self.contents.texts) => {
                    self.contents.add_text(whole, &self.file)?
                }
                _ => {}
            }
            offset = end;
        }
        Ok(())
    }

    /// Each CPU's data starts on a page boundary. If it is packed its chunks are counted; if not,
    /// the next CPU begins where time goes back.
    fn find_cpus(&mut self, whole: Stream) -> Result<(), ReadError> {
        let page = self.page_size.max(64);
        let end = whole.offset.saturating_add(whole.size).min(self.file.size);
        let mut offset = whole.offset.next_multiple_of(page);
        let mut cpu = 0;
        while offset < end {
            let mut from = self.file.seek(offset);
            if whole.packing.is_some() {
                for _ in 0..from.uint(4).unwrap_or(0) {
                    let Ok(packed) = from.uint(4) else { break };
                    from.at += 4 + packed;
                }
            } else {
                let mut latest = 0;
                while from.at < end
                    && let Ok(time) = { from }.uint(8)
                    && time >= latest
                {
                    (latest, from.at) = (time, from.at + page);
                }
            }
            let size = (from.at - offset).max(1);
            self.contents.add_stream(Stream { cpu, offset, size, ..whole.clone() }, &from)?;
            self.contents.salvaged = true;
            (cpu, offset) = (cpu + 1, (offset + size).next_multiple_of(page));
        }
        Ok(())
    }
}
