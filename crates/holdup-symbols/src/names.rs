//! One binary's symbols and debug information, in memory and with no file open.

use std::io;
use std::path::Path;

use holdup_model::Symbol;

use crate::binary::Binary;
use crate::dwarf::Dwarf;
use crate::elf::Elf;
use crate::go::GoNames;
use crate::root::open_regular;
use crate::symtab::SymbolTable;

/// Everything that one binary says about its addresses.
pub struct Names {
    symbols: SymbolTable,
    dwarf: Option<Dwarf>,
    go: Option<GoNames>,
    build_id: Option<Box<[u8]>>,
}

impl Names {
    /// Reads a program, a library or a debug file.
    pub fn open(path: &Path) -> io::Result<Self> {
        Binary::open(path).map(|binary| Self::read(&binary))
    }

    pub(crate) fn read(binary: &Binary) -> Self {
        let supplement = binary.debug.supplement.as_ref();
        Self {
            symbols: binary.symbols(),
            dwarf: binary.files().find_map(|file| Dwarf::read(file, supplement)),
            go: GoNames::read(&binary.elf),
            build_id: binary.elf.build_id().map(Into::into),
        }
    }

    /// A file's build id, without reading its tables.
    pub fn build_id_of(path: &Path) -> Option<Box<[u8]>> {
        Some(Elf::open(open_regular(path).ok()?)?.build_id()?.into())
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        self.build_id.as_deref()
    }

    /// About how many bytes it holds.
    pub(crate) fn size(&self) -> usize {
        self.symbols.size()
            + self.dwarf.as_ref().map_or(0, Dwarf::size)
            + self.go.as_ref().map_or(0, GoNames::size)
    }

    /// For a `Location::offset`: the function, then what was inlined into it. Empty if unknown.
    pub fn lookup(&self, offset: u64) -> Vec<Symbol> {
        if let Some(symbols) = self.go.as_ref().and_then(|go| go.lookup(offset)) {
            return symbols;
        }
        let mut symbols = self.dwarf.as_ref().map(|dwarf| dwarf.lookup(offset)).unwrap_or_default();
        // The symbol table has the public name, and endings such as `.cold`.
        if let Some((function, into)) = self.symbols.lookup(offset) {
            // glibc's functions show as inlined into themselves, under the alias that it calls them by.
            if matches!(&symbols[..], [outer, inner, ..] if outer.function == inner.function && inner.function != function)
            {
                symbols.remove(0);
            }
            symbols.resize(symbols.len().max(1), Symbol::default());
            (symbols[0].function, symbols[0].offset) = (function, Some(into));
        }
        if symbols.first().is_some_and(|outermost| outermost.function.as_str().is_empty()) {
            symbols.clear();
        }
        symbols.retain(|symbol| !symbol.function.as_str().is_empty());
        symbols
    }
}
