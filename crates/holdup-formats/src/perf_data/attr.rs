//! An event's `perf_event_attr`, and the layout that it gives to records.

use holdup_model::{Cpu, Pid, Tid};

use crate::Abi;

const IP: u64 = 1;
const TID: u64 = 1 << 1;
const TIME: u64 = 1 << 2;
const ADDR: u64 = 1 << 3;
const READ: u64 = 1 << 4;
const CALLCHAIN: u64 = 1 << 5;
const ID: u64 = 1 << 6;
const CPU: u64 = 1 << 7;
const PERIOD: u64 = 1 << 8;
const STREAM_ID: u64 = 1 << 9;
const RAW: u64 = 1 << 10;
const BRANCH_STACK: u64 = 1 << 11;
const REGS_USER: u64 = 1 << 12;
const STACK_USER: u64 = 1 << 13;
const IDENTIFIER: u64 = 1 << 16;

const HARDWARE: [&str; 6] =
    ["cycles", "instructions", "cache-references", "cache-misses", "branches", "branch-misses"];
const SOFTWARE: [&str; 5] =
    ["cpu-clock", "task-clock", "page-faults", "context-switches", "cpu-migrations"];

/// A record's fields, read in order.
#[derive(Clone, Copy)]
pub struct Fields<'a>(pub &'a [u8], pub Abi);

impl<'a> Fields<'a> {
    #[inline]
    pub fn take(&mut self, length: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(length).ok()?)
    }

    #[inline]
    pub fn u64(&mut self) -> Option<u64> {
        self.1.uint(self.take(8)?, 0, 8)
    }

    #[inline]
    pub fn u32(&mut self) -> Option<u32> {
        self.1.uint(self.take(4)?, 0, 4).map(|value| value as u32)
    }

    pub fn words(mut self) -> impl Iterator<Item = u64> {
        std::iter::from_fn(move || self.u64())
    }

    /// A length, and text that is padded to it.
    pub fn string(&mut self) -> Option<&'a [u8]> {
        let length = self.u32()?;
        self.take(length.into()).map(crate::abi::c_string)
    }
}

pub struct Attr {
    pub name: Vec<u8>,
    pub is_tracepoint: bool,
    /// If it is fixed.
    period: Option<u64>,
    fields: u64,
    read_format: u64,
    has_trailer: bool,
    branch_format: u64,
    pub register_mask: u64,
}

/// Where and when a record was written.
#[derive(Clone, Copy, Default)]
pub struct Stamp {
    pub pid: Option<Pid>,
    pub tid: Option<Tid>,
    pub time: u64,
    pub id: Option<u64>,
    pub cpu: Option<Cpu>,
}

