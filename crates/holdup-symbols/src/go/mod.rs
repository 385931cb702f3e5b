//! Go's `.gopclntab`, which the runtime needs for its own tracebacks and so survives stripping.
//!
//! The layouts are those of Go 1.18 and later. Every offset in the table is checked, and every
//! loop over it is bounded.

mod functions;
mod module_data;
mod names;
#[cfg(test)]
mod tests;

pub(crate) use self::functions::{GoFunction, functions};
pub(crate) use self::names::GoNames;
use crate::elf::Elf;

const MAGIC_1_18: u32 = 0xffff_fff0;
const MAGIC_1_20: u32 = 0xffff_fff1;
/// After the magic number: padding, the unit of addresses and the size of a pointer.
const X86_64: [u8; 4] = [0, 0, 1, 8];
const ARM64: [u8; 4] = [0, 0, 4, 8];
const ADDRESS_UNIT: usize = 6;
const MAX_NAME: usize = 4096;
/// More changes of value than the largest generated function has.
const MAX_RUNS: usize = 1 << 20;

// The words of the header.
const FUNCTION_COUNT: usize = 1;
const NAMES: usize = 4;
const UNITS: usize = 5;
const FILES: usize = 6;
const VALUES: usize = 7;
const FUNCTIONS: usize = 8;

// The 32-bit fields of a function's record.
const NAME: usize = 1;
const FRAME_SIZES: usize = 4;

// A function's flags.
const IS_OUTERMOST: u8 = 1;
const WRITES_STACK_POINTER: u8 = 2;

pub(crate) fn is_go(elf: &Elf) -> bool {
    [".go.buildinfo", ".gopclntab"].iter().any(|name| elf.section_addresses(name).is_some())
}

pub(crate) struct GoTable {
    bytes: Vec<u8>,
    /// The address from which functions are counted.
    text: u64,
    /// The address from which the tables of inlined calls are counted.
    function_data: u64,
}

/// How to leave a Go function from one of its addresses.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum GoFrame {
    /// The function has moved the stack pointer down by this many bytes.
    Sized(u64),
    /// The same, but a signal handler made up the call, so the address is exact.
    Injected(u64),
    /// It has moved the stack pointer, and only its frame pointer leads on.
    Moved,
    /// Its caller is on a goroutine's stack, and nothing here says where that is.
    Switched,
    /// The system call that makes a thread, and so returns twice.
    Clone,
    Outermost,
}

#[derive(Clone, Copy)]
struct Function<'a> {
    table: &'a GoTable,
    /// From the start of its record to the end of the table.
    record: &'a [u8],
    entry: u64,
    size: u64,
}

