//! What the unwinder knows about arm64.

mod layout;
mod word;

pub(crate) use self::layout::frame_layout;
pub(crate) use self::word::{Branch, Word};
use crate::Register;
use crate::elf::Elf;

/// The link register, in which a call leaves its return address.
pub(crate) const LR: Register = Register(1);
pub(crate) const DWARF_LR: gimli::Register = gimli::AArch64::X30;

/// By [`Register`]. glibc keeps some return addresses in x15, and gcc finds a large frame from x11
/// while it touches the pages.
pub(crate) const DWARF_NUMBERS: [u8; Register::COUNT] =
    [0, 30, 19, 20, 21, 22, 29, 31, 23, 24, 25, 26, 27, 28, 15, 11, 32];

/// How many bits an address can have, by the kernel's configuration. A signature fills the rest.
pub(crate) const ADDRESS_WIDTHS: [u32; 4] = [48, 47, 42, 39];

/// `mov x8, #SYS_rt_sigreturn; svc #0`.
pub(crate) const SIGNAL_RETURN: [u8; 8] = 0xd400_0001_d280_1168_u64.to_le_bytes();

const SYSTEM_CALL: u32 = 0xd400_0001;
/// `mov x8, #SYS_clone` and the same for `clone3`.
const CHOOSES_CLONE: [u32; 2] = [0xd280_1b88, 0xd280_3668];
/// `cmp x0, #0`.
const TESTS_RESULT: u32 = 0xf100_001f;

pub(crate) fn in_signal_frame(register: Register) -> u64 {
    const REGISTERS: u64 = 312;
    REGISTERS + 8 * u64::from(DWARF_NUMBERS[usize::from(register.0)])
}

pub(crate) fn follows_call(elf: &Elf, address: u64) -> bool {
    let before = Word::at(elf, address.wrapping_sub(4));
    before.is_some_and(|word| matches!(word.branch(), Some(Branch::Call(_))))
}

/// Whether the address is right after a `clone` that gives the new thread a stack of its own.
/// After a fork, the result is first checked for an error.
pub(crate) fn tells_threads_apart(elf: &Elf, address: u64) -> bool {
    let word = |at: u64| Word::at(elf, at).map_or(0, |word| word.bits);
    let branches_on_result = word(address) & 0x7e00_001f == 0x3400_0000;
    word(address.wrapping_sub(4)) == SYSTEM_CALL
        && CHOOSES_CLONE.contains(&word(address.wrapping_sub(8)))
        && (word(address) == TESTS_RESULT || branches_on_result)
}
