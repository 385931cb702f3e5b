//! An ELF file's headers, and its sections on demand.

use std::cell::Cell;
use std::fs::{File, Metadata};
use std::io::Read;
use std::ops::Range;

use holdup_model::Processor;
use object::elf::{
    ELF_NOTE_GNU, EM_386, EM_AARCH64, EM_X86_64, FileHeader32, FileHeader64, NT_GNU_BUILD_ID, PF_X,
    PT_GNU_EH_FRAME, PT_LOAD,
};
use object::read::elf::{CompressionHeader, FileHeader, ProgramHeader, SectionHeader};
use object::{CompressionFormat, LittleEndian as Le, ReadCache, ReadRef};

use crate::bytes::{Budgeted, Bytes, Cursor, MAX_SECTION};

/// The headers' own tables are tiny in any honest file.
const MAX_HEADER_READS: u64 = 16 << 20;

#[derive(Clone, Copy)]
struct Span {
    offset: u64,
    size: u64,
    address: u64,
}

impl Span {
    fn address_of(self, offset: u64) -> Option<u64> {
        offset
            .checked_sub(self.offset)
            .filter(|&into| into < self.size)
            .map(|into| self.address.wrapping_add(into))
    }

    fn rest_from(self, address: u64) -> Option<Self> {
        let into = address.checked_sub(self.address).filter(|&into| into < self.size)?;
        Some(Self { offset: self.offset.checked_add(into)?, size: self.size - into, address })
    }
}

struct Section {
    name: Box<[u8]>,
    span: Span,
    /// The format and the unpacked size.
    packing: Option<(CompressionFormat, u64)>,
}

pub(crate) struct Elf {
    bytes: Bytes,
    headers: Headers,
}

#[derive(Default)]
struct Headers {
    is_64: bool,
    processor: Option<Processor>,
    entry: u64,
    /// With whether each is executable.
    segments: Vec<(Span, bool)>,
    /// The addresses of the segments that hold variables, with the part that is not in the file.
    writable: Vec<Range<u64>>,
    unwind_index: Option<Span>,
    sections: Vec<Section>,
    build_id: Option<Box<[u8]>>,
}

impl Elf {
    pub fn parse(bytes: Bytes) -> Option<Self> {
        let (cache, left) =
            (ReadCache::new(Cursor { bytes: &bytes, at: 0 }), Cell::new(MAX_HEADER_READS));
        let data = Budgeted(&cache, &left);
        let headers = Headers::read::<FileHeader64<Le>>(data)
            .or_else(|| Headers::read::<FileHeader32<Le>>(data))?;
        drop(cache);
        Some(Self { bytes, headers })
    }

    pub fn open(file: File) -> Option<Self> {
        Self::parse(Bytes::of(file).ok()?)
    }

    pub fn is_64(&self) -> bool {
        self.headers.is_64
    }

    /// 32-bit x86 counts as x86-64. `None` for code that cannot be decoded.
    pub fn processor(&self) -> Option<Processor> {
        self.headers.processor
    }

    pub fn is_arm64(&self) -> bool {
        self.processor() == Some(Processor::Arm64)
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        self.headers.build_id.as_deref()
    }

    pub fn is_unchanged(&self) -> bool {
        self.bytes.is_unchanged()
    }

    /// `None` for an image in memory.
    pub fn metadata(&self) -> Option<Metadata> {
        self.bytes.metadata()
    }

