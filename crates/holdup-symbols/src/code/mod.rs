//! Where a function's code can be left, found by decoding it.
//!
//! A probe in the middle of an instruction, or in data, would change the program. So an address is
//! given out only if all the code around it decodes without contradiction, and can be reached.
//! Addresses are the file's own, as in its symbols.

mod arm64;
mod callers;
mod instruction;
mod piece;
#[cfg(test)]
mod tests;
mod x86_64;

use std::collections::BTreeSet;
use std::ops::Range;

use holdup_model::Processor;

pub use self::callers::{Callers, ReturnSite};
use self::instruction::Flow;
pub use self::instruction::{Condition, Doubt, Entry, Operand};
use self::piece::Piece;
use crate::Program;
use crate::cfi::Cfi;
use crate::dynamic::{Dynamic, Slot};
use crate::elf::Elf;

/// The ways out of a function and its cold parts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Exits {
    pub returns: Vec<u64>,
    pub jumps: Vec<Jump>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Jump {
    pub address: u64,
    pub condition: Condition,
    pub to: Destination,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    /// This is no exit, but makes a probe on the entry fire again.
    OwnEntry,
    Code(u64),
    /// A symbol that the dynamic linker looks up.
    Import(Box<[u8]>),
    /// Whichever version the ifunc resolver at this address chooses.
    Chosen(u64),
    /// It may also be a jump table that was not recognised.
    Computed(Operand),
    Unknown,
}

pub struct Code {
    program: Program,
    frames: Option<Cfi>,
    dynamic: Dynamic,
    go: Range<u64>,
}

impl Code {
    pub fn new(program: Program) -> Self {
        let elf = program.elf();
        let frames = elf.is_64().then(|| Cfi::eh_frame(elf)).flatten();
        Self { frames, dynamic: Dynamic::read(elf), go: program.go_code(), program }
    }

    fn elf(&self) -> &Elf {
        self.program.elf()
    }

    pub fn offset_of(&self, address: u64) -> Option<u64> {
        self.elf().offset_of(address)
    }

    /// Whether the code runs on goroutines' stacks, unlike the C code in the same file.
    pub fn is_go(&self, address: u64) -> bool {
        self.go.contains(&address)
    }

    /// The ways out of the code that runs from `start`, which may be in the middle of a function.
    pub fn exits(&mut self, start: u64) -> Result<Exits, Doubt> {
        let entry = start..=self.program.entry(start).map_or(start, |entry| entry.address);
        let (mut exits, mut pieces) = (Exits::default(), Vec::<Piece>::new());
        let (mut ahead, mut seen) = (vec![start], BTreeSet::new());
        // Compilers keep data out of code, and only they make ways into it that cannot be followed.
        let mut is_all_reached = self.is_go(start);
        while let Some(address) = ahead.pop() {
            if !seen.insert(address) {
                continue;
            }
            if !pieces.iter().any(|piece| piece.extent.contains(&address)) {
                let piece = self.piece(address)?;
                is_all_reached |= piece.has_indirect_jumps() || self.has_landing_pads(address);
                ahead.extend(
                    piece.instructions.iter().filter(|_| is_all_reached).map(|i| i.address),
                );
                pieces.push(piece);
            }
            let found = pieces.iter().find_map(|piece| Some((piece, piece.at(address)?)));
            let (piece, instruction) = found.ok_or(Doubt::Undecodable)?;
            let goes_on = instruction.goes_on() && instruction.end < piece.extent.end;
            ahead.extend(goes_on.then_some(instruction.end));
            let mut condition = Condition::ALWAYS;
            let to = match &instruction.flow {
                Flow::Next | Flow::Padding | Flow::Call(_) | Flow::Stop => continue,
                Flow::Return => None,
                Flow::Table(cases) => {
                    ahead.extend(cases.iter().filter(|&&case| self.extent(case).is_some()));
                    continue;
                }
                &Flow::Jump { to, condition: when, .. } => {
                    condition = when;
                    if entry.contains(&to) {
                        Some(Destination::OwnEntry)
                    } else if pieces.iter().any(|piece| piece.extent.contains(&to)) {
                        ahead.push(to);
                        continue;
                    } else if let Some(linked) = self.through_stub(to) {
                        Some(linked)
                    } else if self.is_cold_part(to) {
                        ahead.push(to);
                        continue;
                    } else {
                        Some(Destination::Code(to))
                    }
                }
                &Flow::Computed { operand, slot, ends_epilogue } => {
                    if !ends_epilogue && self.is_inside_frame(address) {
                        continue;
                    }
                    let linked = slot.and_then(|slot| self.through_slot(slot));
                    Some(linked.unwrap_or(Destination::Computed(operand)))
                }
                Flow::Unknown => Some(Destination::Unknown),
            };
            match to {
                _ if !instruction.can_be_probed => return Err(Doubt::ExitCannotBeProbed),
                Some(to) => exits.jumps.push(Jump { address, condition, to }),
                None => exits.returns.push(address),
            }
        }
        exits.returns.sort_unstable();
        exits.jumps.sort_by_key(|jump| jump.address);
        Ok(exits)
    }

