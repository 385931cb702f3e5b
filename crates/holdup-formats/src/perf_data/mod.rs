//! perf.data, as a file or as it comes from a pipe, compressed or not.
//!
//! The reader is our own because it must read a file that was cut, name the offset of damage, and
//! believe no length before checking it. Records stay in the blocks that they were read into.

mod attr;
mod deliver;
mod order;
mod session;

use std::ops::{ControlFlow, Range};
use std::rc::Rc;
use std::sync::Arc;

use holdup_model::{FileNote, KernelSymbols, Loss, Timestamp};
use zstd::stream::raw::{InBuffer, Operation, OutBuffer};

use crate::source::{MAX_SECTION, ReadAt, Source};
use crate::{Abi, ReadError, RecordSink};
use attr::Fields;
use deliver::{Deliverer, SAMPLE};
use order::{Order, Waiting};
use session::Session;

pub const MAGICS: [&[u8]; 2] = [b"PERFILE2", b"2ELIFREP"];

/// The records from here on are perf's own, and not the kernel's.
const ATTR: u32 = 64;
const TRACING_DATA: u32 = 66;
const BUILD_ID: u32 = 67;
const FINISHED_ROUND: u32 = 68;
const AUXTRACE: u32 = 71;
const FEATURE: u32 = 80;
const COMPRESSED: u32 = 81;
const COMPRESSED2: u32 = 83;

const PIPE_HEADER: u64 = 16;
/// Larger than any record, and too small for malloc to map pages for it.
const BLOCK: u64 = 120 << 10;

/// The kernel that a file was recorded on.
pub struct KernelImage {
    pub release: String,
    pub build_id: Option<Box<[u8]>>,
    /// A symbol and its address, which tell where the kernel was loaded.
    pub anchor: (String, u64),
}

/// perf.data has no kernel symbols. This is asked for them when the first is needed.
pub type SymbolFinder = Arc<dyn Fn(&KernelImage) -> KernelSymbols + Send + Sync>;

/// `None` for the sums that perf adds at the end, which it dates in the year 2554.
pub(crate) fn sample_time(nanos: u64) -> Option<Timestamp> {
    (nanos < 18_446_744_069_000_000_000).then_some(Timestamp(nanos))
}

/// Sends every record. `pace` hears now and then how many bytes are done, and may stop the reading.
pub fn read(
    file: &dyn ReadAt,
    find_symbols: SymbolFinder,
    sink: &mut dyn RecordSink,
    pace: &mut dyn FnMut(u64) -> ControlFlow<()>,
) -> Result<Loss, ReadError> {
    let mut file = Source::new(file, Abi::NATIVE)?;
    file.abi = Abi { big_endian: file.take(8)? == MAGICS[1], long: 8 };
    let mut session = Session::new(file.abi);
    let (data, has_ending) = match file.uint(8)? {
        PIPE_HEADER => (PIPE_HEADER..end_of_pipe(file)?, true),
        _ => session.read_header(file)?,
    };
    let has_messages = has_ending && data.start == PIPE_HEADER && data.end < file.size;
    let (order, out) = (Order::default(), Deliverer::new(sink, find_symbols));
    let mut reader =
        Reader { file, session, order, out, unpacker: None, unpacked: Vec::new(), strays: 0 };
    let is_whole = reader.read_data(data, pace)?;

    let mut loss =
        Loss { events: reader.out.lost().saturating_add(reader.strays), ..Loss::default() };
    if reader.strays > 0 {
        loss.note(FileNote::StraySamples { count: reader.strays });
    }
    if reader.session.attrs.iter().any(attr::Attr::reads_group) {
        loss.note(FileNote::OnlyGroupLeaders);
    }
    if let late @ 1.. = reader.order.late {
        loss.note(FileNote::LateRecords { late });
    }
    if !is_whole || !has_ending || has_messages {
        loss.note(FileNote::CutAtOffset { offset: file.size });
    }
    if !has_ending {
        loss.note(FileNote::PerfEndingMissing);
    }
    Ok(loss)
}

