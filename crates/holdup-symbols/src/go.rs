//! The functions of a stripped Go program, from the table that its runtime keeps for tracebacks.

use crate::elf::Elf;

/// The table's first word in Go 1.18 and 1.19, and since 1.20.
const VERSIONS: [u32; 2] = [0xffff_fff0, 0xffff_fff1];

pub(crate) struct GoFunction {
    pub start: u64,
    pub size: u64,
    /// Where its name starts in the table.
    pub name: u32,
}

/// Gives the table too, as it holds the names.
pub(crate) fn functions(elf: &Elf) -> Option<(Vec<GoFunction>, Vec<u8>)> {
    let table = elf.section(".gopclntab").or_else(|| elf.section(".data.rel.ro.gopclntab"))?;
    let half = |at: u64| Some(u32::from_le_bytes(*table.get(at as usize..)?.first_chunk()?));
    let word = |index: usize| Some(u64::from_le_bytes(*table.get(8 * index..)?.first_chunk()?));
    if !elf.is_64() || !VERSIONS.contains(&half(0)?) {
        return None;
    }
    let (count, names, list) = (word(1)?, word(4)?, word(8)?.min(table.len() as u64));
    // Where the loader fills the code's address in, that is the section's only without C code.
    let text = elf.section_addresses(".text")?;
    let has_only_go = elf.section_addresses(".eh_frame").is_none();
    let base = word(3).filter(|base| text.contains(base)).or(has_only_go.then_some(text.start))?;
    let function = |index: u64| {
        let at = list + 8 * index;
        let (start, details, end) = (half(at)?, half(at + 4)?, half(at + 8)?);
        let name = names.checked_add(half(list + u64::from(details) + 4)?.into())?;
        Some(GoFunction {
            start: base.checked_add(start.into())?,
            size: end.checked_sub(start)?.into(),
            name: name.try_into().ok()?,
        })
    };
    Some(((0..count).map(function).collect::<Option<_>>()?, table))
}
