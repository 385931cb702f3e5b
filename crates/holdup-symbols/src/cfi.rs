//! A file's `.eh_frame` or `.debug_frame`: for each address, how to get from a frame to its caller's.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, LittleEndian,
    Pointer, RegisterRule, UnwindContext, UnwindExpression, UnwindSection, Vendor,
};
use holdup_model::Processor;

use crate::Register;
use crate::elf::Elf;

pub(crate) type Slice<'a> = EndianSlice<'a, LittleEndian>;

pub(crate) struct Rule {
    /// The caller's stack pointer.
    pub cfa: CfaRule<usize>,
    pub saved: Vec<(Register, RegisterRule<usize>)>,
    /// The "caller" was interrupted by a signal, so its address is exact and no return address.
    pub signal: bool,
    /// The code of the expressions above, each under its offset in the section.
    expressions: Vec<(usize, Box<[u8]>)>,
}

impl Rule {
    /// The caller's stack pointer is `offset` above `base`.
    pub fn new(
        processor: Processor,
        base: Register,
        offset: i64,
        saved: Vec<(Register, RegisterRule<usize>)>,
    ) -> Self {
        let register = gimli::Register(base.dwarf_number(processor).into());
        let cfa = CfaRule::RegisterAndOffset { register, offset };
        Self { cfa, saved, signal: false, expressions: Vec::new() }
    }

    pub fn expression(&self, at: UnwindExpression<usize>) -> Option<gimli::Expression<Slice<'_>>> {
        let (_, code) = self.expressions.iter().find(|(offset, _)| *offset == at.offset)?;
        Some(gimli::Expression(Slice::new(code, LittleEndian)))
    }
}

/// Longer than any expression that the unwinder would run to its end.
const MAX_EXPRESSION: usize = 1024;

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

pub(crate) struct Cfi {
    frames: Vec<u8>,
    is_debug_frame: bool,
    processor: Processor,
    bases: BaseAddresses,
    index: Index,
}

impl Cfi {
    pub fn eh_frame(elf: &Elf) -> Option<Self> {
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
            build_index(&EhFrame::new(&frames, LittleEndian), &bases)
        };
        Some(Self { frames, is_debug_frame: false, processor: elf.processor()?, bases, index })
    }

    pub fn debug_frame(elf: &Elf) -> Option<Self> {
        let (frames, bases) = (elf.section(".debug_frame")?, BaseAddresses::default());
        let index = build_index(&DebugFrame::new(&frames, LittleEndian), &bases);
        Some(Self { frames, is_debug_frame: true, processor: elf.processor()?, bases, index })
    }

    /// How many bytes it holds.
    pub fn size(&self) -> usize {
        self.frames.len()
            + match &self.index {
                Index::Header(header) => header.len(),
                Index::Built(entries) => size_of_val(&entries[..]),
            }
    }

    /// The rule at an address, and the addresses of the function that it is in.
    pub fn rule(&self, address: u64) -> Option<(Rule, Range<u64>)> {
        // Only arm64's tables say where return addresses are signed.
        let vendor =
            if self.processor == Processor::Arm64 { Vendor::AArch64 } else { Vendor::Default };
        if self.is_debug_frame {
            let mut frames = DebugFrame::new(&self.frames, LittleEndian);
            frames.set_vendor(vendor);
            self.rule_in(&frames, address)
        } else {
            let mut frames = EhFrame::new(&self.frames, LittleEndian);
            frames.set_vendor(vendor);
            self.rule_in(&frames, address)
        }
    }

    /// Only for `.eh_frame`, which is what exceptions use.
    pub fn covering(&self, address: u64) -> Option<Covered> {
        let (frames, offset) =
            (EhFrame::new(&self.frames, LittleEndian), self.entry_offset(address)?);
        let entry = frames.fde_from_offset(&self.bases, offset.into(), EhFrame::cie_from_offset);
        let entry = entry.ok().filter(|entry| entry.contains(address))?;
        let addresses = entry.initial_address()..entry.end_address();
        Some(Covered { addresses, has_landing_pads: entry.lsda().is_some() })
    }

    fn rule_in<'a, S: UnwindSection<Slice<'a>>>(
        &self,
        frames: &S,
        address: u64,
    ) -> Option<(Rule, Range<u64>)> {
        let offset = self.entry_offset(address)?.into();
        let entry = frames.fde_from_offset(&self.bases, offset, S::cie_from_offset).ok()?;
        let mut context = UnwindContext::new();
        let row = entry.unwind_info_for_address(frames, &self.bases, &mut context, address).ok()?;
        let mut saved: Vec<_> = row
            .registers()
            .filter_map(|(register, rule)| {
                Some((Register::from_dwarf(self.processor, *register)?, rule.clone()))
            })
            .collect();
        if self.processor == Processor::Arm64 {
            // The return address is in a register until a rule says otherwise.
            let link = entry.cie().return_address_register();
            let rule = row.register(link).filter(|rule| *rule != RegisterRule::SameValue);
            saved.retain(|saved| Some(saved.0) != Register::from_dwarf(self.processor, link));
            saved.push((Register::IP, rule.unwrap_or(RegisterRule::Register(link))));
        }
        let of_registers = saved.iter().filter_map(|(_, rule)| match rule {
            RegisterRule::Expression(at) | RegisterRule::ValExpression(at) => Some(at),
            _ => None,
        });
        let of_cfa = if let CfaRule::Expression(at) = row.cfa() { Some(at) } else { None };
        let expressions = of_registers
            .chain(of_cfa)
            .filter(|at| at.length <= MAX_EXPRESSION)
            .filter_map(|at| Some((at.offset, at.get(frames).ok()?.0.slice().into())))
            .collect();
        let (cfa, signal) = (row.cfa().clone(), entry.is_signal_trampoline());
        Some((
            Rule { cfa, saved, signal, expressions },
            entry.initial_address()..entry.end_address(),
        ))
    }

    fn entry_offset(&self, address: u64) -> Option<usize> {
        match &self.index {
            Index::Header(header) => {
                let header = EhFrameHdr::new(header, LittleEndian).parse(&self.bases, 8).ok()?;
                let entry = header.table()?.lookup(address, &self.bases).ok()?.direct().ok()?;
                Some(entry.checked_sub(header.eh_frame_ptr().direct().ok()?)? as usize)
            }
            Index::Built(entries) => {
                Some(entries[..entries.partition_point(|entry| entry.0 <= address)].last()?.1)
            }
        }
    }
}

fn build_index<'a, S: UnwindSection<Slice<'a>>>(frames: &S, bases: &BaseAddresses) -> Index {
    let mut entries = frames.entries(bases);
    let mut index = Vec::new();
    while let Ok(Some(entry)) = entries.next() {
        // The linker leaves the entries of the functions that it has dropped at address 0.
        if let CieOrFde::Fde(partial) = entry
            && let Ok(entry) = partial.parse(S::cie_from_offset)
            && entry.initial_address() != 0
        {
            index.push((entry.initial_address(), entry.offset()));
        }
    }
    index.sort_unstable();
    Index::Built(index)
}
