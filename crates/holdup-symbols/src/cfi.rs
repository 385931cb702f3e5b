//! A file's `.eh_frame`: for each address, how to get from a frame to its caller's.

use std::ops::Range;
use std::rc::Rc;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EhFrameHdr, EhFrameOffset, EndianSlice, Expression,
    FrameDescriptionEntry, LittleEndian, Pointer, RegisterRule, UnwindContext, UnwindExpression,
    UnwindSection,
};
use rustc_hash::FxHashMap;

use crate::Register;
use crate::elf::Elf;

pub(crate) type Slice<'a> = EndianSlice<'a, LittleEndian>;

pub(crate) struct Rule {
    /// The caller's stack pointer.
    pub cfa: CfaRule<usize>,
    pub saved: Vec<(Register, RegisterRule<usize>)>,
    /// The "caller" was interrupted by a signal, so its address is exact and no return address.
    pub signal: bool,
}

/// The code that one entry describes, which is a function or a part of one.
pub(crate) struct Covered {
    pub addresses: Range<u64>,
    /// An exception can enter it in the middle.
    pub has_landing_pads: bool,
}

enum Index {
    /// `.eh_frame_hdr`, which holds a sorted table.
    Header(Vec<u8>),
    /// Each entry's first address and its offset, sorted. Static programs often have no header.
    Built(Vec<(u64, usize)>),
}

pub(crate) struct Table {
    frames: Vec<u8>,
    bases: BaseAddresses,
    index: Index,
    rules: FxHashMap<u64, Option<Rc<Rule>>>,
}

impl Table {
    pub fn read(elf: &Elf) -> Option<Self> {
        let (header_at, header) = elf.unwind_index().unwrap_or_default();
        let bases = BaseAddresses::default().set_eh_frame_hdr(header_at);
        let parsed = EhFrameHdr::new(&header, LittleEndian).parse(&bases, 8).ok();
        let (frames_at, frames) = match (elf.section_addresses(".eh_frame"), &parsed) {
            (Some(addresses), _) => (addresses.start, elf.section(".eh_frame")?),
            (None, Some(parsed)) if let Pointer::Direct(at) = parsed.eh_frame_ptr() => {
                (at, elf.rest_of_segment(at)?)
            }
            _ => return None,
        };
        let bases = bases.set_eh_frame(frames_at);
        let searchable = parsed.is_some_and(|parsed| parsed.table().is_some());
        let index = if searchable {
            Index::Header(header)
        } else {
            Index::Built(build_index(&frames, &bases))
        };
        Some(Self { frames, bases, index, rules: FxHashMap::default() })
    }

    pub fn rule(&mut self, address: u64) -> Option<Rc<Rule>> {
        if let Some(known) = self.rules.get(&address) {
            return known.clone();
        }
        let rule = self.compile(address).map(Rc::new);
        self.rules.insert(address, rule.clone());
        rule
    }

    /// Frees the rules that were worked out so far.
    pub fn forget_rules(&mut self) {
        self.rules = FxHashMap::default();
    }

    /// How many bytes it holds, without its rules.
    pub fn size(&self) -> usize {
        self.frames.len()
            + match &self.index {
                Index::Header(header) => header.len(),
                Index::Built(entries) => size_of_val(&entries[..]),
            }
    }

    pub fn expression(&self, at: UnwindExpression<usize>) -> Option<Expression<Slice<'_>>> {
        at.get(&section(&self.frames)).ok()
    }

    pub fn covering(&self, address: u64) -> Option<Covered> {
        let entry = self.entry(address).filter(|entry| entry.contains(address))?;
        let addresses = entry.initial_address()..entry.end_address();
        Some(Covered { addresses, has_landing_pads: entry.lsda().is_some() })
    }

    /// The last entry that starts at or before the address.
    fn entry(&self, address: u64) -> Option<FrameDescriptionEntry<Slice<'_>>> {
        let offset = match &self.index {
            Index::Header(header) => {
                let header = EhFrameHdr::new(header, LittleEndian).parse(&self.bases, 8).ok()?;
                let entry = header.table()?.lookup(address, &self.bases).ok()?.direct().ok()?;
                entry.checked_sub(header.eh_frame_ptr().direct().ok()?)? as usize
            }
            Index::Built(entries) => {
                entries[..entries.partition_point(|entry| entry.0 <= address)].last()?.1
            }
        };
        section(&self.frames)
            .fde_from_offset(&self.bases, EhFrameOffset(offset), EhFrame::cie_from_offset)
            .ok()
    }

    fn compile(&self, address: u64) -> Option<Rule> {
        let (frames, entry) = (section(&self.frames), self.entry(address)?);
        let mut context = UnwindContext::new();
        let row =
            entry.unwind_info_for_address(&frames, &self.bases, &mut context, address).ok()?;
        let saved = row
            .registers()
            .filter_map(|(register, rule)| Some((Register::from_dwarf(*register)?, rule.clone())));
        Some(Rule {
            cfa: row.cfa().clone(),
            saved: saved.collect(),
            signal: entry.is_signal_trampoline(),
        })
    }
}

fn section(bytes: &[u8]) -> EhFrame<Slice<'_>> {
    EhFrame::new(bytes, LittleEndian)
}

fn build_index(frames: &[u8], bases: &BaseAddresses) -> Vec<(u64, usize)> {
    let frames = section(frames);
    let mut entries = frames.entries(bases);
    let mut index = Vec::new();
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(entry) = partial.parse(EhFrame::cie_from_offset)
        {
            index.push((entry.initial_address(), entry.offset()));
        }
    }
    index.sort_unstable();
    index
}
