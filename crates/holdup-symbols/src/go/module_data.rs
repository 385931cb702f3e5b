//! The runtime's description of its own module, which has the addresses that `.gopclntab` counts from.

use object::LittleEndian as Le;
use object::elf::{R_AARCH64_RELATIVE, R_X86_64_RELATIVE, Rela64};

use crate::elf::Elf;

// Its words. Go 1.20 added two for coverage counters.
const TEXT: usize = 22;
const FUNCTION_DATA_1_18: usize = 38;
const FUNCTION_DATA: usize = 40;

/// The addresses of the code and of the functions' data. The description has no symbol in a stripped
/// file, but it `starts` with the addresses of the table and of the table's names.
pub(super) fn bases(elf: &Elf, starts: [u64; 2], is_1_18: bool) -> Option<(u64, u64)> {
    [".go.module", ".noptrdata", ".data"].iter().find_map(|section| {
        let words = relocated_words(elf, section)?;
        let module = &words[words.windows(2).position(|pair| pair == starts)?..];
        let function_data = if is_1_18 { FUNCTION_DATA_1_18 } else { FUNCTION_DATA };
        Some((*module.get(TEXT)?, *module.get(function_data)?))
    })
}

/// Some linkers leave a position-independent program's pointers as zeros, for the loader to fill in.
fn relocated_words(elf: &Elf, section: &str) -> Option<Vec<u64>> {
    let (start, bytes) = (elf.section_addresses(section)?.start, elf.section(section)?);
    let mut words: Vec<_> = bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
    let relative = if elf.is_arm64() { R_AARCH64_RELATIVE } else { R_X86_64_RELATIVE };
    for table in [".rela.dyn", ".rela"].iter().filter_map(|name| elf.section(name)) {
        let relocations = object::pod::slice_from_all_bytes::<Rela64<Le>>(&table).ok()?;
        for relocation in relocations.iter().filter(|it| it.r_type(Le, false) == relative) {
            let index = relocation.r_offset.get(Le).wrapping_sub(start) / 8;
            if let Some(word) = words.get_mut(index as usize) {
                *word = relocation.r_addend.get(Le) as u64;
            }
        }
    }
    Some(words)
}