#[derive(Default)]
pub struct Sample<'a> {
    pub ip: Option<u64>,
    pub period: Option<u64>,
    pub chain: Option<&'a [u8]>,
    pub raw: &'a [u8],
    /// With whether the process is a 64-bit one.
    pub registers: Option<(&'a [u8], bool)>,
    /// With whether it has the full size.
    pub stack: Option<(&'a [u8], bool)>,
}

impl Attr {
    /// Fields that an older, shorter structure lacks are zero.
    pub fn parse(bytes: &[u8], abi: Abi) -> Option<Self> {
        const FREQUENCY: u64 = 1 << 10;
        const SAMPLE_ID_ALL: u64 = 1 << 18;
        let word = |offset| abi.uint(bytes, offset, 8);
        let (kind, config) = (abi.uint(bytes, 0, 4)?, word(8)?);
        let flags = if abi.big_endian { word(40)?.reverse_bits() } else { word(40)? };
        let names = [&HARDWARE[..], &SOFTWARE].get(kind as usize).copied().unwrap_or_default();
        let name = names
            .get(config as usize)
            .map_or_else(|| format!("type-{kind}-config-{config:#x}"), |name| (*name).into());
        Some(Self {
            name: name.into(),
            is_tracepoint: kind == 2,
            period: word(16).filter(|_| flags & FREQUENCY == 0),
            fields: word(24)?,
            read_format: word(32)?,
            has_trailer: flags & SAMPLE_ID_ALL != 0,
            branch_format: word(72).unwrap_or(0),
            register_mask: word(80).unwrap_or(0),
        })
    }

    #[inline]
    fn has(&self, field: u64) -> bool {
        self.fields & field != 0
    }

    /// Whether its samples also carry the counts of other events.
    pub fn reads_group(&self) -> bool {
        self.has(READ) && self.read_format >> 3 & 1 == 1
    }

    /// A record's event id, which is in the same place for all the events of a file.
    #[inline]
    pub fn id(&self, is_sample: bool, body: Fields<'_>) -> Option<u64> {
        match (self.has(IDENTIFIER), is_sample) {
            (true, true) => { body }.u64(),
            (true, false) => body.1.uint(body.0, body.0.len().checked_sub(8)?, 8),
            (false, _) => self.stamp(is_sample, &mut { body })?.id,
        }
    }

    /// Reads the start of a sample, or looks at the end of any other record.
    #[inline]
    pub fn stamp(&self, is_sample: bool, body: &mut Fields<'_>) -> Option<Stamp> {
        let mut trailer;
        let (at, order): (_, &[u64]) = if is_sample {
            (body, &[IDENTIFIER, IP, TID, TIME, ADDR, ID, STREAM_ID, CPU])
        } else if self.has_trailer {
            let words =
                (self.fields & (TID | TIME | ID | STREAM_ID | CPU | IDENTIFIER)).count_ones();
            trailer = Fields(&body.0[body.0.len().checked_sub(8 * words as usize)?..], body.1);
            (&mut trailer, &[TID, TIME, ID, STREAM_ID, CPU])
        } else {
            return Some(Stamp::default());
        };
        let mut stamp = Stamp::default();
        let known = |id: u32| (id != u32::MAX).then_some(id);
        for &field in order.iter().filter(|&&field| self.has(field)) {
            match field {
                TID => {
                    (stamp.pid, stamp.tid) = (known(at.u32()?).map(Pid), known(at.u32()?).map(Tid))
                }
                TIME => stamp.time = at.u64()?,
                ID => stamp.id = Some(at.u64()?),
                CPU => (stamp.cpu, _) = (known(at.u32()?).map(Cpu), at.u32()?),
                _ => _ = at.u64()?,
            }
        }
        Some(stamp)
    }

    pub fn sample<'a>(&self, body: Fields<'a>) -> Option<(Stamp, Sample<'a>)> {
        let mut at = body;
        let stamp = self.stamp(true, &mut at)?;
        let ip = body.1.uint(body.0, if self.has(IDENTIFIER) { 8 } else { 0 }, 8);
        let period = if self.has(PERIOD) { Some(at.u64()?) } else { self.period };
        let mut sample = Sample { ip: ip.filter(|_| self.has(IP)), period, ..Sample::default() };
        if self.has(READ) {
            let bit = |bit: u32| self.read_format >> bit & 1;
            let values = if bit(3) == 1 { at.u64()? } else { 1 };
            at.take(
                values
                    .checked_mul(8 * (1 + bit(2) + bit(4)))?
                    .checked_add(8 * (bit(0) + bit(1)))?,
            )?;
        }
        if self.has(CALLCHAIN) {
            let length = at.u64()?.checked_mul(8)?;
            sample.chain = Some(at.take(length)?);
        }
        if self.has(RAW) {
            let length = at.u32()?;
            sample.raw = at.take(length.into())?;
        }
        if self.has(BRANCH_STACK) {
            let (index, counters) = (self.branch_format >> 17 & 1, self.branch_format >> 19 & 1);
            let length = at.u64()?.checked_mul(24 + 8 * counters)?.checked_add(8 * index)?;
            at.take(length)?;
        }
        if self.has(REGS_USER)
            && let abi @ 1.. = at.u64()?
        {
            sample.registers =
                Some((at.take(8 * u64::from(self.register_mask.count_ones()))?, abi == 2));
        }
        if self.has(STACK_USER)
            && let size @ 1.. = at.u64()?
        {
            let (bytes, used) = (at.take(size)?, at.u64()?.min(size));
            sample.stack = Some((&bytes[..used as usize], used == size));
        }
        Some((stamp, sample))
    }
}
