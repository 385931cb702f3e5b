//! Telling a switch's jump through its table from a tail call through a pointer.

use std::ops::Range;

use iced_x86::{FlowControl, Instruction as Decoded, Mnemonic, OpKind, Register as Named};

use super::{NEAR, fixed_address};
use crate::elf::Elf;

/// How many cases are read where the code does not say how many there are.
const FIRST_CASES: u64 = 3;
const MAX_CASES: u64 = 4096;

/// `code` ends with an indirect jump. If that is a switch's, gives its cases outside `extent`.
pub(super) fn cases_outside(elf: &Elf, code: &[Decoded], extent: &Range<u64>) -> Option<Vec<u64>> {
    let (jump, before) = code.split_last()?;
    let runs_into_jump = |one: &&Decoded| {
        matches!(one.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch)
    };
    let near: Vec<_> = before.iter().rev().take(NEAR).take_while(runs_into_jump).collect();
    let count = number_of_cases(&near);
    let cases = table(before, jump, &near).map_or(Vec::new(), |(table, width)| {
        let case = |number: u64| {
            let entry = table.checked_add(number * u64::from(width))?;
            Some(match width {
                8 => u64::from_le_bytes(elf.code(entry)?),
                _ if elf.is_64() => {
                    table.wrapping_add_signed(i32::from_le_bytes(elf.code(entry)?).into())
                }
                _ => u32::from_le_bytes(elf.code(entry)?).into(),
            })
        };
        (0..count.unwrap_or(FIRST_CASES)).map_while(case).collect()
    });
    let is_own = |case: &u64| *case > extent.start && *case < extent.end;
    // A case that cannot happen is often the function's end.
    let is_outside = |case: &u64| !(extent.start..=extent.end).contains(case);
    // Compilers put this prefix on a switch's jump alone.
    let is_marked = jump.segment_prefix() == Named::DS;
    (is_marked || cases.iter().any(is_own))
        .then(|| cases.into_iter().filter(|case| count.is_some() && is_outside(case)).collect())
}

/// The address of the array from which the jump's target is loaded, and the width of its entries.
fn table(before: &[Decoded], jump: &Decoded, near: &[&Decoded]) -> Option<(u64, u32)> {
    let is_indexed =
        |one: &Decoded| one.memory_index() != Named::None && one.memory_index_scale() >= 4;
    let load = match jump.op0_kind() {
        OpKind::Memory => Some(jump).filter(|jump| is_indexed(jump))?,
        _ => near.iter().find(|one| is_indexed(one) && one.mnemonic() != Mnemonic::Lea)?,
    };
    let base = || {
        let sets_base = |one: &&Decoded| {
            one.ip() < load.ip()
                && one.mnemonic() == Mnemonic::Lea
                && one.op0_register() == load.memory_base()
        };
        before.iter().rev().filter(sets_base).find_map(fixed_address)
    };
    Some((fixed_address(load).or_else(base)?, load.memory_index_scale()))
}

/// From the check that guards the table. `near` is last first.
fn number_of_cases(near: &[&Decoded]) -> Option<u64> {
    let check = near.iter().position(|one| one.flow_control() == FlowControl::ConditionalBranch)?;
    let compare = near[check..].iter().find(|one| one.mnemonic() == Mnemonic::Cmp)?;
    let last = compare.try_immediate(1).ok().filter(|&last| last < MAX_CASES)?;
    // An index that is loaded from elsewhere after the check is not what was checked.
    let changes_index = |one: &&Decoded| {
        let is_load =
            one.op1_kind() == OpKind::Memory && one.memory_base() != compare.memory_base();
        is_load && matches!(one.mnemonic(), Mnemonic::Movzx | Mnemonic::Mov)
    };
    (near[check].mnemonic() == Mnemonic::Ja && !near[..check].iter().any(changes_index))
        .then_some(last + 1)
}
