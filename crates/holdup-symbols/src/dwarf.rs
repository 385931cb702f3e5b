//! Files, lines and inlined functions, from DWARF.

use std::sync::Arc;

use gimli::{EndianReader, LittleEndian, Reader as _, SectionId};
use holdup_model::{Name, Symbol};

use crate::elf::Elf;
use crate::symtab::demangle;

const MAX_INLINED: usize = 64;

/// Shares a section without copying it.
#[derive(Clone, Debug)]
pub(crate) struct Shared(Arc<Vec<u8>>);

impl std::ops::Deref for Shared {
    type Target = [u8];
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

// SAFETY: the vector is never changed, so its bytes stay where they are when the handle moves.
unsafe impl gimli::StableDeref for Shared {}
// SAFETY: a clone points to the same vector.
unsafe impl gimli::CloneStableDeref for Shared {}

pub(crate) type Reader = EndianReader<LittleEndian, Shared>;

pub(crate) struct Dwarf {
    context: addr2line::Context<Reader>,
    size: usize,
}

impl Dwarf {
    pub fn read(elf: &Elf, supplement: Option<&Elf>) -> Option<Self> {
        let dwarf = load(elf, supplement)?;
        // The entries are about half of what is loaded, and what is parsed from them adds as much.
        let size = 3 * gimli::Section::reader(&dwarf.debug_info).len();
        Some(Self { context: addr2line::Context::from_dwarf(dwarf).ok()?, size })
    }

    /// A rough guess at how many bytes it holds.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Outermost first. A function that has no name here gets an empty one.
    pub fn lookup(&self, address: u64) -> Vec<Symbol> {
        let Ok(mut frames) = self.context.find_frames(address).skip_all_loads() else {
            return Vec::new();
        };
        let mut symbols: Vec<_> =
            std::iter::from_fn(|| frames.next().ok()?).take(MAX_INLINED).map(symbol).collect();
        symbols.reverse();
        symbols
    }
}

pub(crate) fn load(elf: &Elf, supplement: Option<&Elf>) -> Option<gimli::Dwarf<Reader>> {
    elf.section_addresses(".debug_info")?;
    let mut dwarf = gimli::Dwarf::load(|id| section(elf, id)).ok()?;
    if let Some(supplement) = supplement {
        dwarf.load_sup(|id| section(supplement, id)).ok()?;
    }
    Some(dwarf)
}

fn symbol(frame: addr2line::Frame<'_, Reader>) -> Symbol {
    let function =
        frame.function.and_then(|function| Some(demangle(&function.name.to_slice().ok()?)));
    Symbol {
        function: function.unwrap_or_default(),
        offset: None,
        file: frame.location.as_ref().and_then(|at| at.file).map(Name::from),
        line: frame.location.and_then(|at| at.line),
    }
}

fn section(elf: &Elf, id: SectionId) -> Result<Reader, ()> {
    // These describe variables and macros. They are large, and say nothing about frames.
    let unused = [
        SectionId::DebugLoc,
        SectionId::DebugLocLists,
        SectionId::DebugMacro,
        SectionId::DebugMacinfo,
    ];
    let bytes = if unused.contains(&id) { None } else { elf.section(id.name()) };
    Ok(Reader::new(Shared(Arc::new(bytes.unwrap_or_default())), LittleEndian))
}
