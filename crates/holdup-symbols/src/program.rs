//! What a program or library offers to probes: its functions, and what return probes would upset.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::path::Path;

use holdup_model::Name;

use crate::binary::Binary;
use crate::elf::Elf;
use crate::symtab::{SymbolTable, demangle};
use crate::{Entry, code, dwarf, inlined};

/// One name of a function. Aliases share an address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Function {
    /// As the linker spells it.
    pub symbol: Name,
    pub demangled: Name,
    pub address: u64,
    /// It only chooses, at load time, which other function does the work.
    pub is_ifunc: bool,
    /// The program starts here, so there is no return address.
    pub is_entry: bool,
}

pub struct Program {
    binary: Binary,
    symbols: SymbolTable,
}

impl Program {
    pub fn open(path: &Path) -> io::Result<Self> {
        let binary = Binary::open(path)?;
        Ok(Self { symbols: binary.symbols(), binary })
    }

    /// By address. Among aliases, the name that a program would call is last.
    pub fn functions(&self) -> Vec<Function> {
        let elf = &self.binary.elf;
        let function = |(address, name, is_ifunc)| {
            elf.offset_of(address).map(|_| Function {
                symbol: Name::from_bytes(name),
                demangled: demangle(name),
                address,
                is_ifunc,
                is_entry: address == elf.entry(),
            })
        };
        self.symbols.functions().filter_map(function).collect()
    }

    /// `None` if the function starts with instructions that the kernel cannot probe.
    pub fn entry(&self, function: u64) -> Option<Entry> {
        code::entry(self.elf(), function)
    }

    pub(crate) fn elf(&self) -> &Elf {
        &self.binary.elf
    }

    pub(crate) fn symbols(&self) -> &SymbolTable {
        &self.symbols
    }

    /// Whether only the functions that it exports have names.
    pub fn is_stripped(&self) -> bool {
        !self.binary.files().any(|file| file.section_addresses(".symtab").is_some())
    }

    pub fn is_go(&self) -> bool {
        let sections = [".go.buildinfo", ".note.go.buildid", ".gopclntab"];
        sections.iter().any(|name| self.binary.elf.section_addresses(name).is_some())
    }

    /// The addresses of what Go compiled, as far as they are told apart from C code.
    pub(crate) fn go_code(&self) -> Range<u64> {
        if !self.is_go() {
            return 0..0;
        }
        let marker = |name: &[u8]| self.symbols.functions().find(|f| f.1 == name).map(|f| f.0);
        marker(b"runtime.text").unwrap_or(0)..marker(b"runtime.etext").unwrap_or(u64::MAX)
    }

    pub fn uses_longjmp(&self) -> bool {
        self.imports(b"longjmp") || self.imports(b"longjmp_chk")
    }

    /// Whether it has a function whose name ends so.
    pub fn defines(&self, ending: &[u8]) -> bool {
        self.symbols.functions().any(|function| function.1.ends_with(ending))
    }

    /// Whether it takes such a function from a library.
    pub fn imports(&self, ending: &[u8]) -> bool {
        let names = self.binary.elf.section(".dynstr").unwrap_or_default();
        names.split(|&byte| byte == 0).any(|name| name.ends_with(ending)) && !self.defines(ending)
    }

    /// The wanted functions that were inlined somewhere, and into which functions. `None` if there
    /// is no debug information, or more than `limit` bytes of it.
    pub fn inlined(
        &self,
        limit: u64,
        wanted: &dyn Fn(&str) -> bool,
    ) -> Option<BTreeMap<Name, BTreeSet<Name>>> {
        let size = |file: &Elf| file.section_addresses(".debug_info").map(|at| at.end - at.start);
        let file = self
            .binary
            .files()
            .find(|file| size(file).is_some())
            .filter(|f| size(f) <= Some(limit))?;
        let dwarf = dwarf::load(file, self.binary.debug.supplement.as_ref())?;
        let mut hosts = BTreeMap::<_, BTreeSet<_>>::new();
        inlined::for_each(&dwarf, wanted, &mut |name, address| {
            if let Some((host, _)) = self.symbols.lookup(address) {
                hosts.entry(name.clone()).or_default().insert(host);
            }
        });
        Some(hosts)
    }
}
