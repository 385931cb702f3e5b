//! The function on which a uprobe's cost is measured, and operands as `bpf/call_x86_64.h` reads them.

use std::arch::naked_asm;

use holdup_symbols::{Operand, Register};

use super::wire;

#[unsafe(naked)]
pub(super) extern "C" fn yardstick() {
    naked_asm!("push rbx", "pop rbx", "mov rax, rdi", "nop", "ret")
}

/// Where in the yardstick to probe its entry and its end. The kernel emulates the push and the
/// nop, and single-steps the rest.
pub(super) fn yardstick_offsets(steps_entry: bool, steps_end: bool) -> [u64; 2] {
    [if steps_entry { 2 } else { 0 }, if steps_end { 6 } else { 5 }]
}

pub(super) fn encode_operand(operand: Operand, site: &mut wire::Site) {
    const PLACES_IN_PT_REGS: [u8; Register::COUNT] =
        [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16];
    let place = |register: Option<Register>| {
        register.map_or(u8::MAX, |register| PLACES_IN_PT_REGS[usize::from(register.0)])
    };
    (site.base, site.index, site.scale) =
        (place(operand.base), place(operand.index), operand.scale);
    (site.displacement, site.is_in_memory) = (operand.displacement, operand.is_in_memory.into());
}