    /// The address that the file's symbols use for the code at a file offset.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        self.headers
            .segments
            .iter()
            .filter(|segment| segment.1)
            .find_map(|segment| segment.0.address_of(offset))
    }

    /// The file offset of the code at an address.
    pub fn offset_of(&self, address: u64) -> Option<u64> {
        let mut code = self.headers.segments.iter().filter(|segment| segment.1);
        code.find_map(|segment| Some(segment.0.rest_from(address)?.offset))
    }

    pub fn is_writable(&self, address: u64) -> bool {
        self.headers.writable.iter().any(|segment| segment.contains(&address))
    }

    /// Where a program starts.
    pub fn entry(&self) -> u64 {
        self.headers.entry
    }

    fn loaded_from(&self, address: u64) -> Option<Span> {
        self.headers.segments.iter().find_map(|segment| segment.0.rest_from(address))
    }

    pub fn code<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let mut code = [0; N];
        self.bytes.fill(self.loaded_from(address)?.offset, &mut code).map(|()| code)
    }

    /// At most `size` bytes of code, if that is what is at the address.
    pub fn code_from(&self, address: u64, size: u64) -> Option<Vec<u8>> {
        let mut code = self.headers.segments.iter().filter(|segment| segment.1);
        let span = code.find_map(|segment| segment.0.rest_from(address))?;
        address.checked_add(size).and_then(|_| self.bytes.read(span.offset, span.size.min(size)))
    }

    /// Each loaded segment's address, its contents if they can be read, and whether it is code.
    pub fn segments(&self) -> impl Iterator<Item = (u64, Option<Vec<u8>>, bool)> {
        self.headers.segments.iter().map(|&(span, is_code)| {
            let end = span.address.checked_add(span.size);
            (span.address, end.and_then(|_| self.bytes.read(span.offset, span.size)), is_code)
        })
    }

    /// The addresses of the executable segment that holds `address`.
    pub fn code_around(&self, address: u64) -> Option<Range<u64>> {
        let code = self.headers.segments.iter().filter(|segment| segment.1);
        code.map(|(span, _)| span.address..span.address.saturating_add(span.size))
            .find(|addresses| addresses.contains(&address))
    }

    /// The addresses at which loaded sections end.
    pub fn section_ends(&self) -> impl Iterator<Item = u64> {
        let spans = self.headers.sections.iter().map(|section| section.span);
        spans.filter(|span| span.address != 0).map(|span| span.address.saturating_add(span.size))
    }

    /// What is loaded from `address` to the end of its segment, for files without section headers.
    pub fn rest_of_segment(&self, address: u64) -> Option<Vec<u8>> {
        self.loaded_from(address).and_then(|span| self.bytes.read(span.offset, span.size))
    }

    /// The address and contents of `.eh_frame_hdr`.
    pub fn unwind_index(&self) -> Option<(u64, Vec<u8>)> {
        let span = self.headers.unwind_index?;
        Some((span.address, self.bytes.read(span.offset, span.size)?))
    }

    fn find(&self, name: &str) -> Option<&Section> {
        self.headers.sections.iter().find(|section| *section.name == *name.as_bytes())
    }

    pub fn section_addresses(&self, name: &str) -> Option<Range<u64>> {
        self.find(name)
            .map(|Section { span, .. }| span.address..span.address.saturating_add(span.size))
    }

    /// A section's contents, unpacked.
    pub fn section(&self, name: &str) -> Option<Vec<u8>> {
        let section = self.find(name)?;
        let data = self.bytes.read(section.span.offset, section.span.size)?;
        let Some((format, size)) = section.packing else { return Some(data) };
        let unpacker: Box<dyn Read> = match format {
            _ if size > MAX_SECTION => return None,
            CompressionFormat::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(&data[..])),
            CompressionFormat::Zstandard => Box::new(zstd::Decoder::with_buffer(&data[..]).ok()?),
            _ => return None,
        };
        // The data may unpack to far more than the header says.
        let mut unpacked = Vec::with_capacity(size as usize);
        let length = unpacker.take(size).read_to_end(&mut unpacked).ok()?;
        (length as u64 == size).then_some(unpacked)
    }

    /// The CRC-32 of the whole file, which a debug link records.
    pub fn checksum(&self) -> Option<u32> {
        const STEP: u64 = 1 << 20;
        let mut crc = crc32fast::Hasher::new();
        let size = Some(self.bytes.len()).filter(|&size| size <= 4 * MAX_SECTION)?;
        for at in (0..size).step_by(STEP as usize) {
            crc.update(&self.bytes.read(at, STEP.min(size - at))?);
        }
        Some(crc.finalize())
    }
}

