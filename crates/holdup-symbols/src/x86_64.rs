//! What the unwinder knows about the processor.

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

/// What an instruction does to the stack and the flow.
pub(crate) enum Effect {
    None,
    /// Counted from the instruction's end. It may be conditional.
    Jump(i64),
    MoveStack(i64),
    PushFramePointer,
    PopFramePointer,
    Return,
}

/// The length and effect of an instruction, if the C runtime's stubs use it. None of them changes a
/// register that survives calls, but for the frame pointer while that is saved.
pub(crate) fn stub_instruction(code: [u8; 5]) -> Option<(u64, Effect)> {
    Some(match code {
        [0xc3, ..] => (1, Effect::Return),
        [0x55, ..] => (1, Effect::PushFramePointer),
        [0x5d, ..] => (1, Effect::PopFramePointer),
        [0x48, 0x83, 0xec, 8, _] => (4, Effect::MoveStack(-8)),
        [0x48, 0x83, 0xc4, 8, _] => (4, Effect::MoveStack(8)),
        [0x74 | 0x75 | 0xeb, distance, ..] => (2, Effect::Jump((distance as i8).into())),
        [0xe9, distance @ ..] => (5, Effect::Jump(i32::from_le_bytes(distance).into())),
        // A call, direct or through ax.
        [0xe8, ..] => (5, Effect::None),
        [0xff, 0xd0, ..] => (2, Effect::None),
        // endbr64, and mov %rsp, %rbp.
        [0xf3, 0x0f, 0x1e, 0xfa, _] => (4, Effect::None),
        [0x48, 0x89, 0xe5, ..] => (3, Effect::None),
        // A global variable is compared, set, loaded or pointed to.
        [0x80, 0x3d, ..] | [0xc6, 0x05, ..] => (7, Effect::None),
        [0x48, 0x83, 0x3d, ..] => (8, Effect::None),
        [0x48, 0x8b | 0x8d, 0x05 | 0x35 | 0x3d, ..] => (7, Effect::None),
        // Constants and arithmetic in ax, si and di.
        [0xb8 | 0xbe | 0xbf, ..] => (5, Effect::None),
        [0x48, 0x3d, ..] => (6, Effect::None),
        [0x48, 0xc7, 0xc0, ..] | [0x48, 0x81, 0xee, ..] => (7, Effect::None),
        [0x48, 0xc1, 0xee | 0xf8, ..] => (4, Effect::None),
        [0x48, 0x01 | 0x29 | 0x39 | 0x85 | 0x89 | 0xd1, 0xc0 | 0xc6 | 0xf0 | 0xf8 | 0xfe, ..] => {
            (3, Effect::None)
        }
        _ => return None,
    })
}