/// Where the records end. With `2>&1`, or on a terminal, perf's own messages follow them.
fn end_of_pipe(file: Source<'_>) -> Result<u64, ReadError> {
    /// The last record may end in a few bytes that look like text. This is too few for another.
    const DOUBT: u64 = 7;
    let length = file.size.saturating_sub(PIPE_HEADER).min(BLOCK);
    let tail = file.seek(file.size - length).take(length)?;
    let is_text = |byte: &&u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
    let text = tail.iter().rev().take_while(is_text).count() as u64;
    Ok(file.size - text.saturating_sub(DOUBT))
}

struct Reader<'a> {
    file: Source<'a>,
    session: Session,
    order: Order,
    out: Deliverer<'a>,
    /// All compressed records are one stream, and a record may span two of them.
    unpacker: Option<zstd::stream::raw::Decoder<'static>>,
    unpacked: Vec<u8>,
    strays: u64,
}

impl Reader<'_> {
    /// Whether the last record was whole.
    fn read_data(
        &mut self,
        data: Range<u64>,
        pace: &mut dyn FnMut(u64) -> ControlFlow<()>,
    ) -> Result<bool, ReadError> {
        let mut blocks = std::collections::VecDeque::<Rc<Vec<u8>>>::new();
        let mut offset = data.start;
        while offset < data.end && pace(offset).is_continue() {
            let is_free = |block: &mut Rc<_>| Rc::strong_count(block) == 1;
            let spare = blocks.pop_back_if(is_free).or_else(|| blocks.pop_front_if(is_free));
            let mut block = spare.and_then(Rc::into_inner).unwrap_or_default();
            self.file.seek(offset).read(BLOCK.min(data.end - offset), &mut block)?;
            let block = Rc::new(block);
            let used = match self.split(&block, offset, true) {
                Err(ReadError::Cut { .. }) => 0,
                used => used?,
            };
            if used == 0 {
                return self.flush(Order::end).map(|()| false);
            }
            offset = offset.saturating_add(used);
            // One that a record keeps for long must not hold up the reuse of the others.
            if blocks.len() == 1024 {
                blocks.pop_front();
            }
            blocks.push_back(block);
        }
        self.flush(Order::end)?;
        Ok(offset <= data.end && self.unpacked.is_empty())
    }

    fn header(&self, record: &[u8]) -> Option<(u32, u16, usize)> {
        let field = |offset, size| self.file.abi.uint(record, offset, size);
        Some((field(0, 4)? as u32, field(4, 2)? as u16, field(6, 2)? as usize))
    }

    /// Takes a block's whole records, and says how far into it the next one starts.
    fn split(&mut self, block: &Rc<Vec<u8>>, origin: u64, in_file: bool) -> Result<u64, ReadError> {
        let mut start = 0;
        while let Some((kind, _, size)) = self.header(&block[start..]) {
            let place = self.file.seek(if in_file { origin + start as u64 } else { origin });
            if size < 8 || kind == 0 || kind > 255 {
                return Err(place.damaged("a record has a wrong type or length"));
            }
            let range = start..start + size;
            let Some(record) = block.get(range.clone()) else { break };
            let mut body = Fields(&record[8..], self.file.abi);
            let short = || place.damaged(format!("a record of type {kind} is too short"));
            start = range.end;
            match kind {
                ..ATTR => match self.session.attr_of(kind == SAMPLE, body) {
                    Some(attr) => {
                        let time = self.session.attrs[attr]
                            .stamp(kind == SAMPLE, &mut body)
                            .ok_or_else(short)?
                            .time;
                        let trimmed =
                            (kind == SAMPLE).then(|| self.trimmed(attr, record)).flatten();
                        let (range, block) = match trimmed {
                            Some(record) => (0..record.len(), Rc::new(record)),
                            None => (range, block.clone()),
                        };
                        self.order.push(Waiting { time, offset: place.at, attr, block, range });
                        self.flush(|_| {})?;
                    }
                    None => self.strays += u64::from(kind == SAMPLE),
                },
                FINISHED_ROUND => self.flush(Order::end_round)?,
                ATTR => {
                    let length = self.file.abi.uint(body.0, 4, 4).ok_or_else(short)?;
                    let attr = body.take(length).ok_or_else(short)?;
                    self.session.add_attr(attr, body.0).ok_or_else(short)?;
                }
                FEATURE => {
                    self.session.feature(body.u64().ok_or_else(short)?, &body.0.to_vec(), place)?
                }
                BUILD_ID => _ = self.session.add_build_id(&mut Fields(record, self.file.abi)),
                // These two are followed by more data than their size says.
                TRACING_DATA if in_file => {
                    let length = body.u32().ok_or_else(short)?.into();
                    self.session
                        .tracing_data(&place.seek(place.at + size as u64).take(length)?, place)?;
                    return Ok(start as u64 + length);
                }
                AUXTRACE if in_file => {
                    return Ok(body.u64().ok_or_else(short)?.saturating_add(start as u64));
                }
                COMPRESSED if in_file => self.unpack(body.0, place)?,
                COMPRESSED2 if in_file => {
                    let packed =
                        body.u64().and_then(|length| body.take(length)).ok_or_else(short)?;
                    self.unpack(packed, place)?;
                }
                _ => {}
            }
        }
        Ok(start as u64)
    }

    /// A sample without the room that its copy of the stack did not need, if that is most of it.
    /// Rounds of those are large, and memory is slower to get than to copy.
    fn trimmed(&self, attr: usize, record: &[u8]) -> Option<Vec<u8>> {
        const WORTHWHILE: usize = 2048;
        let body = Fields(record.get(8..).filter(|_| record.len() > WORTHWHILE)?, self.file.abi);
        let (stack, is_full) = self.session.attrs[attr].sample(body)?.1.stack?;
        let start = stack.as_ptr().addr() - record.as_ptr().addr();
        let word = |size: usize| match self.file.abi.big_endian {
            true => (size as u64).to_be_bytes(),
            false => (size as u64).to_le_bytes(),
        };
        // A word of room is left, which shows that the copy was not cut.
        (!is_full && 2 * stack.len() < record.len()).then(|| {
            [&record[..start - 8], &word(stack.len() + 8), stack, &[0; 8], &word(stack.len())]
                .concat()
        })
    }

    fn unpack(&mut self, packed: &[u8], place: Source<'_>) -> Result<(), ReadError> {
        let mut unpacker = self.unpacker.take().map_or_else(zstd::stream::raw::Decoder::new, Ok)?;
        let (mut input, mut block) = (InBuffer::around(packed), std::mem::take(&mut self.unpacked));
        while input.pos() < packed.len() || block.len() == block.capacity() {
            if block.len() as u64 >= MAX_SECTION {
                return Err(place.damaged("a compressed record is past the limit of 256 MiB"));
            }
            block.reserve(BLOCK as usize);
            let filled = block.len();
            let unpacked = unpacker.run(&mut input, &mut OutBuffer::around_pos(&mut block, filled));
            unpacked.map_err(|_| place.damaged("compressed data cannot be unpacked"))?;
        }
        self.unpacker = Some(unpacker);
        block.shrink_to_fit();
        let block = Rc::new(block);
        let used = self.split(&block, place.at, false)?;
        self.unpacked = block[used as usize..].to_vec();
        Ok(())
    }

    /// Delivers the records that are ready once `step` has been taken.
    #[inline]
    fn flush(&mut self, step: impl FnOnce(&mut Order)) -> Result<(), ReadError> {
        step(&mut self.order);
        while let Some(Waiting { offset, attr, block, range, .. }) = self.order.pop() {
            let record = &block[range];
            let delivered = self.header(record).and_then(|(kind, misc, _)| {
                self.out.deliver(
                    &mut self.session,
                    attr,
                    kind,
                    misc,
                    Fields(&record[8..], self.file.abi),
                )
            });
            delivered.ok_or_else(|| {
                self.file.seek(offset).damaged("a record is too short for its type")
            })?;
        }
        Ok(())
    }
}
