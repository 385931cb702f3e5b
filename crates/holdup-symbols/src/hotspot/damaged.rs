//! A small JVM's memory and a stack in it, for tests and the fuzzer to damage.

use holdup_model::Stacks;

use super::tables::Tables;
use super::{Jvm, Memory, SharedJvm};
use crate::Register;
use crate::bytes::Bytes;
use crate::unwind::{self, AddressSpace, Code, Snapshot, UnwindOptions};

/// Each type's fields lie eight bytes apart, in this order.
const FIELDS: [&str; 17] = [
    "Method _constMethod",
    "ConstMethod _constants _constMethod_size _flags _code_size _name_index",
    "ConstantPool _length _pool_holder _source_file_name_index",
    "Klass _name _class_loader_data",
    "ClassLoaderData _class_loader _has_class_mirror_holder",
    "Symbol _hash _length _body",
    "GrowableArrayBase _len",
    "GrowableArray<int> _len _data",
    "VirtualSpace _low_boundary _high_boundary",
    "CodeHeap _memory _end _segmap _log2_segment_size",
    "HeapBlock::Header _used",
    "PcDesc _pc_offset _scope_decode_offset",
    "CodeBlob _name _size _frame_size _code_begin",
    "CompiledMethod _ _ _ _ _method _deopt_handler_begin _deopt_mh_handler_begin _scopes_data_begin",
    "nmethod _ _ _ _ _ _ _ _ _compile_id _verified_entry_point _orig_pc_offset _metadata_offset \
     _scopes_pcs_offset _dependencies_offset",
    "JavaThread _osthread _stack_base _stack_size _current_pending_monitor",
    "ThreadsList _length _threads",
];
const STACK: u64 = 0x600;
const SIZE: usize = 0x680;

fn tables() -> Tables {
    let mut tables = Tables::default();
    for line in FIELDS.into_iter().chain(["OSThread _thread_id", "ObjectMonitor _owner"]) {
        let (owner, fields) = line.split_once(' ').unwrap_or_default();
        let offsets = fields.split(' ').zip((0..).step_by(8));
        tables.offsets.extend(offsets.map(|(field, at)| (format!("{owner}::{field}"), at)));
    }
    let sizes = [("ConstMethod", 40), ("ConstantPool", 24), ("HeapBlock", 8), ("PcDesc", 16)];
    tables.sizes.extend(sizes.map(|(name, size)| (name.to_owned(), size)));
    let statics = [
        ("Abstract_VM_Version::_vm_major_version", 0x8),
        ("CodeCache::_heaps", 0x10),
        ("ThreadsSMRSupport::_java_thread_list", 0x18),
    ];
    tables.addresses.extend(statics.map(|(name, at)| (name.to_owned(), at)));
    tables
}

/// `A.run` is compiled with itself inlined, and was called by itself in the interpreter.
fn image() -> Vec<u8> {
    let text = |bytes: &[u8; 8]| u64::from_le_bytes(*bytes);
    let words: [(usize, &[u64]); 14] = [
        (0x8, &[17, 0x20, 0x20, 1, 0x30, 0x40]),
        (0x40, &[0x400, 0x600, 0x60, 8]),
        (0x70, &[text(b"nmethod\0"), text(b"Interpre"), text(b"ter\0\0\0\0\0")]),
        // The method, with eight bytecodes that are lines 3 and 5 by halves.
        (0x100, &[0x110, 0, 0x150, 7, 1, 8, 1, 0, 0x22_03]),
        (0x150, &[2, 0x180, 0, 0, 0x1c0]),
        (0x180, &[0x1a0, 0x190, 1, 0, 0, 1, text(b"A\0\0\0\0\0\0\0")]),
        (0x1c0, &[0, 3, text(b"run\0\0\0\0\0")]),
        (0x400, &[1, 0x70, 0xf0, 2, 0x4d0, 0x100, 0, 0, 0x4a0]),
        (0x448, &[7, 0x4d0, 0, 0x90, 0xa0, 0xb0]),
        (0x498, &[0x100, text(&[0, 0, 1, 1, 1, 1, 6, 0]), 0x10, 4]),
        (0x500, &[1, 0x78, 0xf0]),
        (0x600, &[0x650, 0x580]),
        (0x610, &[0x13c, 0, 0, 0, 0, 0x100, 0, 0x660]),
        (0x650, &[0, 0x8]),
    ];
    let mut image = vec![0; SIZE];
    for (at, words) in words {
        let bytes: Vec<_> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        image[at..][..bytes.len()].copy_from_slice(&bytes);
    }
    image
}

impl AddressSpace for SharedJvm {
    fn code(&mut self, address: u64) -> Option<Code<'_>> {
        Some(Code { address, elf: None, table: None, unreadable: true })
    }

    fn jvm(&mut self, address: u64) -> Option<SharedJvm> {
        self.lock().has_code_at(address).then(|| self.clone())
    }
}

/// Unwinds the stack after damage, and gives its methods and lines, outermost first. Each three
/// bytes of `damage` are a place and what to write there.
pub fn unwind_damaged_jvm(damage: &[u8]) -> Vec<String> {
    let mut image = image();
    for &[low, high, byte] in damage.as_chunks().0 {
        image[usize::from(u16::from_le_bytes([low, high])) % SIZE] = byte;
    }
    let memory = || Memory::new(Bytes::Memory(image.clone()));
    Tables::read(&memory(), |name| Some(8 * name.len() as u64));
    let Ok(jvm) = Jvm::with_tables(memory(), 0, &tables()) else { return Vec::new() };
    jvm.contended_monitors();
    let mut snapshot = Snapshot::default();
    snapshot.memory.pieces.push((0, &image));
    snapshot.registers = [Some(0); Register::COUNT];
    snapshot.registers[usize::from(Register::IP.0)] = Some(0x4d8);
    snapshot.registers[usize::from(Register::SP.0)] = Some(STACK);
    let mut walk = unwind::walk(&mut SharedJvm::new(jvm), &snapshot, UnwindOptions::default());
    let named = (0..walk.frames.len()).rev().filter_map(|place| walk.java.take(place));
    let locations = named.flat_map(|named| named.locations(&mut Stacks::default()));
    let symbols = locations.flat_map(|location| location.symbols);
    symbols.map(|it| format!("{}:{}", it.function, it.line.unwrap_or(0))).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::unwind_damaged_jvm;

    #[test]
    fn the_sound_image_has_its_three_frames() {
        assert_eq!(unwind_damaged_jvm(&[]), ["A.run:5", "A.run:3", "A.run:5"]);
    }

    #[test]
    fn freed_code_and_a_scope_inlined_into_itself_have_no_names() {
        assert!(unwind_damaged_jvm(&[0x00, 0x04, 0]).is_empty());
        assert!(unwind_damaged_jvm(&[0xa4, 0x04, 4]).is_empty());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 3000, ..ProptestConfig::default() })]

        #[test]
        fn damage_never_panics_or_hangs(damage in prop::collection::vec(any::<u8>(), 0..120)) {
            prop_assert!(unwind_damaged_jvm(&damage).len() <= 512 * 256);
        }
    }
}
