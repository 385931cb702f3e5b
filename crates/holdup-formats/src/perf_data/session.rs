//! What a perf.data says about its recording. A file has it in sections, and a pipe in records.

use rustc_hash::FxHashMap;

use super::attr::{Attr, Fields};
use crate::abi::c_string;
use crate::source::Source;
use crate::{Abi, Decoder, Kernel, ReadError, trace_dat};

const TRACING_DATA: u64 = 1;
const BUILD_IDS: u64 = 2;
const RELEASE: u64 = 4;
const MACHINE: u64 = 6;
const EVENT_NAMES: u64 = 12;
const DIRECTORY: u64 = 24;

const MAX_EVENTS: usize = 1 << 16;
const MAX_IDS: usize = 1 << 22;

pub struct Session {
    pub abi: Abi,
    pub attrs: Vec<Attr>,
    by_id: FxHashMap<u64, usize>,
    pub build_ids: FxHashMap<Box<[u8]>, Box<[u8]>>,
    pub release: String,
    pub machine: String,
    pub decoder: Decoder,
}

impl Session {
    pub fn new(abi: Abi) -> Self {
        let (attrs, by_id, build_ids, release, machine) = Default::default();
        let decoder = Decoder::new(Kernel::new(abi, String::new(), b""));
        Self { abi, attrs, by_id, build_ids, release, machine, decoder }
    }

    /// Reads what follows the header's size. Gives where the records are, and whether the file is whole.
    pub fn read_header(
        &mut self,
        mut file: Source<'_>,
    ) -> Result<(std::ops::Range<u64>, bool), ReadError> {
        let (entry, start, length) = (file.uint(8)?, file.uint(8)?, file.uint(8)?);
        let (data, data_length) = (file.uint(8)?, file.uint(8)?);
        if !(64 + 16..=4096).contains(&entry) {
            return Err(file.seek(16).damaged("the size of an event's description is wrong"));
        }
        let mut table = file.seek(start);
        for _ in 0..length / entry {
            let attr = table.take(entry - 16)?;
            let (ids, ids_length) = (table.uint(8)?, table.uint(8)?);
            let ids = file.seek(ids).take(ids_length)?;
            self.add_attr(&attr, &ids).ok_or_else(|| table.damaged("there are too many events"))?;
        }
        // perf writes the length, and the sections after the records, only when it ends well.
        let end = data.saturating_add(data_length);
        if data_length == 0 || end > file.size {
            return Ok((data..file.size, false));
        }
        match self.read_features(file.seek(72).uint(8)?, file.seek(end)) {
            Err(ReadError::Cut { .. }) => Ok((data..end, false)),
            result => result.map(|()| (data..end, true)),
        }
    }

    fn read_features(&mut self, present: u64, mut table: Source<'_>) -> Result<(), ReadError> {
        for id in (0..64).filter(|id| present >> id & 1 != 0) {
            let (mut section, length) =
                (table.seek({ table }.uint(8)?), table.seek(table.at + 8).uint(8)?);
            table.at += 16;
            if matches!(id, TRACING_DATA | BUILD_IDS | RELEASE | MACHINE | EVENT_NAMES | DIRECTORY)
            {
                let start = section;
                self.feature(id, &section.take(length)?, start)?;
            } else if length > section.left() {
                return Err(ReadError::Cut { offset: section.at });
            }
        }
        Ok(())
    }

    /// `place` is where the bytes came from.
    pub fn feature(
        &mut self,
        id: u64,
        bytes: &Vec<u8>,
        place: Source<'_>,
    ) -> Result<(), ReadError> {
        let mut at = Fields(bytes, self.abi);
        let mut text = || String::from_utf8_lossy(at.string().unwrap_or_default()).into_owned();
        match id {
            TRACING_DATA => self.decoder = trace_dat::descriptions(place.part(bytes, place.at))?,
            RELEASE => self.release = text(),
            MACHINE => self.machine = text(),
            BUILD_IDS => while self.add_build_id(&mut at).is_some() {},
            EVENT_NAMES => _ = self.name_events(at),
            DIRECTORY => {
                return Err(ReadError::Refused(
                    "it is part of a perf record --threads directory; record without --threads"
                        .into(),
                ));
            }
            _ => {}
        }
        Ok(())
    }

    pub fn tracing_data(&mut self, bytes: &Vec<u8>, place: Source<'_>) -> Result<(), ReadError> {
        self.feature(TRACING_DATA, bytes, place)
    }

    pub fn add_attr(&mut self, attr: &[u8], ids: &[u8]) -> Option<()> {
        (self.attrs.len() < MAX_EVENTS && self.by_id.len() + ids.len() / 8 < MAX_IDS)
            .then_some(())?;
        self.attrs.push(Attr::parse(attr, self.abi)?);
        self.by_id.extend(Fields(ids, self.abi).words().map(|id| (id, self.attrs.len() - 1)));
        Some(())
    }

    /// Reads one record, from its header on.
    pub fn add_build_id(&mut self, at: &mut Fields<'_>) -> Option<()> {
        const HAS_LENGTH: u64 = 1 << 15;
        let (misc, size) = (self.abi.uint(at.0, 4, 2)?, self.abi.uint(at.0, 6, 2)?);
        let (id, path) = at.take(size)?.get(12..)?.split_at_checked(24)?;
        let length = if misc & HAS_LENGTH != 0 { id[20].min(20) } else { 20 };
        self.build_ids.insert(c_string(path).into(), id[..length.into()].into());
        Some(())
    }

    fn name_events(&mut self, mut at: Fields<'_>) -> Option<()> {
        let (count, size) = (at.u32()?, at.u32()?);
        for attr in self.attrs.iter_mut().take(count as usize) {
            at.take(size.into())?;
            let ids = at.u32()?;
            attr.name = at.string()?.to_vec();
            at.take(8 * u64::from(ids))?;
        }
        Some(())
    }

    /// The event that a record belongs to. The records that perf makes up itself have no id.
    #[inline]
    pub fn attr_of(&self, is_sample: bool, body: Fields<'_>) -> Option<usize> {
        match &self.attrs[..] {
            [] => None,
            [_] => Some(0),
            [first, ..] => match first.id(is_sample, body).and_then(|id| self.by_id.get(&id)) {
                None if is_sample => None,
                found => Some(found.copied().unwrap_or(0)),
            },
        }
    }
}
