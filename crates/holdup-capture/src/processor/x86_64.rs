//! x86-64.

use std::arch::naked_asm;
use std::ops::Range;

use holdup_model::FrameRole;
use holdup_symbols::{KernelSymbols, Register};
use zerocopy::{FromBytes, Immutable, KnownLayout};

use crate::requirements;

/// Leaf functions keep data this far below the stack pointer.
pub const RED_ZONE: u64 = 128;

/// The bits of a return address that are not a signature.
pub const ADDRESS_BITS: u64 = u64::MAX;

const USER_32_BIT_CODE: u16 = 0x23;

#[derive(FromBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct PtRegs(pub(super) [u64; 21]);

impl PtRegs {
    /// Which word holds a register.
    pub fn index(register: Register) -> usize {
        [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16][usize::from(register.0)]
    }

    /// The same, by DWARF's number.
    pub fn index_of_dwarf(number: u8) -> usize {
        Self::index(Register(number))
    }

    pub fn is_32_bit(&self) -> bool {
        self.0[17] as u16 == USER_32_BIT_CODE
    }
}

/// The entry points of interrupts. They lie together, after those of exceptions.
pub fn irq_entries(symbols: &KernelSymbols) -> [Range<u64>; 1] {
    let is_entry = |name: &str| is_entered_by_the_processor(name) && FrameRole::IrqEntry.has(name);
    let mut from_first = symbols.iter().skip_while(|symbol| !is_entry(symbol.name));
    let start = from_first.next().map_or(0, |symbol| symbol.address);
    let belongs =
        |name: &str| is_entry(name) || name.contains("spurious") || name.starts_with("__pfx_");
    let end = from_first.find(|symbol| !belongs(symbol.name)).map_or(start, |it| it.address);
    [Range { start, end }]
}

/// Whether the frame after this function's was interrupted, rather than calling it.
pub fn is_entered_by_the_processor(function: &str) -> bool {
    function.starts_with("asm_")
}

/// `_TIF_NEED_RESCHED`. It is a macro, so BTF cannot tell. It moved in Linux 6.18, with
/// "x86: Use generic TIF bits".
pub fn need_resched_flag() -> u64 {
    let is_generic = requirements::version()[..] >= [6, 18][..];
    if is_generic { 1 << 4 } else { 1 << 3 }
}

/// Whether this is QEMU without hardware help.
pub fn is_emulated() -> bool {
    let vendor = std::arch::x86_64::__cpuid(0x4000_0000);
    [vendor.ebx, vendor.ecx, vendor.edx].map(u32::to_le_bytes).as_flattened() == b"TCGTCGTCGTCG"
}

/// The function on which a uprobe's cost is measured.
#[unsafe(naked)]
pub extern "C" fn yardstick() {
    naked_asm!("push rbx", "pop rbx", "mov rax, rdi", "nop", "ret")
}

/// Where in the yardstick to probe its entry and its end. The kernel emulates the push and the
/// nop, and single-steps the rest.
pub fn yardstick_offsets(steps_entry: bool, steps_end: bool) -> [u64; 2] {
    [if steps_entry { 2 } else { 0 }, if steps_end { 6 } else { 5 }]
}
