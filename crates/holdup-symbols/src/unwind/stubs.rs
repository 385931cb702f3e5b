//! The few functions that the C runtime adds to every file, and that have no unwind tables.
//!
//! `_init`, `frame_dummy` and their kin are the first code to touch a file's pages, so short-lived
//! programs are often stopped in them. They are so simple that they can be followed to their
//! return, and how the stack pointer moves on the way says where the return address is.

use crate::elf::Elf;
use crate::x86_64::{self, Effect};

/// More instructions than any of them has.
const MAX_STEPS: usize = 32;

/// Where a function's caller is, in bytes above the stack pointer.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct StubFrame {
    pub return_address: u64,
    /// `None` if the register still holds the caller's.
    pub frame_pointer: Option<u64>,
}

/// `None` unless every instruction up to a return is one that these functions use.
pub(super) fn frame_at(elf: &Elf, mut address: u64) -> Option<StubFrame> {
    let (mut height, mut frame_pointer, mut has_pushed) = (0i64, None, false);
    for _ in 0..MAX_STEPS {
        let (length, effect) = x86_64::stub_instruction(elf.code(address)?)?;
        address = address.wrapping_add(length);
        match effect {
            Effect::None => {}
            // Any way to the return will do, since the stack is equally high on all of them.
            Effect::Jump(distance) => address = address.wrapping_add_signed(distance),
            Effect::MoveStack(by) => height += by,
            Effect::PushFramePointer => (height, has_pushed) = (height - 8, true),
            Effect::PopFramePointer => {
                if !std::mem::take(&mut has_pushed) {
                    frame_pointer = Some(height.try_into().ok()?);
                }
                height += 8;
            }
            Effect::Return => {
                return Some(StubFrame { return_address: height.try_into().ok()?, frame_pointer });
            }
        }
    }
    None
}
