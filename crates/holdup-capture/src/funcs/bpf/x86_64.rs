//! What a uprobe costs depends on the instruction that it replaces: the kernel emulates a few, and
//! single-steps the rest, which takes a second trap.

use std::arch::naked_asm;

#[unsafe(naked)]
extern "C" fn emulated() {
    naked_asm!("push rbx", "pop rbx", "ret")
}

#[unsafe(naked)]
extern "C" fn stepped() {
    naked_asm!("mov rax, rdi", "ret")
}

/// Pushes, jumps, calls and the one-byte nop.
fn is_emulated(code: [u8; 2]) -> bool {
    matches!(code, [0x50..=0x57 | 0x70..=0x7f | 0x90 | 0xe8 | 0xe9 | 0xeb, _] | [0x41, 0x50..=0x57])
}

/// A function of ours that costs as much to probe as the dearest of those that start so.
pub(super) fn yardstick(mut starts: impl Iterator<Item = [u8; 2]>) -> extern "C" fn() {
    if starts.all(is_emulated) { emulated } else { stepped }
}
