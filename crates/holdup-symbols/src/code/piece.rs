//! A function, or one part of it, decoded for its file's processor.

use std::ops::Range;

use holdup_model::Processor;

use super::instruction::{Doubt, Flow, Instruction};
use super::{arm64, x86_64};
use crate::elf::Elf;

/// No compiler makes a function of more bytes.
const MAX_PIECE: u64 = 4 << 20;

pub(super) struct Piece {
    pub extent: Range<u64>,
    pub instructions: Vec<Instruction>,
    /// The addresses that it takes.
    pub pointers: Vec<u64>,
}

impl Piece {
    pub fn decode(elf: &Elf, extent: Range<u64>) -> Result<Self, Doubt> {
        let size = extent.end - extent.start;
        let bytes = (size <= MAX_PIECE).then(|| elf.code_from(extent.start, size)).flatten();
        let bytes = bytes.filter(|bytes| bytes.len() as u64 == size).ok_or(Doubt::Undecodable)?;
        let (mut instructions, pointers) = match elf.processor().ok_or(Doubt::Undecodable)? {
            Processor::X86_64 => x86_64::decode_piece(elf, &bytes, &extent)?,
            Processor::Arm64 => arm64::decode(&bytes, &extent)?,
        };
        // A last call is one that does not return.
        if let Some(last) = instructions.iter_mut().rfind(|last| last.flow != Flow::Padding)
            && last.goes_on()
            && !matches!(last.flow, Flow::Call(_))
        {
            last.flow = Flow::Unknown;
        }
        Ok(Self { extent, instructions, pointers })
    }

    pub fn at(&self, address: u64) -> Option<&Instruction> {
        let index = self.instructions.binary_search_by_key(&address, |one| one.address).ok()?;
        self.instructions.get(index)
    }

    pub fn has_indirect_jumps(&self) -> bool {
        let mut flows = self.instructions.iter().map(|one| &one.flow);
        flows.any(|flow| matches!(flow, Flow::Table(_) | Flow::Computed { slot: None, .. }))
    }
}
