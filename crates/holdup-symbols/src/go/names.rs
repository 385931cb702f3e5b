//! Go's functions, files, lines and inlined calls.

use holdup_model::{Name, Symbol};

use super::{FILES, Function, GoTable, NAMES, UNITS, u32_at};
use crate::elf::Elf;

const MAX_INLINED: usize = 64;

// The 32-bit fields of a function's record.
const FILE_NUMBERS: usize = 5;
const LINES: usize = 6;
const VALUE_TABLE_COUNT: usize = 7;
const UNIT: usize = 8;

/// Among a function's tables of values, the one that says which inlined call an address is in.
const INLINED_CALL_NUMBERS: usize = 2;
/// Among its data, the list of those calls.
const INLINED_CALLS: usize = 3;

pub(crate) struct GoNames {
    pub(super) table: GoTable,
    pub(super) function_data: Vec<u8>,
}

impl GoNames {
    pub fn read(elf: &Elf) -> Option<Self> {
        let table = GoTable::read(elf)?;
        Some(Self { function_data: elf.rest_of_segment(table.function_data)?, table })
    }

    pub fn size(&self) -> usize {
        self.table.size() + self.function_data.len()
    }

    /// The function, then what was inlined into it. `None` outside Go's code.
    pub fn lookup(&self, address: u64) -> Option<Vec<Symbol>> {
        let function = self.table.function(address)?;
        let offset = address - function.entry;
        // The table also lists the C functions that Go's own linker has placed, without any lines.
        function.value(function.field(LINES)?, offset)?;
        let (mut symbols, mut into) = (Vec::new(), offset);
        while symbols.len() < MAX_INLINED
            && let Some((name, call)) = self.inlined_at(function, into)
        {
            symbols.push(self.symbol(function, name, into));
            into = call;
        }
        let outermost = self.symbol(function, function.name()?, into);
        symbols.push(Symbol { offset: Some(offset), ..outermost });
        symbols.reverse();
        Some(symbols)
    }

    /// The name of the innermost inlined function, and an instruction that has the line of its call.
    fn inlined_at(&self, function: Function<'_>, into: u64) -> Option<(&[u8], u64)> {
        let (fixed, lists) = function.record.split_at_checked(function.fixed_size())?;
        let tables = function.field(VALUE_TABLE_COUNT)? as usize;
        (tables > INLINED_CALL_NUMBERS && usize::from(*fixed.last()?) > INLINED_CALLS)
            .then_some(())?;
        let number = function.value(u32_at(lists, INLINED_CALL_NUMBERS)?, into)?;
        let calls = self.function_data.get(u32_at(lists, tables + INLINED_CALLS)? as usize..)?;
        // How many fields a call has, and which is its name. The instruction comes next.
        let (fields, name) = if self.table.is_1_18() { (5, 3) } else { (4, 1) };
        let name = usize::try_from(number).ok()? * fields + name;
        let call = u64::from(u32_at(calls, name + 1)?);
        (call < function.size).then_some((self.table.string(NAMES, u32_at(calls, name)?)?, call))
    }

    fn symbol(&self, function: Function<'_>, name: &[u8], into: u64) -> Symbol {
        let value = |field| u32::try_from(function.value(function.field(field)?, into)?).ok();
        let file = || {
            let number = function.field(UNIT)? as usize + value(FILE_NUMBERS)? as usize;
            self.table.string(FILES, u32_at(self.table.part(UNITS)?, number)?)
        };
        Symbol {
            function: Name::from_bytes(name),
            offset: None,
            file: file().map(Name::from_bytes),
            line: value(LINES),
        }
    }
}
