//! A code object: its function, its file, and the line of each instruction.

use holdup_model::{Name, Symbol};

use super::{Layout, Peek, Runtime};

/// The hooks send this much of a string and of a line table, each with its header.
const LONGEST_TEXT: u64 = 1024;
const LONGEST_TABLE: u64 = 32 << 10;

const LENGTH: u8 = 16;
const STRING_STATE: u8 = 32;
const BYTES_DATA: u64 = 32;

#[derive(Debug)]
pub struct Code {
    function: Name,
    file: Name,
    first_line: i64,
    table: Vec<u8>,
    layout: Layout,
}

impl Code {
    pub fn read(runtime: &Runtime, address: u64, memory: &impl Peek) -> Option<Self> {
        let layout = runtime.layout;
        (memory.word(address, 8u8)? == runtime.code_type).then_some(())?;
        let text = |field| string(&layout, memory.word(address, field)?, memory);
        let table = || {
            let object = memory.word(address, layout.code_lines)?;
            let length = memory.word(object, LENGTH)?.min(LONGEST_TABLE - BYTES_DATA);
            let mut table = vec![0; length as usize];
            memory.fill(object.checked_add(BYTES_DATA)?, &mut table).map(|()| table)
        };
        Some(Self {
            function: text(layout.code_name)?,
            file: text(layout.code_file)?,
            first_line: i32::from_le_bytes(memory.array(address, layout.code_first_line)?).into(),
            table: table().unwrap_or_default(),
            layout,
        })
    }

    /// From 3.13 on, a frame of the interpreter's own lies under `__init__`. Tracebacks leave it out.
    pub(super) fn is_hidden(&self) -> bool {
        self.function.as_str() == "__init__" && self.file == self.function
    }

    /// For a `Frame`'s position.
    pub(super) fn symbol(&self, position: i32) -> Symbol {
        let offset = i64::from(position) - i64::from(self.layout.code_instructions);
        let moved = match self.layout.minor {
            _ if offset < 0 => Some(0),
            9 => in_pairs_of_starts(&self.table, offset),
            10 => in_pairs_of_lengths(&self.table, offset * 2),
            _ => in_locations(&self.table, offset / 2),
        };
        Symbol {
            function: self.function.clone(),
            file: Some(self.file.clone()),
            line: moved
                .and_then(|by| u32::try_from(self.first_line + by).ok())
                .filter(|&it| it > 0),
            ..Symbol::default()
        }
    }
}

fn string(layout: &Layout, object: u64, memory: &impl Peek) -> Option<Name> {
    let [state] = memory.array(object, STRING_STATE)?;
    let (width, is_compact, is_ascii) = (state >> 2 & 7, state & 32 != 0, state & 64 != 0);
    (is_compact && [1, 2, 4].contains(&width)).then_some(())?;
    let start = u64::from(if is_ascii { layout.ascii_text } else { layout.other_text });
    let length = memory.word(object, LENGTH)?.min((LONGEST_TEXT - start) / u64::from(width));
    let mut bytes = vec![0; length as usize * usize::from(width)];
    memory.fill(object.checked_add(start)?, &mut bytes)?;
    let character = |unit: &[u8]| {
        let number = unit.iter().rev().fold(0, |high, &low| high << 8 | u32::from(low));
        char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER)
    };
    Some(bytes.chunks(width.into()).map(character).collect::<String>().into())
}

/// 3.9's table. Like the next two, it gives the distance from the first line.
fn in_pairs_of_starts(table: &[u8], offset: i64) -> Option<i64> {
    let (mut start, mut line) = (0, 0);
    for &[bytes, lines] in table.as_chunks().0 {
        start += i64::from(bytes);
        if start > offset {
            return Some(line);
        }
        line += i64::from(lines as i8);
    }
    ((table.len() as u64) < LONGEST_TABLE - BYTES_DATA).then_some(line)
}

/// 3.10's table.
fn in_pairs_of_lengths(table: &[u8], offset: i64) -> Option<i64> {
    let (mut end, mut line) = (0, 0);
    for &[bytes, lines] in table.as_chunks().0 {
        let step = Some(lines as i8).filter(|&step| step != i8::MIN);
        (end, line) = (end + i64::from(bytes), line + i64::from(step.unwrap_or(0)));
        if offset < end {
            return step.map(|_| line);
        }
    }
    None
}

/// The table from 3.11 on. Only an entry's first byte has its top bit set.
fn in_locations(table: &[u8], instruction: i64) -> Option<i64> {
    let (mut end, mut line) = (0, 0);
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let form = entry[0] >> 3 & 15;
        line += match form {
            11 | 12 => i64::from(form - 10),
            13 | 14 => {
                let last = entry[1..].iter().take(6).position(|byte| byte & 64 == 0)?;
                let digits = entry[1..=last + 1].iter().rev();
                let number = digits.fold(0, |high, low| high << 6 | i64::from(low & 63));
                if number & 1 == 0 { number >> 1 } else { -(number >> 1) }
            }
            _ => 0,
        };
        end += i64::from(entry[0] & 7) + 1;
        if instruction < end {
            return (form != 15).then_some(line);
        }
    }
    None
}
