//! A page of a series as bytes. It lives only as long as one run, so the layout is free to change.
//!
//! Threads repeat themselves, so most entries are a step in time and one byte that names an
//! earlier value.

use holdup_model::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Entry {
    pub time: Timestamp,
    pub value: [u32; 4],
}

const SLOTS: usize = 64;
/// Set in an entry's first byte if its value follows, and then fills the slot.
const NEW_VALUE: u8 = 0x40;
/// Set in that byte if the step in time takes eight bytes, and not two.
const LONG_STEP: u8 = 0x80;

fn slot_of([a, b, c, d]: [u32; 4]) -> usize {
    let mixed = a ^ b.rotate_left(8) ^ c.rotate_left(16) ^ d.rotate_left(24);
    (mixed.wrapping_mul(0x9e37_79b9) >> 26) as usize
}

pub(super) fn pack(entries: &[Entry], bytes: &mut Vec<u8>) {
    bytes.clear();
    let (mut known, mut time) = ([[0; 4]; SLOTS], 0u64);
    for entry in entries {
        let step = entry.time.0.wrapping_sub(std::mem::replace(&mut time, entry.time.0));
        let slot = slot_of(entry.value);
        let is_new = std::mem::replace(&mut known[slot], entry.value) != entry.value;
        let head = slot as u8 | if is_new { NEW_VALUE } else { 0 };
        match u16::try_from(step).map(u16::to_le_bytes) {
            Ok([low, high]) => bytes.extend([head, low, high]),
            Err(_) => {
                bytes.push(head | LONG_STEP);
                bytes.extend(step.to_le_bytes());
            }
        }
        if is_new {
            bytes.extend(entry.value.map(u32::to_le_bytes).as_flattened());
        }
    }
}

pub(super) fn unpack(mut bytes: &[u8]) -> Option<Vec<Entry>> {
    fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
        let (first, rest) = bytes.split_first_chunk()?;
        *bytes = rest;
        Some(*first)
    }
    let (mut known, mut time) = ([[0; 4]; SLOTS], 0u64);
    let mut entries = Vec::with_capacity(bytes.len() / 3);
    while let Some([head]) = take(&mut bytes) {
        time = time.wrapping_add(match head & LONG_STEP {
            0 => u16::from_le_bytes(take(&mut bytes)?).into(),
            _ => u64::from_le_bytes(take(&mut bytes)?),
        });
        let value = &mut known[usize::from(head) % SLOTS];
        if head & NEW_VALUE != 0 {
            for word in value.iter_mut() {
                *word = u32::from_le_bytes(take(&mut bytes)?);
            }
        }
        entries.push(Entry { time: Timestamp(time), value: *value });
    }
    entries.shrink_to_fit();
    Some(entries)
}
