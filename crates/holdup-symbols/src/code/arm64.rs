//! Decoding arm64 code, and which of its instructions the kernel can probe.

use std::ops::Range;

use gimli::CfaRule;

use super::instruction::{Condition, Doubt, Entry, Flow, Instruction, Operand};
use crate::arm64::{Branch, Word};
use crate::elf::Elf;

/// The unwind rule where the function has nothing on the stack.
pub(super) const FRAME_AT_ENTRY: CfaRule<usize> =
    CfaRule::RegisterAndOffset { register: gimli::AArch64::SP, offset: 0 };

const NOP: u32 = 0xd503_201f;
/// How far into a function its entry's probe may be.
const MAX_SKIPPED: u64 = 32;
/// How many instructions apart an address may be made and used, for the two to be connected.
const NEAR: usize = 8;

/// The instructions of a piece of code, and the addresses that it takes.
pub(super) fn decode(
    bytes: &[u8],
    extent: &Range<u64>,
) -> Result<(Vec<Instruction>, Vec<u64>), Doubt> {
    if !extent.start.is_multiple_of(4) || !bytes.len().is_multiple_of(4) {
        return Err(Doubt::Undecodable);
    }
    let all = Word::all(extent.start, bytes);
    let mut instructions: Vec<_> =
        (0..all.len()).map(|at| instruction(&all[..=at], extent)).collect();
    for (index, word) in all.iter().enumerate() {
        if word.near_address().is_some_and(|it| it != extent.start && extent.contains(&it))
            && !is_label(&all[index + 1..])
        {
            return Err(Doubt::HoldsData);
        }
        let Some((start, size)) = word.literal().filter(|it| extent.contains(&it.0)) else {
            continue;
        };
        let first = (start - extent.start) as usize / 4;
        for constant in instructions.iter_mut().skip(first).take(size as usize / 4) {
            (constant.flow, constant.can_be_probed) = (Flow::Stop, false);
        }
    }
    let taken = (0..all.len()).filter_map(|at| {
        all[at].near_address().or_else(|| in_page(&all[..=at], all[at].addend()?))
    });
    Ok((instructions, taken.collect()))
}

/// Whether the code that follows the taking of an address jumps, or stores it as Go does with a
/// return address. Otherwise it is a table's.
fn is_label(code: &[Word]) -> bool {
    let stores_record = code.first().is_some_and(|it| it.is(0xffc0_7fff, 0xa900_6ffd));
    let next_branch = code.iter().take(NEAR).find_map(|word| word.branch());
    stores_record || matches!(next_branch, Some(Branch::Computed(_)))
}

/// The address that the last word makes, if its base register has been given a page.
fn in_page(code: &[Word], offset: i64) -> Option<u64> {
    let (last, before) = code.split_last()?;
    let mut near = before.iter().rev().take(8 * NEAR);
    let page = near.find_map(|word| word.page().filter(|_| word.target() == last.base()))?;
    Some(page.wrapping_add_signed(offset))
}

/// The fixed address from which `code`, which ends with a jump, has loaded that jump's register.
fn slot(code: &[Word], register: u8) -> Option<u64> {
    let is_load = |word: &Word| word.plain_offset().is_some() && word.field(22, 1) == 1;
    let start = code.len().saturating_sub(4);
    let load =
        start + code[start..].iter().rposition(|it| is_load(it) && it.target() == register)?;
    in_page(&code[load.checked_sub(1)?..=load], code[load].plain_offset()?)
}

/// The last word of `code`.
fn instruction(code: &[Word], extent: &Range<u64>) -> Instruction {
    let word = code[code.len() - 1];
    let near = || code.iter().rev().skip(1).take(NEAR).take_while(|it| it.branch().is_none());
    let flow = match word.branch() {
        None if word.bits == NOP => Flow::Padding,
        None => Flow::Next,
        Some(Branch::Stop) => Flow::Stop,
        Some(Branch::Return) => Flow::Return,
        Some(Branch::Call(to)) => Flow::Call(to),
        Some(Branch::Jump(to, condition)) => {
            Flow::Jump { to, condition, may_go_on: condition != Condition::ALWAYS }
        }
        // A switch adds an entry of its table to the address of one of its cases.
        Some(Branch::Computed(_))
            if near().filter_map(|it| it.near_address()).any(|it| extent.contains(&it)) =>
        {
            Flow::Table(Vec::new())
        }
        Some(Branch::Computed(register)) => Flow::Computed {
            operand: Operand {
                base: Some(register),
                index: None,
                scale: 0,
                displacement: 0,
                is_in_memory: false,
            },
            slot: slot(code, register),
            ends_epilogue: false,
        },
    };
    Instruction {
        address: word.address,
        end: word.address + 4,
        flow,
        can_be_probed: can_be_probed(word),
        is_emulated: is_emulated(word),
        is_quick: false,
    }
}

fn is_system(word: Word) -> bool {
    word.is(0xff00_0000, 0xd500_0000)
}

/// The kernel refuses whatever checks a signature, and most system instructions. A trap between an
/// exclusive load and its store would make the store fail for ever.
fn can_be_probed(word: Word) -> bool {
    match word.branch() {
        Some(Branch::Stop) => false,
        Some(_) if word.is(0xfe00_0000, 0xd600_0000) => word.field(11, 1) == 0,
        // A conditional jump with a hint is newer than the kernels that are supported.
        Some(_) => !word.is(0xff00_0010, 0x5400_0010),
        // A nop, a landing pad, and the signing of the link register with either key.
        None if is_system(word) => {
            word.is(0xffff_ff3f, 0xd503_241f)
                || [NOP, 0xd503_233f, 0xd503_237f].contains(&word.bits)
        }
        None => {
            let is_exclusive = word.is(0x3f00_0000, 0x0800_0000);
            let copies_memory = word.is(0x3b20_0c00, 0x1900_0400);
            let is_trap = word.is(0xff00_0000, 0xd400_0000);
            !(is_exclusive || copies_memory || is_trap || word.literal().is_some())
        }
    }
}

fn is_emulated(word: Word) -> bool {
    word.branch().is_some() || word.near_address().or(word.page()).is_some()
}

pub(super) fn entry(elf: &Elf, start: u64) -> Option<Entry> {
    let code = elf.code_from(start, MAX_SKIPPED).filter(|_| start.is_multiple_of(4))?;
    let can_be_skipped = |word: Word| is_system(word) || word.literal().is_some();
    let mut words = Word::all(start, &code).into_iter();
    let first = words.find(|&word| can_be_probed(word) || !can_be_skipped(word))?;
    can_be_probed(first).then(|| Entry { address: first.address, is_emulated: is_emulated(first) })
}

/// The slot of the global offset table through which a stub of the PLT jumps.
pub(super) fn slot_of_stub(elf: &Elf, stub: u64) -> Option<u64> {
    let all = Word::all(stub, &elf.code_from(stub, 24)?);
    let (end, branch) = all.iter().enumerate().find_map(|(at, word)| Some((at, word.branch()?)))?;
    let Branch::Computed(register) = branch else { return None };
    slot(&all[..=end], register)
}