    /// The versions among which an ifunc resolver chooses, unless it gets one from elsewhere.
    pub fn versions(&self, resolver: u64) -> Option<Vec<u64>> {
        let piece = self.piece(resolver).ok()?;
        let stays = |flow: &Flow| match flow {
            Flow::Jump { to, .. } => piece.extent.contains(to),
            flow => matches!(flow, Flow::Next | Flow::Padding | Flow::Return),
        };
        let starts_function = |&address: &u64| {
            self.offset_of(address).and(self.extent(address)).is_some_and(|e| e.start == address)
        };
        let versions: Vec<_> = piece.pointers.iter().copied().filter(starts_function).collect();
        let stays = piece.instructions.iter().all(|instruction| stays(&instruction.flow));
        (stays && !versions.is_empty()).then_some(versions)
    }

    fn extent(&self, address: u64) -> Option<Range<u64>> {
        let unnamed = || Some(self.frames.as_ref()?.covering(address)?.addresses);
        self.program.symbols().extent(address).or_else(unnamed)
    }

    fn piece(&self, address: u64) -> Result<Piece, Doubt> {
        Piece::decode(self.elf(), self.extent(address).ok_or(Doubt::NoExtent)?)
    }

    fn has_landing_pads(&self, address: u64) -> bool {
        let entry = self.frames.as_ref().and_then(|frames| frames.covering(address));
        entry.is_some_and(|entry| entry.has_landing_pads)
    }

    /// Whether the unwind table says that there is more on the stack than the return address.
    fn is_inside_frame(&mut self, address: u64) -> bool {
        let rule = self.frames.as_mut().and_then(|frames| frames.rule(address));
        let is_arm64 = self.elf().is_arm64();
        let at_entry = if is_arm64 { arm64::FRAME_AT_ENTRY } else { x86_64::FRAME_AT_ENTRY };
        rule.is_some_and(|(rule, _)| rule.cfa != at_entry)
    }

    /// A cold part that has neither a name nor a frame is followed as a tail call, which works too.
    fn is_cold_part(&mut self, address: u64) -> bool {
        let name = self.program.symbols().lookup(address);
        name.is_some_and(|(name, _)| name.as_str().contains(".cold"))
            || self.is_inside_frame(address)
    }

    fn through_stub(&self, address: u64) -> Option<Destination> {
        let holds = |name| self.elf().section_addresses(name).is_some_and(|s| s.contains(&address));
        [".plt", ".plt.sec", ".plt.got", ".iplt"].into_iter().any(holds).then(|| {
            let slot = match self.elf().is_arm64() {
                true => arm64::slot_of_stub(self.elf(), address),
                false => x86_64::slot_of_stub(self.elf(), address),
            };
            slot.and_then(|slot| self.through_slot(slot)).unwrap_or(Destination::Unknown)
        })
    }

    fn through_slot(&self, slot: u64) -> Option<Destination> {
        Some(match self.dynamic.slot(self.elf(), slot)? {
            Slot::Symbol(name) => Destination::Import(name.into()),
            Slot::Address(address) => Destination::Code(address),
            Slot::Resolver(address) => Destination::Chosen(address),
        })
    }
}

/// The first instruction from `start` that can stand for the function's entry.
pub(crate) fn entry(elf: &Elf, start: u64) -> Option<Entry> {
    match elf.processor()? {
        Processor::X86_64 => x86_64::entry(elf, start),
        Processor::Arm64 => arm64::entry(elf, start),
    }
}
