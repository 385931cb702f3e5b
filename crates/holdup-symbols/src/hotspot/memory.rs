//! Reads of a JVM's memory, which may hold anything and may change at any moment.
//!
//! Every read is charged to a budget, so no content can make one stack take long.

use std::cell::Cell;

use crate::bytes::Bytes;

/// What one stack may read, in bytes.
const BUDGET: u64 = 64 << 20;
/// A read costs at least this much, since each is a system call.
const LEAST_CHARGE: u64 = 1024;
const PAGE: u64 = 4096;
/// The names in the JVM's tables and those of its stubs are shorter.
const MAX_C_STRING: u64 = 96;

/// Four bytes that keep their value for as long as what was read near them stays true.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Witness {
    pub address: u64,
    pub value: u32,
}

pub(super) struct Memory {
    bytes: Bytes,
    left: Cell<u64>,
}

impl Memory {
    pub fn new(bytes: Bytes) -> Self {
        Self { bytes, left: Cell::new(BUDGET) }
    }

    pub fn renew_budget(&self) {
        self.left.set(BUDGET);
    }

    fn charge(&self, size: u64) -> Option<()> {
        self.left.get().checked_sub(size.max(LEAST_CHARGE)).map(|left| self.left.set(left))
    }

    pub fn read(&self, address: u64, size: u64) -> Option<Vec<u8>> {
        self.charge(size)?;
        let mut bytes = vec![0; size as usize];
        self.bytes.fill(address, &mut bytes).map(|()| bytes)
    }

    fn array<const N: usize>(&self, base: u64, offset: u64) -> Option<[u8; N]> {
        self.charge(N as u64)?;
        let mut bytes = [0; N];
        self.bytes.fill(base.checked_add(offset)?, &mut bytes).map(|()| bytes)
    }

    pub fn u8(&self, base: u64, offset: u64) -> Option<u8> {
        self.array(base, offset).map(u8::from_le_bytes)
    }

    pub fn u16(&self, base: u64, offset: u64) -> Option<u16> {
        self.array(base, offset).map(u16::from_le_bytes)
    }

    pub fn u32(&self, base: u64, offset: u64) -> Option<u32> {
        self.array(base, offset).map(u32::from_le_bytes)
    }

    pub fn u64(&self, base: u64, offset: u64) -> Option<u64> {
        self.array(base, offset).map(u64::from_le_bytes)
    }

    pub fn c_string(&self, address: u64) -> Option<String> {
        // The next page may not exist.
        let to_page_end = || self.read(address, PAGE - address % PAGE);
        let bytes = self.read(address, MAX_C_STRING).or_else(to_page_end)?;
        Some(String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next()?).into_owned())
    }

    pub fn witness(&self, base: u64, offset: u64) -> Option<Witness> {
        Some(Witness { address: base.checked_add(offset)?, value: self.u32(base, offset)? })
    }

    pub fn bears_out(&self, witnesses: &[Witness]) -> bool {
        witnesses.iter().all(|witness| self.u32(witness.address, 0) == Some(witness.value))
    }

    /// Whether the process has exited, given an address that is mapped for as long as it lives.
    pub fn is_gone(&self, mapped: u64) -> bool {
        self.bytes.fill(mapped, &mut [0]).is_none()
    }
}

/// The bytes at an offset in something that has been read.
pub(super) fn bytes_at<const N: usize>(bytes: &[u8], offset: u64) -> Option<[u8; N]> {
    bytes.get(usize::try_from(offset).ok()?..)?.first_chunk().copied()
}

pub(super) fn u32_at(bytes: &[u8], offset: u64) -> Option<u32> {
    bytes_at(bytes, offset).map(u32::from_le_bytes)
}

pub(super) fn u64_at(bytes: &[u8], offset: u64) -> Option<u64> {
    bytes_at(bytes, offset).map(u64::from_le_bytes)
}
