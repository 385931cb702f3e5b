//! trace-cmd's trace.dat, versions 6 and 7.
//!
//! The CPUs' pages are merged by time as they are read, so memory does not grow with the file.

mod contents;
mod stream;
#[cfg(test)]
mod tests;
mod v6;
mod v7;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::ops::ControlFlow;

use holdup_model::{Cpu, FileNote, Loss, Name, Timestamp};

use crate::source::{ReadAt, Source};
use crate::{Abi, Body, Context, Decoder, Header, ReadError, Record, RecordSink, ftrace, lost};
use contents::Contents;
use stream::{Blocks, MAX_MEMORY, Records};

pub const MAGIC: &[u8] = b"\x17\x08\x44tracing";

/// How many records go by between calls to the pacer.
const STRIDE: u64 = 1 << 14;

pub struct TraceDat {
    file: Box<dyn ReadAt>,
    contents: Contents,
    decoder: Decoder,
}

impl TraceDat {
    /// Reads the headers.
    pub fn open(file: Box<dyn ReadAt>) -> Result<Self, ReadError> {
        let mut source = Source::new(&*file, Abi::NATIVE)?;
        let (version, page_size) = opening(&mut source)?;
        let mut contents = match version.as_str() {
            "6" => v6::read(source, page_size)?,
            "7" => v7::read(source, page_size)?,
            _ => {
                return Err(ReadError::Refused(format!(
                    "it is trace.dat version {version}, and holdup reads 6 and 7; \
                     use trace-cmd convert --file-version 7"
                )));
            }
        };
        if contents.cut && contents.streams.is_empty() && contents.texts.is_empty() {
            return Err(ReadError::Cut { offset: source.size });
        }
        if contents.streams.iter().map(|stream| stream.page_size).sum::<u64>() > MAX_MEMORY {
            return Err(source.damaged("one page for each CPU is past the limit of 1 GiB"));
        }
        let decoder = contents.take_decoder(source.abi);
        Ok(Self { file, contents, decoder })
    }

    /// The instances that hold anything. The top one is called "".
    pub fn instances(&self) -> Vec<&str> {
        let streams = self.contents.streams.iter().chain(&self.contents.texts);
        let mut names: Vec<_> = streams.map(|stream| stream.instance.as_str()).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    pub fn keep_instance(&mut self, name: &str) {
        let contents = &mut self.contents;
        contents.streams.retain(|stream| stream.instance == name);
        contents.texts.retain(|stream| stream.instance == name);
        // The statistics cover all instances. The pages count their own losses.
        (contents.overwritten, contents.dropped) = (0, 0);
    }

    /// Sends every record. `pace` hears now and then how many bytes are done, and may stop the reading.
    pub fn read(
        &mut self,
        sink: &mut dyn RecordSink,
        pace: &mut dyn FnMut(u64) -> ControlFlow<()>,
    ) -> Result<Loss, ReadError> {
        let mut loss = Loss::default();
        if let names @ [_, _, ..] = &self.instances()[..] {
            loss.note(FileNote::InstancesMerged { names: Name::from(format!("{names:?}")) });
        }
        let Self { file, contents, decoder } = self;
        let file = Source::new(&**file, decoder.kernel().abi)?;
        let mut cut = contents.cut;
        for text in &contents.texts {
            let mut blocks = Blocks::new(text, file, 1);
            loss.merge(ftrace::read(&mut blocks, sink)?);
            cut |= blocks.cut;
        }
        if contents.texts.is_empty() {
            let word =
                |index| contents.uname.split(|&byte| byte == b' ').nth(index).map(Name::from_bytes);
            sink.header(&Header { kernel: word(2), machine: word(3), ..Header::default() });
        }
        let sharers = contents.streams.len() as u64;
        let mut cpus: Vec<_> = contents
            .streams
            .iter()
            .map(|stream| Records::new(Blocks::new(stream, file, sharers)))
            .collect();
        let gaps = merge(&mut cpus, contents, decoder, sink, pace)?;

        // The statistics count the same overwritten records as the pages, and those that a page
        // had no room to count.
        if contents.overwritten >= gaps.events {
            lost::overwritten(&mut loss, contents.overwritten);
        } else {
            loss.merge(gaps);
        }
        loss.events = loss.events.saturating_add(contents.dropped);
        if cut || cpus.iter().any(|cpu| cpu.blocks.cut) {
            loss.note(FileNote::CutAtOffset { offset: file.size });
        }
        if contents.salvaged {
            loss.note(FileNote::CpuTableCut);
        }
        if !contents.clock.has_unit() {
            loss.note(FileNote::CounterClock);
        }
        Ok(loss)
    }
}

/// Reads the version and the page size, and sets the source's byte order.
fn opening(source: &mut Source<'_>) -> Result<(String, u64), ReadError> {
    source.at += MAGIC.len() as u64;
    let version = source.string()?;
    source.abi = match (source.uint(1)?, source.uint(1)?) {
        (order @ (0 | 1), long @ (4 | 8)) => Abi { big_endian: order == 1, long: long as usize },
        _ => return Err(source.damaged("it gives no byte order or word size")),
    };
    Ok((version, source.uint(4)?))
}

/// perf.data describes its tracepoints with the start of a version 6 file.
pub(crate) fn descriptions(mut source: Source<'_>) -> Result<Decoder, ReadError> {
    opening(&mut source)?;
    Ok(v6::read_descriptions(&mut source)?.take_decoder(source.abi))
}

/// Of records with equal times the lower CPU's comes first, as in the kernel.
fn merge(
    cpus: &mut [Records<'_>],
    contents: &Contents,
    decoder: &mut Decoder,
    sink: &mut dyn RecordSink,
    pace: &mut dyn FnMut(u64) -> ControlFlow<()>,
) -> Result<Loss, ReadError> {
    let mut queue = BinaryHeap::new();
    for (index, cpu) in cpus.iter_mut().enumerate() {
        queue.extend(cpu.advance()?.map(|stamp| Reverse((stamp, index))));
    }
    let (mut gaps, mut count) = (Loss::default(), 0);
    while let Some(mut first) = queue.peek_mut() {
        let Reverse((stamp, index)) = *first;
        let records = &mut cpus[index];
        let time = Some(Timestamp(contents.clock.nanos(stamp)));
        let context = Context { time, cpu: Some(Cpu(records.cpu)), ..Context::default() };
        if let Some(count) = records.missed.take() {
            lost::count(&mut gaps, count);
            sink.record(&Record { context, body: Body::Lost { count }, text: b"", raw: None });
        }
        decoder.decode(context, records.current(), sink).ok_or_else(|| records.damaged())?;
        match records.advance()? {
            Some(stamp) => first.0.0 = stamp,
            None => drop(PeekMut::pop(first)),
        }
        count += 1;
        if count % STRIDE == 0
            && pace(cpus.iter().map(|cpu| cpu.blocks.position()).sum()).is_break()
        {
            break;
        }
    }
    Ok(gaps)
}
