//! arm64. `x86_64.rs` says what each name is for.

use std::arch::naked_asm;
use std::fs;
use std::ops::Range;

use holdup_model::Processor;
use holdup_symbols::{KernelSymbols, Register};
use zerocopy::{FromBytes, Immutable, KnownLayout};

pub const RED_ZONE: u64 = 0;
pub const ADDRESS_BITS: u64 = (1 << 48) - 1;

const FLAGS: usize = 33;
const MODE_32_BIT: u64 = 0x10;

/// It starts with the registers in DWARF's order.
#[derive(FromBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct PtRegs(pub(super) [u64; 36]);

impl PtRegs {
    pub fn index(register: Register) -> usize {
        register.dwarf_number(Processor::Arm64).into()
    }

    pub fn index_of_dwarf(number: u8) -> usize {
        number.into()
    }

    pub fn is_32_bit(&self) -> bool {
        self.0[FLAGS] & MODE_32_BIT != 0
    }
}

/// One function takes the interrupts of user code, and another those of the kernel.
pub fn irq_entries(symbols: &KernelSymbols) -> [Range<u64>; 2] {
    ["el0_interrupt", "el1_interrupt"].map(|name| {
        let mut from_entry = symbols.iter().skip_while(|symbol| symbol.name != name);
        let start = from_entry.next().map_or(0, |symbol| symbol.address);
        start..from_entry.map(|symbol| symbol.address).find(|&end| end > start).unwrap_or(start)
    })
}

pub fn is_entered_by_the_processor(function: &str) -> bool {
    function.starts_with("el1h_64_") && !function.ends_with("_handler")
}

pub fn need_resched_flag() -> u64 {
    1 << 1
}

/// QEMU's own model of a processor has no maker, and `Q` as its part number.
pub fn is_emulated() -> bool {
    let id = fs::read_to_string("/sys/devices/system/cpu/cpu0/regs/identification/midr_el1");
    id.is_ok_and(|id| id.trim().ends_with("000f0510"))
}

#[unsafe(naked)]
pub extern "C" fn yardstick() {
    naked_asm!("adr x9, .", "mov x9, x0", "mov x9, x1", "ret")
}

/// The kernel emulates the first instruction and the last.
pub fn yardstick_offsets(steps_entry: bool, steps_end: bool) -> [u64; 2] {
    [if steps_entry { 4 } else { 0 }, if steps_end { 8 } else { 12 }]
}
