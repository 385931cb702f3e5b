//! The names of a binary's global variables, for the locks among them.

use holdup_model::Name;
use object::LittleEndian as Le;
use object::elf::{STT_OBJECT, Sym64};
use object::read::elf::Sym;

use crate::elf::Elf;
use crate::symtab::demangle;

/// The largest of glibc's locks. A variable that is no larger is named without an offset, since it
/// is likely to be the lock itself.
const LARGEST_LOCK: u64 = 56;

struct Variable {
    start: u64,
    size: u64,
    table: usize,
    name: usize,
}

#[derive(Default)]
pub(crate) struct Variables {
    /// By address.
    all: Vec<Variable>,
    strings: Vec<Vec<u8>>,
}

impl Variables {
    pub fn read<'a>(files: impl Iterator<Item = &'a Elf>) -> Self {
        let mut variables = Self::default();
        for elf in files.filter(|elf| elf.is_64()) {
            for (symbols, strings) in [(".symtab", ".strtab"), (".dynsym", ".dynstr")] {
                if let Some((symbols, strings)) = elf.section(symbols).zip(elf.section(strings)) {
                    variables.add(&symbols, strings);
                }
            }
        }
        variables.all.sort_by_key(|variable| variable.start);
        variables
    }

    fn add(&mut self, symbols: &[u8], strings: Vec<u8>) {
        let count = symbols.len() / size_of::<Sym64<Le>>();
        let symbols = object::pod::slice_from_bytes::<Sym64<Le>>(symbols, count)
            .map_or(&[][..], |found| found.0);
        let defined = symbols
            .iter()
            .filter(|s| s.st_type() == STT_OBJECT && s.st_size(Le) > 0 && !s.is_undefined(Le));
        self.all.extend(defined.map(|symbol| Variable {
            start: symbol.st_value(Le),
            size: symbol.st_size(Le),
            table: self.strings.len(),
            name: symbol.st_name(Le) as usize,
        }));
        self.strings.push(strings);
    }

    pub fn lookup(&self, address: u64) -> Option<Name> {
        let variable =
            self.all[..self.all.partition_point(|variable| variable.start <= address)].last()?;
        let into = Some(address - variable.start).filter(|&into| into < variable.size)?;
        let text = self.strings[variable.table].get(variable.name..)?;
        let name = demangle(
            text.split(|&byte| byte == 0 || byte == b'@').next().filter(|name| !name.is_empty())?,
        );
        Some(if into == 0 || variable.size <= LARGEST_LOCK {
            name
        } else {
            format!("{}+{into:#x}", name.as_str()).into()
        })
    }
}
