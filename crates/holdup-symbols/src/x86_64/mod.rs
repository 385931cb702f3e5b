//! What the unwinder knows about x86-64, whose registers are ax, dx, cx, bx, si, di, bp, sp, r8 to
//! r15, and ip.

mod code;
mod layout;
mod state;

pub(crate) use self::code::{follows_call, starts_thread, tells_threads_apart};
pub(crate) use self::layout::{Layout, frame_layout};
use crate::Register;

pub(crate) fn in_signal_frame(register: Register) -> u64 {
    const CONTEXT: u64 = 40;
    const WORDS: [u64; Register::COUNT] =
        [13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7, 16];
    CONTEXT + 8 * WORDS[usize::from(register.0)]
}

pub(crate) const SYSCALL: [u8; 2] = [0x0f, 0x05];

/// `mov $SYS_rt_sigreturn, %rax; syscall`.
pub(crate) const SIGNAL_RETURN: [u8; 9] = [0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];

/// The target of the direct call in `code`, which ends at `return_address`.
pub(crate) fn call_target(code: [u8; 5], return_address: u64) -> Option<u64> {
    let [0xe8, distance @ ..] = code else { return None };
    Some(return_address.wrapping_add_signed(i32::from_le_bytes(distance).into()))
}
