//! Function symbols, from any number of symbol tables of one binary.

use std::fmt;
use std::ops::Range;

use holdup_model::Name;
use object::LittleEndian as Le;
use object::elf::{STB_GLOBAL, STB_WEAK, STT_FUNC, STT_GNU_IFUNC, STT_NOTYPE, Sym32, Sym64};
use object::read::elf::Sym;

use crate::elf::Elf;
use crate::go;

/// Longer names are cut, and so not demangled: a hostile one could take very long.
const MAX_NAME: usize = 4096;
/// A short C++ name can refer back to itself until it fills all memory.
const MAX_DEMANGLED: usize = 16 * MAX_NAME;
/// How far a symbol that states no size may reach. Such symbols are short pieces of assembly.
const MAX_UNSIZED: u64 = 256;
/// Aliases in C libraries that are shorter than the name which programs call.
const UNUSUAL_ALIASES: [&str; 7] =
    ["bcmp", "index", "rindex", "thrd_current", "thrd_detach", "thrd_equal", "tss_get"];

struct Entry {
    start: u64,
    size: u64,
    table: u8,
    name: u32,
    binding: u8,
    kind: u8,
}

#[derive(Default)]
pub(crate) struct SymbolTable {
    /// By address; among aliases, the best name is last.
    entries: Vec<Entry>,
    strings: Vec<Vec<u8>>,
    /// A symbol without a size stops at these: `_init` is just before the PLT.
    section_ends: Vec<u64>,
}

impl SymbolTable {
    pub fn read<'a>(files: impl IntoIterator<Item = &'a Elf>) -> Self {
        let mut table = Self::default();
        for elf in files {
            table.section_ends.extend(elf.section_ends());
            for (symbols, strings) in [(".symtab", ".strtab"), (".dynsym", ".dynstr")] {
                match (elf.section(symbols), elf.section(strings)) {
                    (Some(symbols), Some(strings)) if elf.is_64() => {
                        table.add::<Sym64<Le>>(&symbols, strings)
                    }
                    (Some(symbols), Some(strings)) => table.add::<Sym32<Le>>(&symbols, strings),
                    _ => {}
                }
            }
            if elf.section_addresses(".symtab").is_none() {
                table.add_go(elf);
            }
        }
        let mut entries = std::mem::take(&mut table.entries);
        entries.sort_unstable_by_key(|entry| entry.start);
        for aliases in entries.chunk_by_mut(|a, b| a.start == b.start) {
            aliases.sort_by_key(|entry| table.merit(entry));
        }
        Self { entries, ..table }
    }

    fn add<S: Sym<Endian = Le>>(&mut self, symbols: &[u8], strings: Vec<u8>) {
        let Ok((symbols, _)) =
            object::pod::slice_from_bytes::<S>(symbols, symbols.len() / size_of::<S>())
        else {
            return;
        };
        let is_code =
            |symbol: &&S| matches!(symbol.st_type(), STT_FUNC | STT_GNU_IFUNC | STT_NOTYPE);
        let defined =
            symbols.iter().filter(is_code).filter(|s| !s.is_undefined(Le) && !s.is_absolute(Le));
        // Arm's assemblers mark code with `$x` and data with `$d`.
        let is_marker = |symbol: &S| {
            symbol.st_type() == STT_NOTYPE
                && strings.get(symbol.st_name(Le) as usize) == Some(&b'$')
        };
        let named = defined.filter(|symbol| symbol.st_name(Le) != 0 && !is_marker(symbol));
        self.entries.extend(named.map(|symbol| Entry {
            start: symbol.st_value(Le).into(),
            size: symbol.st_size(Le).into(),
            table: self.strings.len() as u8,
            name: symbol.st_name(Le),
            binding: symbol.st_bind(),
            kind: symbol.st_type(),
        }));
        self.strings.push(strings);
    }

    fn add_go(&mut self, elf: &Elf) {
        let Some((functions, strings)) = go::functions(elf) else { return };
        self.entries.extend(functions.into_iter().map(|go::GoFunction { start, size, name }| {
            let table = self.strings.len() as u8;
            Entry { start, size, table, name, binding: STB_GLOBAL, kind: STT_FUNC }
        }));
        self.strings.push(strings);
    }

    /// How many bytes it holds.
    pub fn size(&self) -> usize {
        size_of_val(&self.entries[..]) + self.strings.iter().map(Vec::len).sum::<usize>()
    }

    /// Without the symbol's version.
    fn name(&self, entry: &Entry) -> &[u8] {
        let text =
            self.strings[usize::from(entry.table)].get(entry.name as usize..).unwrap_or_default();
        text[..text.len().min(MAX_NAME)]
            .split(|&byte| byte == 0 || byte == b'@')
            .next()
            .unwrap_or_default()
    }

    /// Prefers the name that a program would call: `read` to `__read` and `__GI___libc_read`,
    /// and `strtol` to `strtoll` and `strtoq`.
    fn merit(&self, entry: &Entry) -> impl Ord + use<> {
        let name = self.name(entry);
        let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
        let exported = matches!(entry.binding, STB_GLOBAL | STB_WEAK);
        let is_unusual = UNUSUAL_ALIASES.iter().any(|alias| alias.as_bytes() == name);
        let oddness = (underscores, is_unusual, name.len(), name.to_vec());
        (entry.size > 0, exported, std::cmp::Reverse(oddness))
    }

    /// Each function's address, name and whether it is an ifunc. Among aliases, the best is last.
    pub fn functions(&self) -> impl Iterator<Item = (u64, &[u8], bool)> {
        let functions = self.entries.iter().filter(|entry| entry.kind != STT_NOTYPE);
        functions.map(|entry| (entry.start, self.name(entry), entry.kind == STT_GNU_IFUNC))
    }

    /// The addresses of the function that contains this one, if its symbol states a size.
    pub fn extent(&self, address: u64) -> Option<Range<u64>> {
        let before = &self.entries[..self.entries.partition_point(|entry| entry.start <= address)];
        let sized = before.iter().rev().take(64).find(|entry| entry.size > 0)?;
        Some(sized.start..sized.start.checked_add(sized.size)?).filter(|all| all.contains(&address))
    }

    /// The function that contains the address, and how far into it that is.
    pub fn lookup(&self, address: u64) -> Option<(Name, u64)> {
        let before = &self.entries[..self.entries.partition_point(|entry| entry.start <= address)];
        // A label inside a function has no size, and must not hide the function.
        let sized = before.iter().rev().take(64).find(|entry| entry.size > 0);
        let reaches = |start: u64| {
            address - start < MAX_UNSIZED
                && !self.section_ends.iter().any(|&end| start < end && end <= address)
        };
        let label = before.last().filter(|entry| entry.size == 0 && reaches(entry.start));
        let entry = sized.filter(|entry| address - entry.start < entry.size).or(label)?;
        Some((demangle(self.name(entry)), address - entry.start))
    }
}

