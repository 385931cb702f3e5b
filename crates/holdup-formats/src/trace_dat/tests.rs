use std::io::Write;

use holdup_model::FileNote;

use super::*;
use crate::ring::tests::page;

const FORMAT: &str = "name: tick\nID: 7\nformat:\n\
    \tfield:unsigned int n;\toffset:8;\tsize:4;\tsigned:0;\n\nprint fmt: \"n=%u\", REC->n\n";

/// Writes files that no machine at hand can: either byte order and word size, and each compression.
struct Writer {
    abi: Abi,
    packing: &'static str,
}

impl Writer {
    fn numbers(&self, numbers: &[(usize, usize)]) -> Vec<u8> {
        let mut out = Vec::new();
        numbers.iter().for_each(|&(value, size)| self.abi.put(&mut out, value as u64, size));
        out
    }

    fn counted(&self, size: usize, bytes: &[u8]) -> Vec<u8> {
        [&self.numbers(&[(bytes.len(), size)]), bytes].concat()
    }

    fn start(&self, version: &str) -> Vec<u8> {
        let machine = [(self.abi.big_endian.into(), 1), (self.abi.long, 1), (4096, 4)];
        [MAGIC, version.as_bytes(), b"\0", &self.numbers(&machine)].concat()
    }

    /// Sections 16 to 21.
    fn parts(&self) -> [Vec<u8>; 6] {
        let page = format!("field: local_t commit; offset:8; size:{};", self.abi.long);
        let (page, none) = (self.counted(8, page.as_bytes()), self.counted(4, b""));
        let one = self.numbers(&[(1, 4)]);
        [
            [b"header_page\0", &page[..], b"header_event\0", &self.counted(8, b"")].concat(),
            none.clone(),
            [&one[..], b"clock\0", &one, &self.counted(8, FORMAT.as_bytes())].concat(),
            none.clone(),
            none,
            self.counted(8, b"42 some one\n"),
        ]
    }

    /// CPU 0 has the ticks 0 and 2, and CPU 1 the ticks 1 and 3, each on a page of its own.
    fn pages(&self, cpu: u64) -> Vec<u8> {
        let kind = if self.abi.big_endian { 7 << 16 } else { 7 };
        [cpu, cpu + 2].map(|n| page(self.abi, 100 * n, 0, &[(3, 5, &[kind, 42, n])])).concat()
    }

    fn v6(&self) -> Vec<u8> {
        let mut file = [self.start("6"), self.parts().concat(), self.numbers(&[(2, 4)])].concat();
        file.extend(b"options  \0");
        file.extend(self.numbers(&[(999, 2), (1, 4), (0, 1), (0, 2)]));
        file.extend(b"flyrecord\0");
        file.extend(self.numbers(&[(4096, 8), (8192, 8), (12288, 8), (8192, 8)]));
        file.resize(4096, 0);
        [file, self.pages(0), self.pages(1)].concat()
    }

    fn pack(&self, bytes: &[u8]) -> Vec<u8> {
        let packed = match self.packing {
            "zstd" => zstd::bulk::compress(bytes, 1).unwrap(),
            "zlib" => {
                let mut packer = flate2::write::ZlibEncoder::new(Vec::new(), Default::default());
                packer.write_all(bytes).unwrap();
                packer.finish().unwrap()
            }
            _ => return bytes.to_vec(),
        };
        [self.numbers(&[(packed.len(), 4), (bytes.len(), 4)]), packed].concat()
    }

    fn section(&self, id: usize, packed: bool, data: &[u8]) -> Vec<u8> {
        [self.numbers(&[(id, 2), (packed.into(), 2), (0, 4)]), self.counted(8, data)].concat()
    }

    fn v7(&self) -> Vec<u8> {
        let packed = self.packing != "none";
        let mut file = [&self.start("7"), self.packing.as_bytes(), b"\0\0", &[0; 8]].concat();
        let link = file.len() - 8..file.len();
        let mut options = self.numbers(&[(999, 2), (1, 4), (0, 1)]);
        for (id, part) in (16..).zip(self.parts()) {
            options.extend(self.numbers(&[(id, 2), (8, 4), (file.len(), 8)]));
            file.extend(self.section(id, packed, &self.pack(&part)));
        }
        let mut buffer = [&self.numbers(&[(file.len(), 8)])[..], b"mine\0local\0"].concat();
        buffer.extend(self.numbers(&[(4096, 4), (2, 4)]));
        let (start, mut data) = (file.len() + 16, Vec::new());
        for cpu in 0..2 {
            data.resize((start + data.len()).next_multiple_of(4096) - start, 0);
            let pages = self.pack(&self.pages(cpu as u64));
            buffer.extend(self.numbers(&[(cpu, 4), (start + data.len(), 8), (pages.len(), 8)]));
            data.extend(if packed { self.numbers(&[(1, 4)]) } else { Vec::new() });
            data.extend(pages);
        }
        file.extend(self.section(3, packed, &data));
        options.extend([self.numbers(&[(3, 2)]), self.counted(4, &buffer)].concat());
        options.extend(self.numbers(&[(0, 2), (8, 4), (0, 8)]));
        file.splice(link, self.numbers(&[(file.len(), 8)]));
        [file, self.section(0, false, &options)].concat()
    }
}

