//! What the unwinder knows about the processor.

mod code;
mod layout;
mod state;

pub(crate) use self::code::{follows_call, starts_thread, tells_threads_apart};
pub(crate) use self::layout::{Layout, frame_layout};

/// A register, by its DWARF number: ax, dx, cx, bx, si, di, bp, sp, r8 to r15, ip.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Register(pub u8);

impl Register {
    pub const AX: Self = Self(0);
    pub const BP: Self = Self(6);
    pub const SP: Self = Self(7);
    pub const IP: Self = Self(16);
    pub const COUNT: usize = 17;

    pub(crate) fn from_dwarf(register: gimli::Register) -> Option<Self> {
        (usize::from(register.0) < Self::COUNT).then_some(Self(register.0 as u8))
    }

    /// Whether a call leaves it as it was, so that a frame without a rule for it passes it on.
    pub(crate) fn survives_calls(self) -> bool {
        matches!(self.0, 3 | 6 | 12..=15)
    }

    /// Where a signal frame keeps it, counted from the stack pointer at the signal trampoline.
    pub(crate) fn in_signal_frame(self) -> u64 {
        const CONTEXT: u64 = 40;
        const WORDS: [u64; Register::COUNT] =
            [13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7, 16];
        CONTEXT + 8 * WORDS[usize::from(self.0)]
    }
}

/// Indexed by [`Register`]. `None` where the source did not record one.
pub type Registers = [Option<u64>; Register::COUNT];

pub(crate) const RELOCATION_RELATIVE: u32 = object::elf::R_X86_64_RELATIVE;
pub(crate) const RELOCATION_BY_RESOLVER: u32 = object::elf::R_X86_64_IRELATIVE;

pub(crate) const SYSCALL: [u8; 2] = [0x0f, 0x05];

/// `mov $SYS_rt_sigreturn, %rax; syscall`, for trampolines that have no unwind table.
pub(crate) const SIGNAL_RETURN: [u8; 9] = [0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];

/// The target of the direct call in `code`, which ends at `return_address`.
pub(crate) fn call_target(code: [u8; 5], return_address: u64) -> Option<u64> {
    let [0xe8, distance @ ..] = code else { return None };
    Some(return_address.wrapping_add_signed(i32::from_le_bytes(distance).into()))
}
