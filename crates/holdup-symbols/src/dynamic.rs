//! What the dynamic linker reads: a 64-bit file's libraries, exports and global offset table.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use object::LittleEndian as Le;
use object::elf::{
    DT_NEEDED, DT_RPATH, DT_RUNPATH, Dyn64, R_AARCH64_IRELATIVE, R_AARCH64_RELATIVE,
    R_X86_64_IRELATIVE, R_X86_64_RELATIVE, Rela64, STT_GNU_IFUNC, Sym64,
};
use object::pod::{Pod, slice_from_bytes};
use object::read::elf::{Dyn, Sym};
use rustc_hash::FxHashMap;

use crate::elf::Elf;
use crate::root::open_regular;

#[derive(Default)]
pub struct Dynamic {
    entries: Vec<Dyn64<Le>>,
    symbols: Vec<Sym64<Le>>,
    strings: Vec<u8>,
    /// Those of the global offset table, by their slots.
    relocations: FxHashMap<u64, Rela64<Le>>,
}

pub struct Export {
    pub address: u64,
    pub is_ifunc: bool,
}

/// What a slot of the global offset table is filled with.
pub(crate) enum Slot<'a> {
    Symbol(&'a [u8]),
    Address(u64),
    Resolver(u64),
}

fn table<T: Pod>(elf: &Elf, name: &str) -> Vec<T> {
    let bytes = elf.section(name).filter(|_| elf.is_64()).unwrap_or_default();
    slice_from_bytes(&bytes, bytes.len() / size_of::<T>()).map_or(Vec::new(), |all| all.0.to_vec())
}

fn is_slot(elf: &Elf, address: u64) -> bool {
    let holds = |name| elf.section_addresses(name).is_some_and(|slots| slots.contains(&address));
    elf.is_64() && [".got", ".got.plt"].into_iter().any(holds)
}

impl Dynamic {
    /// Reads no relocations and no debug files, since most libraries are only asked for a name.
    pub fn open(path: &Path) -> Option<Self> {
        Elf::open(open_regular(path).ok()?).filter(Elf::is_64).map(|elf| Self::without_slots(&elf))
    }

    fn without_slots(elf: &Elf) -> Self {
        Self {
            entries: table(elf, ".dynamic"),
            symbols: table(elf, ".dynsym"),
            strings: elf.section(".dynstr").unwrap_or_default(),
            relocations: FxHashMap::default(),
        }
    }

    pub(crate) fn read(elf: &Elf) -> Self {
        let sections = [".rela.dyn", ".rela.plt", ".rela.iplt"].into_iter();
        let all = sections.flat_map(|name| table::<Rela64<Le>>(elf, name));
        let by_slot = all.map(|relocation| (relocation.r_offset.get(Le), relocation));
        let relocations = by_slot.filter(|&(slot, _)| is_slot(elf, slot)).collect();
        Self { relocations, ..Self::without_slots(elf) }
    }

    fn string(&self, at: u64) -> &[u8] {
        let rest = self.strings.get(at as usize..).unwrap_or_default();
        rest.split(|&byte| byte == 0).next().unwrap_or_default()
    }

    fn strings_of(&self, tag: i64) -> impl Iterator<Item = &OsStr> {
        let entries = self.entries.iter().filter(move |entry| entry.d_tag(Le) == tag);
        entries.map(|entry| OsStr::from_bytes(self.string(entry.d_val(Le))))
    }

    /// The names of the libraries that it is linked with.
    pub fn needed(&self) -> impl Iterator<Item = &OsStr> {
        self.strings_of(DT_NEEDED)
    }

    /// Lists of folders in which they are looked for.
    pub fn search_paths(&self) -> impl Iterator<Item = &OsStr> {
        self.strings_of(DT_RPATH).chain(self.strings_of(DT_RUNPATH))
    }

    /// Every version of a symbol that the file defines.
    pub fn exports(&self, name: &[u8]) -> impl Iterator<Item = Export> {
        let defined = self.symbols.iter().filter(|symbol| !symbol.is_undefined(Le));
        defined.filter(move |symbol| self.string(symbol.st_name(Le).into()) == name).map(|symbol| {
            Export { address: symbol.st_value(Le), is_ifunc: symbol.st_type() == STT_GNU_IFUNC }
        })
    }

    /// `None` for any other address, as the program may change what is there.
    pub(crate) fn slot(&self, elf: &Elf, address: u64) -> Option<Slot<'_>> {
        let Some(relocation) = self.relocations.get(&address) else {
            let word = is_slot(elf, address).then(|| elf.code(address)).flatten()?;
            return Some(Slot::Address(u64::from_le_bytes(word)));
        };
        let addend = relocation.r_addend.get(Le) as u64;
        Some(match relocation.r_type(Le, false) {
            R_X86_64_RELATIVE | R_AARCH64_RELATIVE => Slot::Address(addend),
            R_X86_64_IRELATIVE | R_AARCH64_IRELATIVE => Slot::Resolver(addend),
            _ => {
                let symbol = self.symbols.get(relocation.r_sym(Le, false) as usize)?;
                Slot::Symbol(self.string(symbol.st_name(Le).into()))
            }
        })
    }
}
