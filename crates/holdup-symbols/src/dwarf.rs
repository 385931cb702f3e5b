//! Files, lines and inlined functions, from DWARF.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::sync::Arc;

use gimli::{DebugInfoOffset, DwForm, EndianReader, LittleEndian, Reader as _, SectionId};
use holdup_model::{Name, Symbol};
use rustc_hash::FxHashMap;

use crate::elf::Elf;
use crate::symtab::demangle;

const MAX_INLINED: usize = 64;
/// The forms by which an entry can refer to another unit.
const OUTWARD: [DwForm; 2] = [gimli::DW_FORM_ref_addr, gimli::DW_FORM_indirect];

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

type Context = addr2line::Context<Reader>;

/// Indexing every unit takes far longer than naming a few frames. So a unit that is listed by its
/// addresses, and refers to no other, is read by itself.
pub(crate) struct Dwarf {
    sections: Arc<gimli::Dwarf<Reader>>,
    /// By address, each with its unit.
    listed: Vec<(Range<u64>, DebugInfoOffset)>,
    units: RefCell<FxHashMap<DebugInfoOffset, Option<Context>>>,
    whole: OnceCell<Option<Context>>,
    size: usize,
}

impl Dwarf {
    pub fn read(elf: &Elf, supplement: Option<&Elf>) -> Option<Self> {
        let sections = load(elf, supplement)?;
        // The entries are about half of what is loaded, and what is parsed from them adds as much.
        let size = 3 * gimli::Section::reader(&sections.debug_info).len();
        let mut listed = if supplement.is_none() { listed_units(&sections) } else { Vec::new() };
        listed.sort_by_key(|(addresses, _)| addresses.start);
        Some(Self {
            sections: Arc::new(sections),
            listed,
            units: RefCell::default(),
            whole: OnceCell::new(),
            size,
        })
    }

    /// A rough guess at how many bytes it holds.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Outermost first. A function that has no name here gets an empty one.
    pub fn lookup(&self, address: u64) -> Vec<Symbol> {
        let before = &self.listed[..self.listed.partition_point(|it| it.0.start <= address)];
        if let Some(&(_, unit)) = before.last().filter(|it| it.0.contains(&address))
            && let Some(context) =
                self.units.borrow_mut().entry(unit).or_insert_with(|| self.alone(unit))
        {
            return frames(context, address);
        }
        let whole =
            self.whole.get_or_init(|| Context::from_arc_dwarf(Arc::clone(&self.sections)).ok());
        whole.as_ref().map(|context| frames(context, address)).unwrap_or_default()
    }

    fn alone(&self, offset: DebugInfoOffset) -> Option<Context> {
        let all = &self.sections;
        let header = all.debug_info.header_from_offset(offset).ok()?;
        let abbreviations = all.abbreviations(&header).ok()?;
        let (mut entries, mut refers_out) = (header.entries_raw(&abbreviations, None).ok()?, false);
        while !entries.is_empty() && !refers_out {
            let attributes =
                entries.read_abbreviation().ok()?.map_or(&[][..], |it| it.attributes());
            refers_out = attributes.iter().any(|it| OUTWARD.contains(&it.form()));
            entries.skip_attributes(attributes).ok()?;
        }
        let mut unit = gimli::Section::reader(&all.debug_info).clone();
        unit.skip(offset.0).and_then(|()| unit.truncate(header.length_including_self())).ok()?;
        let alone = gimli::Dwarf {
            debug_info: unit.into(),
            debug_abbrev: all.debug_abbrev.clone(),
            debug_addr: all.debug_addr.clone(),
            debug_line: all.debug_line.clone(),
            debug_line_str: all.debug_line_str.clone(),
            debug_str: all.debug_str.clone(),
            debug_str_offsets: all.debug_str_offsets.clone(),
            ranges: all.ranges.clone(),
            ..gimli::Dwarf::load(|_| Ok::<_, ()>(reader(Vec::new()))).ok()?
        };
        Context::from_dwarf(alone).ok().filter(|_| !refers_out)
    }
}

fn frames(context: &Context, address: u64) -> Vec<Symbol> {
    let Ok(mut frames) = context.find_frames(address).skip_all_loads() else { return Vec::new() };
    let mut symbols: Vec<_> =
        std::iter::from_fn(|| frames.next().ok()?).take(MAX_INLINED).map(symbol).collect();
    symbols.reverse();
    symbols
}

/// Some compilers list none.
fn listed_units(dwarf: &gimli::Dwarf<Reader>) -> Vec<(Range<u64>, DebugInfoOffset)> {
    let (mut headers, mut listed) = (dwarf.debug_aranges.headers(), Vec::new());
    while let Ok(Some(header)) = headers.next() {
        let mut entries = header.entries();
        // The linker leaves code that it has dropped at address 0.
        let ranges = std::iter::from_fn(|| entries.next().ok()?)
            .map(|it| it.range())
            .filter(|it| it.begin != 0);
        listed.extend(ranges.map(|it| (it.begin..it.end, header.debug_info_offset())));
    }
    listed
}

fn reader(bytes: Vec<u8>) -> Reader {
    Reader::new(Shared(Arc::new(bytes)), LittleEndian)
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
    Ok(reader(bytes.unwrap_or_default()))
}
