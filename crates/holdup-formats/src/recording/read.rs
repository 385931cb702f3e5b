//! Reading a recording, whole or cut.

use std::io::{self, Read};

use holdup_model::{EventKind, FileNote, Loss, Nanos, Sink, Stacks, Timestamp};
use zstd::bulk::Decompressor;

use super::tables::Tables;
use super::wire::{Decoder, Parsed};
use super::{Header, MAGIC, MAX_BLOCK, VERSION, tag};
use crate::ReadError;

struct Reader<'a> {
    stacks: &'a mut Stacks,
    sink: &'a mut dyn Sink,
    tables: Tables,
    header: Header,
    loss: Loss,
    latest: Option<Timestamp>,
    complete: bool,
}

/// Adds the file's stacks to `stacks` and sends its events to `sink`.
pub fn read(
    input: &mut dyn Read,
    stacks: &mut Stacks,
    sink: &mut dyn Sink,
) -> Result<(Header, Loss), ReadError> {
    let refuse = |why: String| Err(ReadError::Refused(why));
    let Some(start) = take(input, MAGIC.len() + 4)? else {
        return refuse("the recording was cut before its first event".into());
    };
    let version =
        start.strip_prefix(MAGIC).and_then(|rest| rest.try_into().ok()).map(u32::from_le_bytes);
    let version = match version {
        Some(version @ 1..=VERSION) => version,
        Some(version) => {
            return refuse(format!(
                "the recording has format version {version}, and this holdup reads up to {VERSION}; use a newer holdup"
            ));
        }
        None => return refuse("it is not a holdup recording".into()),
    };
    let (header, loss) = Default::default();
    let mut reader =
        Reader { stacks, sink, tables: Tables::new(), header, loss, latest: None, complete: false };
    let (mut offset, mut unpacker) = (start.len() as u64, Decompressor::new()?);
    while !reader.complete {
        let damaged = |what: &str| ReadError::Damaged { offset, what: what.to_owned() };
        let Some(lengths) = take(input, 8)? else { break };
        let [packed, unpacked] =
            [0, 1].map(|n| u32::from_le_bytes(lengths.as_chunks().0[n]) as usize);
        // After a power cut, a file can end in zeros that were never written.
        if packed == 0 {
            break;
        }
        if packed.max(unpacked) > MAX_BLOCK {
            return Err(damaged("a block is larger than 16 MiB"));
        }
        let Some(block) = take(input, packed)? else { break };
        let Ok(records) = unpacker.decompress(&block, unpacked) else {
            if block.ends_with(&[0; 8]) {
                break;
            }
            return Err(damaged("a block cannot be unpacked, or fails its checksum"));
        };
        reader.block(&mut Decoder::new(&records, version)).map_err(damaged)?;
        offset += (lengths.len() + packed) as u64;
    }
    match (reader.complete, reader.latest) {
        (true, _) => {}
        (false, None) => return refuse("the recording was cut before its first event".into()),
        (false, Some(latest)) => {
            reader.loss.note(FileNote::RecordingCut { whole: Nanos(latest.0) })
        }
    }
    Ok((reader.header, reader.loss))
}

/// `None` if the input ends first.
fn take(input: &mut dyn Read, length: usize) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = vec![0; length];
    match input.read_exact(&mut bytes) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
        result => result.map(|()| Some(bytes)),
    }
}

impl Reader<'_> {
    fn block(&mut self, from: &mut Decoder<'_>) -> Parsed<()> {
        while let Some(tag) = from.tag() {
            match tag {
                tag::HEADER => {
                    self.header = Header {
                        host: from.text()?,
                        kernel: from.text()?,
                        started_unix: from.number()?,
                        started_monotonic: from.number()?,
                    };
                }
                tag::MODULE => self.tables.add_module(from, self.stacks)?,
                tag::LOCATION => self.tables.add_location(from, self.stacks)?,
                tag::GUESSED => self.tables.next_is_guessed = from.blob().map(|_| true)?,
                tag::STACK => self.tables.add_stack(from, self.stacks)?,
                tag::LATE_NAME => self.tables.add_late_name(from, self.stacks)?,
                tag::NOTE => self.note(from)?,
                tag::COMPLETE => self.complete = true,
                tag::UNKNOWN.. => drop(from.blob()?),
                _ => {
                    let event = from.event(tag, |number| self.tables.stack(number))?;
                    if let EventKind::Lost { count } | EventKind::LostCalls { count } = event.kind {
                        self.loss.events = self.loss.events.saturating_add(count);
                    }
                    self.latest = Some(event.time);
                    self.sink.event(&event, self.stacks);
                }
            }
        }
        Ok(())
    }

    fn note(&mut self, from: &mut Decoder<'_>) -> Parsed<()> {
        const MAX_NOTES: usize = 100;
        let note = from.text()?;
        if self.loss.notes.len() < MAX_NOTES {
            self.loss.note(FileNote::Saved { sentence: note });
        }
        Ok(())
    }
}
