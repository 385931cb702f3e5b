//! The functions of a stripped Go program, from the table that its runtime keeps for tracebacks.

use super::{FUNCTION_COUNT, FUNCTIONS, GoTable, NAME, NAMES, u32_at};
use crate::elf::Elf;

pub(crate) struct GoFunction {
    pub start: u64,
    pub size: u64,
    /// Where its name starts in the table.
    pub name: u32,
}

/// Gives the table too, as it holds the names.
pub(crate) fn functions(elf: &Elf) -> Option<(Vec<GoFunction>, Vec<u8>)> {
    let table = GoTable::read(elf)?;
    let (list, names) = (table.part(FUNCTIONS)?, u32::try_from(table.header(NAMES)?).ok()?);
    let function = |index: usize| {
        let function = table.function(table.text.checked_add(u32_at(list, 2 * index)?.into())?)?;
        let name = names.checked_add(function.field(NAME)?)?;
        Some(GoFunction { start: function.entry, size: function.size, name })
    };
    let count = table.header(FUNCTION_COUNT)?.min(list.len() / 8);
    Some(((0..count).filter_map(function).collect(), table.bytes))
}
