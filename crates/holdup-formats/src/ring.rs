//! A page of the kernel's trace buffer, as `trace_pipe_raw` and trace.dat hold it.
//!
//! A page has a time, a length, and records that each add to the time. Every record says how long
//! it is, so a damaged page ends with an error and never in a loop.

use std::ops::Range;

use holdup_model::Timestamp;

use crate::Abi;

const MISSED: u64 = 1 << 31;
const MISSED_STORED: u64 = 1 << 30;

const LONG_RECORD: u64 = 0;
const PADDING: u64 = 29;
const TIME_EXTEND: u64 = 30;
const TIME_STAMP: u64 = 31;
const DELTA_BITS: u32 = 27;
/// An absolute time stamp leaves out the clock's top five bits.
const STAMP_BITS: u32 = 59;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a ring buffer page has a wrong length at its byte {0}")]
pub struct DamagedPage(pub usize);

/// A position in a page. It borrows nothing, so each call takes the page's bytes again.
#[derive(Clone, Debug)]
pub struct Page {
    abi: Abi,
    time: u64,
    unread: Range<usize>,
    /// Records were lost before this page: how many, if the page had room to say.
    pub missed: Option<Option<u64>>,
}

impl Page {
    pub fn open(bytes: &[u8], abi: Abi) -> Result<Self, DamagedPage> {
        let time = abi.uint(bytes, 0, 8).ok_or(DamagedPage(0))?;
        let commit = abi.uint(bytes, 8, abi.long).ok_or(DamagedPage(8))?;
        let start = 8 + abi.long;
        let end = start + (commit % MISSED_STORED) as usize;
        if end > bytes.len() {
            return Err(DamagedPage(8));
        }
        let count = abi.uint(bytes, end, abi.long).filter(|_| commit & MISSED_STORED != 0);
        Ok(Self { abi, time, unread: start..end, missed: (commit & MISSED != 0).then_some(count) })
    }

    /// A page without records.
    pub fn empty() -> Self {
        Self { abi: Abi::NATIVE, time: 0, unread: 0..0, missed: None }
    }

    /// The next record's time, and where in `bytes` it is.
    #[inline]
    pub fn next(&mut self, bytes: &[u8]) -> Result<Option<(Timestamp, Range<usize>)>, DamagedPage> {
        while !self.unread.is_empty() {
            let at = self.unread.start;
            let word = |at| self.abi.uint(bytes, at, 4).ok_or(DamagedPage(at));
            let head = word(at)?;
            let (kind, delta) = if self.abi.big_endian {
                (head >> DELTA_BITS, head % (1 << DELTA_BITS))
            } else {
                (head % 32, head >> 5)
            };
            let (data, end) = match kind {
                PADDING if delta == 0 => break,
                // A discarded record still moved the writer's clock. A delta of 1 stands for none.
                PADDING => {
                    let end = at + 4 + word(at + 4)? as usize;
                    if end > self.unread.end {
                        return Err(DamagedPage(at));
                    }
                    self.time = self.time.wrapping_add(if delta == 1 { 0 } else { delta });
                    self.unread.start = end;
                    continue;
                }
                TIME_EXTEND | TIME_STAMP => {
                    let wide = word(at + 4)? << DELTA_BITS | delta;
                    self.time = match kind {
                        TIME_EXTEND => self.time.wrapping_add(wide),
                        _ => absolute(wide, self.time),
                    };
                    self.unread.start += 8;
                    continue;
                }
                LONG_RECORD => (at + 8, at + 4 + (word(at + 4)? as usize).next_multiple_of(4)),
                words => (at + 4, at + 4 + 4 * words as usize),
            };
            if end < data || end > self.unread.end {
                return Err(DamagedPage(at));
            }
            (self.time, self.unread.start) = (self.time.wrapping_add(delta), end);
            return Ok(Some((Timestamp(self.time), data..end)));
        }
        self.unread = 0..0;
        Ok(None)
    }
}

/// Takes the missing top bits from the time before, and carries into them if the rest wrapped.
fn absolute(stamp: u64, before: u64) -> u64 {
    let top = before >> STAMP_BITS << STAMP_BITS;
    let time = stamp | top;
    if top != 0 && time < before { time.wrapping_add(1 << STAMP_BITS) } else { time }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// A page of records, each a kind, a delta and its words.
    pub fn page(abi: Abi, time: u64, flags: u64, records: &[(u64, u64, &[u64])]) -> Vec<u8> {
        let mut data = Vec::new();
        for &(kind, delta, words) in records {
            let head = if abi.big_endian { kind << DELTA_BITS | delta } else { delta << 5 | kind };
            [head].iter().chain(words).for_each(|&word| abi.put(&mut data, word, 4));
        }
        let mut page = Vec::new();
        abi.put(&mut page, time, 8);
        abi.put(&mut page, data.len() as u64 | flags, abi.long);
        page.extend(data);
        abi.put(&mut page, 77, abi.long);
        page.resize(4096, 0);
        page
    }

    #[test]
    fn every_kind_of_record_keeps_the_clock_on_every_machine() {
        for (big_endian, long) in [(false, 8), (false, 4), (true, 8), (true, 4)] {
            let abi = Abi { big_endian, long };
            let top = 3 << STAMP_BITS;
            let records: [(u64, u64, &[u64]); 9] = [
                (1, 5, &[1]),
                (TIME_EXTEND, 2, &[1]),
                (PADDING, 10, &[8, 0]),
                (LONG_RECORD, 3, &[12, 2, 0]),
                (TIME_STAMP, 9, &[4]),
                (PADDING, 1, &[4]),
                (1, 0, &[3]),
                (PADDING, 0, &[]),
                (1, 0, &[4]),
            ];
            let bytes = page(abi, top + 100, MISSED | MISSED_STORED, &records);
            let mut page = Page::open(&bytes, abi).unwrap();
            assert_eq!(page.missed, Some(Some(77)));
            let found: Vec<_> = std::iter::from_fn(|| page.next(&bytes).unwrap())
                .map(|(time, at)| (time.0 - top, abi.uint(&bytes, at.start, 4).unwrap(), at.len()))
                .collect();
            assert_eq!(found, [(105, 1, 4), (120 + (1 << 27), 2, 8), (9 + (4 << 27), 3, 4)]);
        }
    }

    #[test]
    fn a_record_past_the_end_is_damage() {
        for kind in [LONG_RECORD, PADDING] {
            let bytes = page(Abi::NATIVE, 0, 0, &[(kind, 1, &[400])]);
            assert_eq!(Page::open(&bytes, Abi::NATIVE).unwrap().next(&bytes), Err(DamagedPage(16)));
        }
    }
}
