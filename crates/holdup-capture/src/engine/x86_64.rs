//! What the engine knows about the processor.

use std::ops::Range;

use holdup_model::FrameRole;
use holdup_symbols::{KernelSymbols, Register, Registers};
use zerocopy::{FromBytes, Immutable, KnownLayout};

/// Leaf functions keep data this far below the stack pointer.
pub const RED_ZONE: u64 = 128;

const USER_32_BIT_CODE: u16 = 0x23;

#[derive(FromBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct PtRegs([u64; 21]);

impl PtRegs {
    /// Which word holds a register.
    pub fn index(register: Register) -> usize {
        [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16][usize::from(register.0)]
    }

    pub fn get(&self, register: Register) -> u64 {
        self.0[Self::index(register)]
    }

    pub fn all(&self) -> Registers {
        std::array::from_fn(|number| Some(self.get(Register(number as u8))))
    }

    pub fn is_32_bit(&self) -> bool {
        self.0[17] as u16 == USER_32_BIT_CODE
    }
}

/// The entry points of interrupts. They lie together, after those of exceptions.
pub fn irq_entries(symbols: &KernelSymbols) -> Range<u64> {
    let is_entry = |name: &str| is_entered_by_the_processor(name) && FrameRole::IrqEntry.has(name);
    let mut from_first = symbols.iter().skip_while(|symbol| !is_entry(symbol.name));
    let start = from_first.next().map_or(0, |symbol| symbol.address);
    let belongs =
        |name: &str| is_entry(name) || name.contains("spurious") || name.starts_with("__pfx_");
    start..from_first.find(|symbol| !belongs(symbol.name)).map_or(start, |symbol| symbol.address)
}

/// Whether the frame after this function's was interrupted, rather than calling it.
pub fn is_entered_by_the_processor(function: &str) -> bool {
    function.starts_with("asm_")
}