impl Headers {
    fn read<'a, H: FileHeader<Endian = Le>>(data: impl ReadRef<'a>) -> Option<Self> {
        let header = H::parse(data).ok()?;
        header.endian().ok()?;
        let mut headers = Self {
            is_64: header.is_type_64(),
            processor: match header.e_machine(Le) {
                EM_X86_64 | EM_386 => Some(Processor::X86_64),
                EM_AARCH64 => Some(Processor::Arm64),
                _ => None,
            },
            entry: header.e_entry(Le).into(),
            ..Self::default()
        };
        for segment in header.program_headers(Le, data).ok()? {
            let (offset, size) = segment.file_range(Le);
            let span = Span { offset, size, address: segment.p_vaddr(Le).into() };
            if segment.p_type(Le) == PT_LOAD && segment.p_flags(Le) & object::elf::PF_W != 0 {
                headers
                    .writable
                    .push(span.address..span.address.saturating_add(segment.p_memsz(Le).into()));
            }
            match segment.p_type(Le) {
                PT_LOAD => headers.segments.push((span, segment.p_flags(Le) & PF_X != 0)),
                PT_GNU_EH_FRAME => headers.unwind_index = Some(span),
                _ => headers.note_build_id(segment.notes(Le, data)),
            }
        }
        // A program runs without section headers, so damaged ones are only left out.
        let Ok(table) = header.sections(Le, data) else { return Some(headers) };
        for section in table.iter() {
            headers.note_build_id(section.notes(Le, data));
            let (Ok(name), Some((offset, size))) =
                (table.section_name(Le, section), section.file_range(Le))
            else {
                continue;
            };
            let address = section.sh_addr(Le).into();
            let (span, packing) = match section.compression(Le, data) {
                Ok(Some((packed, offset, size))) => {
                    let format = match packed.ch_type(Le) {
                        object::elf::ELFCOMPRESS_ZLIB => CompressionFormat::Zlib,
                        object::elf::ELFCOMPRESS_ZSTD => CompressionFormat::Zstandard,
                        _ => CompressionFormat::Unknown,
                    };
                    (Span { offset, size, address }, Some((format, packed.ch_size(Le).into())))
                }
                _ => (Span { offset, size, address }, None),
            };
            headers.sections.push(Section { name: name.into(), span, packing });
        }
        Some(headers)
    }

    fn note_build_id<H: FileHeader<Endian = Le>>(
        &mut self,
        notes: object::Result<Option<object::read::elf::NoteIterator<'_, H>>>,
    ) {
        let mut notes = notes.into_iter().flatten().flatten().map_while(Result::ok);
        let found =
            notes.find(|note| note.name() == ELF_NOTE_GNU && note.n_type(Le) == NT_GNU_BUILD_ID);
        self.build_id = self.build_id.take().or(found.map(|note| note.desc().into()));
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    /// A sparse file of a terabyte. `sections` are the type, flags and size of each, all called `x`
    /// and all starting with `data`.
    fn file(sections: &[(u64, u64, u64)], data: &[u8]) -> Elf {
        let bytes =
            |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
        let count = sections.len() as u64 + 1;
        // After the empty section comes the table of names.
        let header = [
            0x0001_0102_464c_457f,
            0,
            0x1_003e_0002,
            0,
            0,
            64,
            64 << 32,
            64 << 16 | (count + 1) << 32 | 1 << 48,
        ];
        let mut words = [header, [0; 8], [3 << 32, 0, 0, 1 << 20, 3, 0, 0, 0]].concat();
        words.extend(
            sections.iter().flat_map(|&(kind, flags, size)| {
                [kind << 32 | 1, flags, 0, 2 << 20, size, 0, 4, 0]
            }),
        );
        let file = tempfile::tempfile().unwrap();
        for (at, part) in [(0, &bytes(&words)[..]), (1 << 20, b"\0x\0"), (2 << 20, data)] {
            file.write_all_at(part, at).unwrap();
        }
        file.set_len(1 << 40).unwrap();
        Elf::open(file).unwrap()
    }

    #[test]
    fn notes_of_any_size_are_not_read() {
        let notes: Vec<_> = (0..1000).map(|more| (7, 0, (1 << 39) + more)).collect();
        assert_eq!(file(&notes, b"").headers.sections.len(), 1002);
    }

    #[test]
    fn a_section_unpacks_to_no_more_than_it_says() {
        let packed = zstd::bulk::compress(&[7; 1 << 20], 1).unwrap().repeat(50_000);
        let data = [&[2u64, 5, 1].map(u64::to_le_bytes).concat()[..], &packed].concat();
        assert_eq!(file(&[(1, 0x800, data.len() as u64)], &data).section("x"), Some(vec![7; 5]));
    }
}
