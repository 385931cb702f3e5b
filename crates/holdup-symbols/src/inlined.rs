//! Where the compiler put copies of a function, which a probe on the function itself does not see.

use gimli::{AttributeValue, Reader as _, UnitOffset, UnitRef};
use holdup_model::Name;
use rustc_hash::FxHashMap;

use crate::dwarf::Reader;
use crate::symtab::demangle;

/// An inlined copy points to the function, which may point to its declaration. Damage may make a loop.
const MAX_REFERENCES: usize = 4;

/// Gives the name and an address of each inlined copy. A damaged unit is read as far as it goes.
pub(crate) fn for_each(
    dwarf: &gimli::Dwarf<Reader>,
    wanted: &dyn Fn(&str) -> bool,
    each: &mut dyn FnMut(&Name, u64),
) {
    let mut headers = dwarf.units();
    while let Ok(Some(header)) = headers.next() {
        let Ok(unit) = dwarf.unit(header) else { continue };
        let unit = unit.unit_ref(dwarf);
        let mut names = FxHashMap::default();
        let mut entries = unit.entries();
        while let Ok(Some(entry)) = entries.next_dfs() {
            if entry.tag() == gimli::DW_TAG_inlined_subroutine
                && let Some(AttributeValue::UnitRef(origin)) =
                    entry.attr_value(gimli::DW_AT_abstract_origin)
                && let Some(name) = names
                    .entry(origin)
                    .or_insert_with(|| name(unit, origin).filter(|n| wanted(n.as_str())))
                && let Ok(Some(range)) = unit.die_ranges(entry).and_then(|mut ranges| ranges.next())
            {
                each(name, range.begin);
            }
        }
    }
}

fn name(unit: UnitRef<'_, Reader>, mut offset: UnitOffset) -> Option<Name> {
    for _ in 0..MAX_REFERENCES {
        let entry = unit.entry(offset).ok()?;
        let first = |names: [gimli::DwAt; 2]| names.into_iter().find_map(|at| entry.attr_value(at));
        if let Some(name) = first([gimli::DW_AT_linkage_name, gimli::DW_AT_name]) {
            return Some(demangle(&unit.attr_string(name).ok()?.to_slice().ok()?));
        }
        let AttributeValue::UnitRef(next) =
            first([gimli::DW_AT_specification, gimli::DW_AT_abstract_origin])?
        else {
            return None;
        };
        offset = next;
    }
    None
}