impl GoTable {
    pub fn read(elf: &Elf) -> Option<Self> {
        let (address, bytes) = is_go(elf).then(|| find(elf))??;
        let mut table = Self { bytes, text: 0, function_data: 0 };
        let names = address.wrapping_add(table.header(NAMES)? as u64);
        (table.text, table.function_data) =
            module_data::bases(elf, [address, names], table.is_1_18())?;
        Some(table)
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// `None` outside Go's code, and where a function has taken its return address off the stack.
    pub fn frame(&self, address: u64, is_return_address: bool) -> Option<GoFrame> {
        let function = self.function(address)?;
        let flags = *function.record.get(function.fixed_size() - 3)?;
        let size = function.value(function.field(FRAME_SIZES)?, address - function.entry)?;
        let size = u64::try_from(size).ok()?;
        Some(match function.name()? {
            _ if flags & IS_OUTERMOST != 0 => GoFrame::Outermost,
            // The goroutine that came through these may be running on another thread by now.
            b"runtime.mcall" | b"runtime.morestack" | b"runtime.clone" if is_return_address => {
                GoFrame::Outermost
            }
            b"runtime.clone" => GoFrame::Clone,
            b"runtime.asyncPreempt" | b"runtime.sigpanic" => GoFrame::Injected(size),
            _ if flags & WRITES_STACK_POINTER == 0 => GoFrame::Sized(size),
            _ if size > 0 => GoFrame::Moved,
            _ => GoFrame::Switched,
        })
    }

    fn is_1_18(&self) -> bool {
        u32_at(&self.bytes, 0) == Some(MAGIC_1_18)
    }

    fn header(&self, word: usize) -> Option<usize> {
        Some(u64::from_le_bytes(*self.bytes.get(8 * word..)?.first_chunk()?) as usize)
    }

    /// From the start of the part that a word of the header points to.
    fn part(&self, word: usize) -> Option<&[u8]> {
        self.bytes.get(self.header(word)?..)
    }

    /// `None` unless a string of the part starts at the offset.
    fn string(&self, word: usize, offset: u32) -> Option<&[u8]> {
        let (before, text) = self.part(word)?.split_at_checked(offset as usize)?;
        before.last().is_none_or(|&byte| byte == 0).then_some(())?;
        text[..text.len().min(MAX_NAME)].split(|&byte| byte == 0).next()
    }

    fn function(&self, address: u64) -> Option<Function<'_>> {
        let offset = u32::try_from(address.checked_sub(self.text)?).ok()?;
        let functions = self.part(FUNCTIONS)?;
        // Each entry is an address and a record's offset. One more gives the last function's end.
        let index = functions.as_chunks::<8>().0.get(..=self.header(FUNCTION_COUNT)?)?;
        let next = index.partition_point(|entry| u32_at(entry, 0) <= Some(offset));
        let (entry, end) = (&index[next.checked_sub(1)?], u32_at(index.get(next)?, 0)?);
        let start = u32_at(entry, 0).filter(|&start| start <= offset)?;
        Some(Function {
            table: self,
            record: functions.get(u32_at(entry, 1)? as usize..)?,
            entry: self.text + u64::from(start),
            size: end.checked_sub(start)?.into(),
        })
    }
}

impl<'a> Function<'a> {
    fn field(self, index: usize) -> Option<u32> {
        u32_at(self.record, index)
    }

    /// The record's length without its two lists. Go 1.20 added the function's first line.
    fn fixed_size(self) -> usize {
        if self.table.is_1_18() { 40 } else { 44 }
    }

    fn name(self) -> Option<&'a [u8]> {
        self.table.string(NAMES, self.field(NAME)?)
    }

    /// What a table of values says of the instruction `into` the function. Such a table is a list
    /// of runs: a change of the value in zigzag form, and the number of units for which it holds.
    fn value(self, table: u32, into: u64) -> Option<i32> {
        use gimli::leb128::read::unsigned;
        let runs = self.table.part(VALUES)?.get(table as usize..).filter(|_| table != 0)?;
        let mut runs = crate::cfi::Slice::new(runs, gimli::LittleEndian);
        let unit = u64::from(*self.table.bytes.get(ADDRESS_UNIT)?);
        let (mut value, mut end) = (-1i32, 0u64);
        for run in 0..MAX_RUNS {
            let change = unsigned(&mut runs).ok().filter(|&change| change != 0 || run == 0)? as u32;
            value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
            end = end.checked_add(unsigned(&mut runs).ok()?.checked_mul(unit)?)?;
            if into < end {
                return Some(value);
            }
        }
        None
    }
}

fn u32_at(bytes: &[u8], index: usize) -> Option<u32> {
    bytes.as_chunks().0.get(index).copied().map(u32::from_le_bytes)
}

/// The table's address and bytes. A C linker may have merged it into `.data.rel.ro`.
fn find(elf: &Elf) -> Option<(u64, Vec<u8>)> {
    let is_header = |word: &[u8; 8]| {
        matches!(u32_at(word, 0), Some(MAGIC_1_18 | MAGIC_1_20))
            && (word[4..] == X86_64 || word[4..] == ARM64)
    };
    [".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"].iter().find_map(|name| {
        let mut bytes = elf.section(name)?;
        let start = 8 * bytes.as_chunks().0.iter().position(is_header)?;
        bytes.drain(..start);
        Some((elf.section_addresses(name)?.start.wrapping_add(start as u64), bytes))
    })
}
