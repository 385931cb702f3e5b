//! A file's instructions, and the few sequences of them that the unwinder knows by sight.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic};
use rustc_hash::FxHashMap;

use crate::elf::Elf;

const LONGEST_INSTRUCTION: usize = 15;
const PIECE: u64 = 1024;

/// `test %eax, %eax; jnz`, after which come the jump's distance and the new thread's code.
const IF_NEW_THREAD: [u8; 3] = [0x85, 0xc0, 0x75];
/// `xor %ebp, %ebp`, the ABI's mark of an outermost frame.
const CLEAR_FRAME_POINTER: [u8; 2] = [0x31, 0xed];
/// How far after that mark the first call of a thread or a program ends.
const MAX_START: u64 = 24;

/// Reads the file a piece at a time.
pub(super) struct Instructions<'a> {
    pub elf: &'a Elf,
    pieces: FxHashMap<u64, Vec<u8>>,
}

impl<'a> Instructions<'a> {
    pub fn new(elf: &'a Elf) -> Self {
        Self { elf, pieces: FxHashMap::default() }
    }

    pub fn at(&mut self, address: u64) -> Option<Instruction> {
        let start = (address - address % PIECE).max(self.elf.code_around(address)?.start);
        let read = || self.elf.code_from(start, PIECE + LONGEST_INSTRUCTION as u64);
        let piece = self.pieces.entry(start).or_insert_with(|| read().unwrap_or_default());
        decode(piece.get((address - start) as usize..)?, address)
    }
}

fn decode(bytes: &[u8], address: u64) -> Option<Instruction> {
    Some(Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode())
        .filter(|instruction| !instruction.is_invalid())
}

/// Whether a call ends at the address, as one does at every true return address.
pub(crate) fn follows_call(elf: &Elf, address: u64) -> bool {
    let Some(before) = elf.code::<7>(address.wrapping_sub(7)) else { return false };
    (2..=before.len()).any(|length| {
        decode(&before[before.len() - length..], 0)
            .is_some_and(|it| it.mnemonic() == Mnemonic::Call && it.len() == length)
    })
}

/// Whether this is what follows the system call in a `clone`.
pub(crate) fn tells_threads_apart(elf: &Elf, address: u64) -> bool {
    elf.code::<6>(address).is_some_and(|code| {
        code.starts_with(&IF_NEW_THREAD) && code.ends_with(&CLEAR_FRAME_POINTER)
    })
}

/// Whether the address is in the first few instructions of a new thread or of the program.
pub(crate) fn starts_thread(elf: &Elf, address: u64) -> bool {
    let after_clone = (4..MAX_START).map(|back| address.wrapping_sub(back)).find(|&at| {
        tells_threads_apart(elf, at) && elf.code(at.wrapping_sub(2)) == Some(super::SYSCALL)
    });
    let start = after_clone.map_or(elf.entry(), |at| at.wrapping_add(4));
    if address.wrapping_sub(start) > MAX_START || start == 0 {
        return false;
    }
    // Only up to the first call: the old thread's code, or another function, comes after it.
    let (mut code, mut at) = (Instructions::new(elf), start);
    while at < address
        && let Some(instruction) = code.at(at)
    {
        at = instruction.next_ip();
        if instruction.flow_control() != iced_x86::FlowControl::Next {
            return at == address && instruction.mnemonic() == Mnemonic::Call;
        }
    }
    at == address
}
