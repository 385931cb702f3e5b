//! A Java method's name, source file and lines.

use std::ops::Range;

use holdup_model::{Name, Symbol};

use super::memory::{Memory, Witness};
use super::numbers::{Numbers, Release};
use super::tables::Tables;

/// Longer names are cut.
const MAX_NAME: u16 = 1024;
/// This much is read of what follows a method's bytecodes.
const MAX_LINE_TABLE: u64 = 1 << 17;
const HAS_LINE_TABLE: u16 = 1;
/// In a line table, this byte comes before a step that is too large for one byte.
const LONG_STEP: u8 = 0xff;

/// Where the fields are that lead from a `Method` to its names.
pub(super) struct MethodLayout {
    release: Release,
    const_method: u64,
    const_method_header: u64,
    const_method_words: u64,
    pool: u64,
    flags: u64,
    code_size: u64,
    name_index: u64,
    pool_header: u64,
    pool_length: u64,
    pool_class: u64,
    source_index: u64,
    class_name: u64,
    class_loader_data: u64,
    loader: u64,
    is_for_hidden_class: u64,
    symbol_length: u64,
    symbol_text: u64,
}

pub(crate) struct Method {
    /// Such as `java.util.HashMap.get`.
    pub name: Name,
    file: Option<Name>,
    /// The addresses of its bytecodes. A native method has none.
    pub bytecodes: Range<u64>,
    /// Each line with the index of the bytecode at which it starts.
    lines: Vec<(u32, u32)>,
    /// None if its class can never be unloaded.
    pub(super) witnesses: Vec<Witness>,
}

impl MethodLayout {
    pub fn new(tables: &Tables, release: Release) -> Option<Self> {
        Some(Self {
            release,
            const_method: tables.offset("Method::_constMethod")?,
            const_method_header: tables.size("ConstMethod")?,
            const_method_words: tables.offset("ConstMethod::_constMethod_size")?,
            pool: tables.offset("ConstMethod::_constants")?,
            flags: tables.offset(match release {
                Release::Java17 => "ConstMethod::_flags",
                Release::Java21 => "ConstMethod::_flags._flags",
            })?,
            code_size: tables.offset("ConstMethod::_code_size")?,
            name_index: tables.offset("ConstMethod::_name_index")?,
            pool_header: tables.size("ConstantPool")?,
            pool_length: tables.offset("ConstantPool::_length")?,
            pool_class: tables.offset("ConstantPool::_pool_holder")?,
            source_index: tables.offset("ConstantPool::_source_file_name_index")?,
            class_name: tables.offset("Klass::_name")?,
            class_loader_data: tables.offset("Klass::_class_loader_data")?,
            loader: tables.offset("ClassLoaderData::_class_loader")?,
            is_for_hidden_class: tables.offset("ClassLoaderData::_has_class_mirror_holder")?,
            symbol_length: tables.offset("Symbol::_length")?,
            symbol_text: tables.offset("Symbol::_body")?,
        })
    }

    pub fn read(&self, memory: &Memory, method: u64) -> Option<Method> {
        // An unloaded class's memory is reused piece by piece, so each link to the name is a witness.
        let mut witnesses = Vec::new();
        let mut follow = |base: u64, offset| {
            let pointer = memory.u64(base, offset)?;
            witnesses.push(Witness { address: base + offset, value: pointer as u32 });
            Some(pointer)
        };
        let constant = follow(method, self.const_method)?;
        let pool = follow(constant, self.pool)?;
        let class = follow(pool, self.pool_class)?;
        let class_name = follow(class, self.class_name)?;
        // A symbol has a random number just before its length.
        witnesses.push(memory.witness(class_name, self.symbol_length.checked_sub(2)?)?);
        // The index of the method's name comes straight after the size.
        witnesses.push(memory.witness(constant, self.code_size)?);

        let pool_length = memory.u32(pool, self.pool_length)?;
        let pooled = |index: u16| {
            (1..pool_length).contains(&index.into()).then_some(())?;
            self.text(memory, memory.u64(pool, self.pool_header + 8 * u64::from(index))?)
        };
        let name = pooled(memory.u16(constant, self.name_index)?)?;
        let start = constant.checked_add(self.const_method_header)?;
        let bytecodes = start..start.checked_add(memory.u16(constant, self.code_size)?.into())?;
        let method = Method {
            name: format!("{}.{name}", class_as_written(&self.text(memory, class_name)?)).into(),
            file: pooled(memory.u16(pool, self.source_index)?).map(Name::from),
            lines: self.lines(memory, constant, bytecodes.end)?,
            bytecodes,
            witnesses: if self.is_permanent(memory, class)? { Vec::new() } else { witnesses },
        };
        memory.bears_out(&method.witnesses).then_some(method)
    }

    /// Whether the boot loader keeps the class.
    fn is_permanent(&self, memory: &Memory, class: u64) -> Option<bool> {
        let data = memory.u64(class, self.class_loader_data)?;
        Some(memory.u64(data, self.loader)? == 0 && memory.u8(data, self.is_for_hidden_class)? == 0)
    }

    fn text(&self, memory: &Memory, symbol: u64) -> Option<String> {
        let length = memory.u16(symbol, self.symbol_length).filter(|&length| length > 0)?;
        let text =
            memory.read(symbol.checked_add(self.symbol_text)?, length.min(MAX_NAME).into())?;
        Some(String::from_utf8_lossy(&text).into_owned())
    }

    fn lines(&self, memory: &Memory, constant: u64, table: u64) -> Option<Vec<(u32, u32)>> {
        if memory.u16(constant, self.flags)? & HAS_LINE_TABLE == 0 {
            return Some(Vec::new());
        }
        let size = 8 * u64::from(memory.u32(constant, self.const_method_words)?);
        let bytes = memory.read(table, size.checked_sub(table - constant)?.min(MAX_LINE_TABLE))?;
        let mut numbers = Numbers { bytes: &bytes, release: self.release };
        let (mut lines, mut index, mut line) = (Vec::new(), 0u32, 0u32);
        loop {
            let (to_index, to_line) = match numbers.byte()? {
                0 => return Some(lines),
                LONG_STEP => (numbers.signed()?, numbers.signed()?),
                both => (i32::from(both >> 3), i32::from(both & 7)),
            };
            (index, line) =
                (index.wrapping_add_signed(to_index), line.wrapping_add_signed(to_line));
            lines.push((index, line));
        }
    }
}

/// With dots, and without the address that makes a hidden class's name differ from run to run.
fn class_as_written(name: &str) -> String {
    name.rsplit_once("+0x").map_or(name, |(name, _)| name).replace('/', ".")
}

impl Method {
    /// The frame of this method at the bytecode with that index.
    pub fn symbol(&self, index: Option<u32>) -> Symbol {
        let line = index.and_then(|index| {
            let exact = self.lines.iter().find(|line| line.0 == index);
            exact.or_else(|| self.lines.iter().filter(|line| line.0 < index).max_by_key(|it| it.0))
        });
        let (function, file) = (self.name.clone(), self.file.clone());
        Symbol { function, offset: None, file, line: line.map(|line| line.1) }
    }

    /// About how many bytes it holds.
    pub(super) fn size(&self) -> usize {
        256 + self.name.as_str().len() + 8 * self.lines.len()
    }
}
