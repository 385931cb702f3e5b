//! The tables in which HotSpot describes its own structures to debuggers.

use rustc_hash::FxHashMap;

use super::memory::Memory;

/// HotSpot has about 800 fields and 350 types.
const MAX_ENTRIES: u64 = 4096;
/// No structure that is read here is larger.
const MAX_OFFSET: u64 = 1 << 16;

#[derive(Default)]
pub(super) struct Tables {
    /// By `Type::field`.
    pub offsets: FxHashMap<String, u64>,
    pub addresses: FxHashMap<String, u64>,
    pub sizes: FxHashMap<String, u64>,
}

impl Tables {
    /// `export` gives the address of a variable that the library exports.
    pub fn read(memory: &Memory, export: impl Fn(&str) -> Option<u64>) -> Option<Self> {
        let variable = |name: &str| memory.u64(export(&format!("gHotSpotVM{name}"))?, 0);
        let text = |entry, offset| memory.c_string(memory.u64(entry, offset)?);
        // An entry without a type's name ends a table.
        let entries = |first: u64, stride: u64, type_name: u64| {
            (0..MAX_ENTRIES).map_while(move |index| {
                let entry = first.checked_add(index.checked_mul(stride)?)?;
                memory.u64(entry, type_name).filter(|&name| name != 0)?;
                Some((entry, text(entry, type_name)?))
            })
        };
        let mut tables = Self::default();

        let column = |name| variable(&format!("StructEntry{name}Offset"));
        let (name, is_static) = (column("FieldName")?, column("IsStatic")?);
        let (offset, address) = (column("Offset")?, column("Address")?);
        let (first, stride) = (variable("Structs")?, variable("StructEntryArrayStride")?);
        for (entry, owner) in entries(first, stride, column("TypeName")?) {
            let key = format!("{owner}::{}", text(entry, name)?);
            match memory.u32(entry, is_static)? {
                0 => tables.offsets.insert(key, memory.u64(entry, offset)?),
                _ => tables.addresses.insert(key, memory.u64(entry, address)?),
            };
        }

        let size = variable("TypeEntrySizeOffset")?;
        let (first, stride) = (variable("Types")?, variable("TypeEntryArrayStride")?);
        for (entry, name) in entries(first, stride, variable("TypeEntryTypeNameOffset")?) {
            tables.sizes.insert(name, memory.u64(entry, size)?);
        }
        Some(tables)
    }

    pub fn offset(&self, field: &str) -> Option<u64> {
        self.offsets.get(field).copied().filter(|&offset| offset < MAX_OFFSET)
    }

    pub fn address(&self, static_field: &str) -> Option<u64> {
        self.addresses.get(static_field).copied()
    }

    pub fn size(&self, type_name: &str) -> Option<u64> {
        self.sizes.get(type_name).copied().filter(|size| (1..MAX_OFFSET).contains(size))
    }
}
