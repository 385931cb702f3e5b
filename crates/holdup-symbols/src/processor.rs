//! The unwinder's registers, and its questions whose answers depend on the processor.

use holdup_model::Processor;

use crate::elf::Elf;
use crate::{arm64, x86_64};

/// A register that unwinding can need. On x86-64 the numbers are DWARF's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Register(pub u8);

/// Indexed by [`Register`]. `None` where the source did not record one.
pub type Registers = [Option<u64>; Register::COUNT];

impl Register {
    /// It has a system call's result.
    pub const AX: Self = Self(0);
    /// The frame pointer.
    pub const BP: Self = Self(6);
    pub const SP: Self = Self(7);
    pub const IP: Self = Self(16);
    pub const COUNT: usize = 17;

    pub fn dwarf_number(self, processor: Processor) -> u8 {
        match processor {
            Processor::X86_64 => self.0,
            Processor::Arm64 => arm64::DWARF_NUMBERS[usize::from(self.0)],
        }
    }

    pub(crate) fn from_dwarf(processor: Processor, register: gimli::Register) -> Option<Self> {
        let mut all = (0..Self::COUNT as u8).map(Self);
        all.find(|it| u16::from(it.dwarf_number(processor)) == register.0)
    }

    /// Whether a call leaves it as it was, so that a frame without a rule for it passes it on.
    pub(crate) fn survives_calls(self, processor: Processor) -> bool {
        match processor {
            Processor::X86_64 => matches!(self.0, 3 | 6 | 12..=15),
            Processor::Arm64 => matches!(self.dwarf_number(processor), 19..=29),
        }
    }

    /// Where a signal frame keeps it, counted from the stack pointer at the signal trampoline.
    pub(crate) fn in_signal_frame(self, processor: Processor) -> u64 {
        match processor {
            Processor::X86_64 => x86_64::in_signal_frame(self),
            Processor::Arm64 => arm64::in_signal_frame(self),
        }
    }
}

/// For trampolines that have no unwind table.
pub(crate) fn is_signal_return(elf: &Elf, address: u64) -> bool {
    match elf.is_arm64() {
        true => elf.code(address) == Some(arm64::SIGNAL_RETURN),
        false => elf.code(address) == Some(x86_64::SIGNAL_RETURN),
    }
}

/// Whether a call ends at the address, as one does at every true return address.
pub(crate) fn follows_call(elf: &Elf, address: u64) -> bool {
    match elf.is_arm64() {
        true => arm64::follows_call(elf, address),
        false => x86_64::follows_call(elf, address),
    }
}

/// The target of the direct call that ends at the address.
pub(crate) fn called_before(elf: &Elf, address: u64) -> Option<u64> {
    match elf.is_arm64() {
        true => arm64::Word::at(elf, address.wrapping_sub(4))?.call_target(),
        false => x86_64::call_target(elf.code(address.wrapping_sub(5))?, address),
    }
}