fn every_file() -> Vec<Vec<u8>> {
    let abis = [(false, 8), (false, 4), (true, 8), (true, 4)];
    let files = abis.map(|(big_endian, long)| {
        let writer = |packing| Writer { abi: Abi { big_endian, long }, packing };
        [writer("").v6(), writer("none").v7(), writer("zstd").v7(), writer("zlib").v7()]
    });
    files.concat()
}

fn read(file: &[u8]) -> Result<(Vec<String>, Loss), ReadError> {
    let mut lines = Vec::new();
    let mut sink = |record: &Record<'_>| {
        if let (Body::Event(event), Context { time: Some(time), cpu: Some(cpu), comm, .. }) =
            (record.body, record.context)
        {
            let (comm, text) = (Name::from_bytes(comm), Name::from_bytes(&event.text()));
            lines.push(format!("{comm} {cpu} {} {text}", time.0));
        }
    };
    let mut dat = TraceDat::open(Box::new(file.to_vec()))?;
    let loss = dat.read(&mut sink, &mut |_| ControlFlow::Continue(()))?;
    Ok((lines, loss))
}

const TICKS: [&str; 4] =
    ["some one 0 5 n=0", "some one 1 105 n=1", "some one 0 205 n=2", "some one 1 305 n=3"];

#[test]
fn every_version_order_and_compression_gives_the_same_events() {
    for file in every_file() {
        let (lines, loss) = read(&file).unwrap();
        assert_eq!((lines, loss), (TICKS.map(String::from).to_vec(), Loss::default()));
    }
}

#[test]
fn a_cut_file_gives_what_is_whole_and_says_so() {
    for file in every_file() {
        let mut most = 0;
        for length in (MAGIC.len()..file.len()).step_by(61) {
            match read(&file[..length]) {
                Ok((lines, loss)) => {
                    assert!(
                        matches!(
                            loss.notes[0],
                            holdup_model::Note::File(FileNote::CutAtOffset { .. })
                        ),
                        "{length}: {loss:?}"
                    );
                    assert!(lines.iter().all(|line| TICKS.contains(&line.as_str())), "{lines:?}");
                    assert!(lines.len() >= most);
                    most = lines.len();
                }
                Err(error) => {
                    assert!(most == 0 && matches!(error, ReadError::Cut { .. }), "{error}")
                }
            }
        }
        assert_eq!(most, 4);
    }
}

#[test]
fn damage_is_named_by_its_offset() {
    let mut file = Writer { abi: Abi { big_endian: false, long: 8 }, packing: "" }.v6();
    file[8192 + 9] = 0xff;
    assert!(matches!(read(&file), Err(ReadError::Damaged { offset: 8200, .. })));
}

#[test]
fn a_file_past_a_limit_is_refused() {
    let writer = Writer { abi: Abi { big_endian: false, long: 8 }, packing: "zstd" };
    let with_cpus = |cpus, page_size| {
        let mut file = writer.start("6");
        file.splice(file.len() - 4.., writer.numbers(&[(page_size, 4)]));
        file.extend([writer.parts().concat(), writer.numbers(&[(cpus, 4)])].concat());
        file.extend(b"flyrecord\0");
        [file, writer.numbers(&[(4096, 8), (page_size, 8)]).repeat(cpus)].concat()
    };
    let unpacking_to = |part: &[u8], size| {
        let (mut file, packed) = (writer.v7(), writer.pack(part));
        let at = memchr::memmem::find(&file, &packed).unwrap() + 4;
        file.splice(at..at + 4, writer.numbers(&[(size, 4)]));
        file
    };
    for (file, limit) in [
        (with_cpus(8193, 4096), "8192 CPU buffers"),
        (with_cpus(65, 16 << 20), "1 GiB"),
        (unpacking_to(&writer.parts()[2], (256 << 20) + 1), "262144 KiB"),
        (unpacking_to(&writer.pages(0), (64 << 20) + 1), "65536 KiB"),
    ] {
        let error = read(&file).unwrap_err().to_string();
        assert!(error.contains(&format!("past the limit of {limit}")), "{error}");
    }
}

#[test]
fn a_clock_without_a_unit_is_found_after_the_table_of_cpus() {
    let writer = Writer { abi: Abi { big_endian: false, long: 8 }, packing: "" };
    let (mut file, clocks) = (writer.v6(), writer.counted(8, b"local [x86-tsc]\n"));
    let at = memchr::memmem::find(&file, b"flyrecord\0").unwrap() + 10 + 32;
    file.splice(at..at + clocks.len(), clocks);
    assert_eq!(read(&file).unwrap().1.notes, [FileNote::CounterClock.into()]);
}