pub(crate) fn demangle(name: &[u8]) -> Name {
    let name = Name::from_bytes(&name[..name.len().min(MAX_NAME)]);
    // Without its prefix, a short C name such as `f` would be read as a C++ type.
    if !(name.as_str().starts_with("_Z") || name.as_str().starts_with("_R")) {
        return name;
    }
    let cpp = || {
        let (symbol, mut out) = (cpp_demangle::Symbol::new(name.as_str()).ok()?, Capped::default());
        symbol.structured_demangle(&mut out, &Default::default()).ok().map(|()| out.0)
    };
    addr2line::demangle(name.as_str(), gimli::DW_LANG_Rust).or_else(cpp).map_or(name, Name::from)
}

#[derive(Default)]
struct Capped(String);

impl fmt::Write for Capped {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_DEMANGLED { Err(fmt::Error) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_alias_wins_and_a_label_ends_with_its_section() {
        let entry = |start, size, name| Entry {
            start,
            size,
            table: 0,
            name,
            binding: STB_WEAK,
            kind: STT_FUNC,
        };
        let table = SymbolTable {
            entries: vec![entry(0x10, 0, 0)],
            strings: vec![b"_init\0strtol\0strtoq\0strtoll\0".into()],
            section_ends: vec![0x27],
        };
        assert_eq!((table.lookup(0x26), table.lookup(0x30)), (Some(("_init".into(), 0x16)), None));
        let best = [6, 13, 20].into_iter().max_by_key(|&name| table.merit(&entry(0, 1, name)));
        assert_eq!(best, Some(6));
    }

    #[test]
    fn a_name_that_would_expand_without_end_stays_as_it_is() {
        // Each parameter is a template of ten copies of the one before.
        let nested = |levels: usize| {
            let level = |digit| format!("S_I{}E", format!("S{digit}_").repeat(10));
            format!(
                "_Z1f1aIiE{}",
                "0123456789ABC".chars().take(levels).map(level).collect::<String>()
            )
        };
        assert_eq!(demangle(nested(2).as_bytes()).as_str().matches("a<int>").count(), 111);
        assert_eq!(demangle(nested(13).as_bytes()).as_str(), nested(13));
    }

    #[test]
    fn cpp_and_rust_are_demangled_and_c_is_left_alone() {
        assert_eq!(demangle(b"_ZN4shop4Cart3addEi").as_str(), "shop::Cart::add(int)");
        assert_eq!(demangle(b"_ZN4core3ptr4drop17h0123456789abcdefE").as_str(), "core::ptr::drop");
        assert_eq!(demangle(b"_RNvCs15kBYyAo9fc_7mycrate7example").as_str(), "mycrate::example");
        assert_eq!(demangle(b"f").as_str(), "f");
    }
}
