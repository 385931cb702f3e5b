//! How HotSpot's generated code uses the processor.

use crate::Register;

/// The method being entered, and the caller's stack pointer while one is being left.
pub(super) const BX: Register = Register(3);
/// The caller's stack pointer while a method is being entered, and then the present bytecode.
pub(super) const R13: Register = Register(13);

/// How far below its frame pointer an interpreted frame keeps its caller's stack pointer.
pub(super) const CALLER_SP: u64 = 8;
/// Its own stack pointer, for as long as it is calling a Java method. Otherwise 0.
pub(super) const CALLING_SP: u64 = 16;
pub(super) const METHOD: u64 = 24;
pub(super) const BYTECODE: u64 = 64;

/// What lies on the stack above the stack pointer, up to the return address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Built {
    Nothing,
    /// The caller's frame pointer.
    FramePointer,
    /// The frame, in which the caller's frame pointer is not saved yet.
    Room,
    Whole,
    /// The frame, and a word on its way from one slot to another.
    WholeAndWord,
}

/// How much of a frame exists before the instruction at the start of `code`.
pub(super) fn built(code: [u8; 8], frame_size: u64) -> Built {
    let reserving = |size: u32| match frame_size.checked_sub(size.into()) {
        Some(8) => Built::Nothing,
        Some(16) => Built::FramePointer,
        _ => Built::Whole,
    };
    match code {
        // push %rbp, and the store far below the stack pointer that tests for an overflow.
        [0x55, ..] | [0x89, 0x84, 0x24, _, _, _, 0xff, _] => Built::Nothing,
        // mov %rsp, %rbp, and pop %rbp.
        [0x48, 0x8b, 0xec, ..] | [0x5d, ..] => Built::FramePointer,
        [0x48, 0x83, 0xec, size, ..] => reserving(size.into()),
        [0x48, 0x81, 0xec, a, b, c, d, _] => reserving(u32::from_le_bytes([a, b, c, d])),
        // ret, and the comparison and the jump before it that poll for a safepoint.
        [0xc3, ..] | [0x49, 0x3b, 0x67 | 0xa7, ..] | [0x0f, 0x87, _, _, _, _, 0xc3, _] => {
            Built::Nothing
        }
        // A pop to memory.
        [0x8f, 0x04 | 0x44 | 0x84, 0x24, ..] => Built::WholeAndWord,
        _ => Built::Whole,
    }
}

/// Whether `code` is the instruction that reserves a frame with room for the frame pointer, and then the
/// one that saves it there.
pub(super) fn saves_frame_pointer_next(code: [u8; 11]) -> bool {
    matches!(code, [0x48, 0x81, 0xec, _, _, _, _, 0x48, 0x89, 0x6c | 0xac, 0x24])
}

/// The length of that first instruction.
pub(super) const RESERVE_LENGTH: u64 = 7;

/// Whether `code` ends with a call, direct or through a register.
pub(super) fn ends_with_call(code: [u8; 5]) -> bool {
    matches!(code, [0xe8, ..] | [.., 0xff, 0xd0..=0xd7])
}

/// Where the interpreter has the return address, once it has taken down a frame.
pub(super) enum Leaving {
    OnStack,
    InR13,
}

/// `code` starts one byte before the instruction. The sequence is leave, pop %r13, mov %rbx, %rsp
/// and jmp *%r13.
pub(super) fn leaving(code: [u8; 4]) -> Option<Leaving> {
    match code {
        [0xc9, 0x41, 0x5d, _] => Some(Leaving::OnStack),
        [0x5d, 0x48, 0x8b, 0xe3] | [0xe3, 0x41, 0xff, 0xe5] => Some(Leaving::InR13),
        _ => None,
    }
}
