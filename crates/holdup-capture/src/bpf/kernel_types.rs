//! The little that loading an object needs of the kernel's BTF.
//!
//! aya searches all of the kernel's types for each type that an object reads, and for each hook. With
//! over a hundred thousand of them, that would be most of holdup's start.

use std::error::Error;
use std::fs;

use aya::{Btf, Endianness};
use rustc_hash::{FxHashMap, FxHashSet};

use super::direct_loads::DirectLoads;
use super::raw_btf::{self, ARRAY, FUNCTION, Id, POINTER, RawBtf, STRUCT, TYPEDEF, UNION};

const PATH: &str = "/sys/kernel/btf/vmlinux";
const VOID_POINTER: [u32; 3] = [0, POINTER << 24, 0];

pub struct KernelTypes {
    /// The functions and the tracepoints. Every other type is blank, so that the ids stay the kernel's.
    pub hooks: Btf,
    /// The types that the object names, with what they contain, under new ids.
    pub types: Btf,
    pub direct_loads: Option<DirectLoads>,
}

impl KernelTypes {
    pub fn read(object: &[u8]) -> Result<Self, Box<dyn Error + Send + Sync>> {
        const UNKNOWN: &str = "it is in a form that this holdup does not know";
        let kernel = RawBtf::parse(&fs::read(PATH)?).ok_or(UNKNOWN)?;
        let own = aya_obj::Object::parse(object)?.btf.ok_or("the object has none")?.to_bytes();
        let own = RawBtf::parse(&own).ok_or(UNKNOWN)?;
        let parse = |words: Vec<u32>| Btf::parse(&kernel.with_types(&words), Endianness::default());
        Ok(Self {
            hooks: parse(hooks(&kernel))?,
            types: parse(named_in(&own, &kernel))?,
            direct_loads: DirectLoads::offered_by(&kernel),
        })
    }
}

/// For choices that come before an object is loaded.
pub struct Tracepoints(RawBtf);

impl Tracepoints {
    /// Where this fails, loading an object does too, and says why.
    pub fn read() -> Option<Self> {
        RawBtf::parse(&fs::read(PATH).ok()?).map(Self)
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.find(TYPEDEF, format!("btf_trace_{name}").as_bytes()).is_some()
    }
}

fn hooks(kernel: &RawBtf) -> Vec<u32> {
    let mut words = Vec::with_capacity(3 * kernel.ids().len());
    for ty in kernel.ids().map(|id| kernel.get(id)) {
        let is_hook = ty.kind() == FUNCTION
            || ty.kind() == TYPEDEF && kernel.string(ty.0[0]).starts_with(b"btf_trace_");
        words.extend_from_slice(if is_hook { ty.0 } else { &VOID_POINTER });
    }
    words
}

fn named_types(btf: &RawBtf) -> impl Iterator<Item = (Id, &[u8])> {
    let kinds = [STRUCT, UNION, TYPEDEF, raw_btf::ENUM, raw_btf::ENUM_64];
    let named =
        btf.ids().filter(move |&id| btf.get(id).0[0] != 0 && kinds.contains(&btf.get(id).kind()));
    named.map(|id| (id, btf.string(btf.get(id).0[0])))
}

/// An object may have several views of one type, each with its own ending after three underscores.
fn without_flavour(name: &[u8]) -> &[u8] {
    &name[..name.windows(3).position(|it| it == b"___").unwrap_or(name.len())]
}

fn named_in(object: &RawBtf, kernel: &RawBtf) -> Vec<u32> {
    let wanted: FxHashSet<_> = named_types(object).map(|(_, name)| without_flavour(name)).collect();
    let mut kept: Vec<_> =
        named_types(kernel).filter(|(_, name)| wanted.contains(name)).map(|it| it.0).collect();
    let mut new_ids: FxHashMap<Id, Id> = kept.iter().copied().zip(1..).chain([(0, 0)]).collect();
    let (mut words, mut done) = (Vec::new(), 0);
    while let Some(ty) = kept.get(done).map(|&id| kernel.get(id)) {
        // What a pointer points to has a relocation of its own.
        let (start, ty) =
            (words.len(), if ty.kind() == POINTER { raw_btf::Type(&VOID_POINTER) } else { ty });
        words.extend_from_slice(ty.0);
        let references = match ty.kind() {
            STRUCT | UNION => (4..3 + ty.rest().len()).step_by(3),
            ARRAY => (3..5).step_by(1),
            TYPEDEF..=raw_btf::RESTRICT | raw_btf::TYPE_TAG => (2..3).step_by(1),
            _ => (0..0).step_by(1),
        };
        for place in references.map(|place| start + place) {
            words[place] = *new_ids.entry(words[place]).or_insert_with_key(|&id| {
                kept.push(id);
                kept.len() as Id
            });
        }
        done += 1;
    }
    words
}

#[cfg(test)]
mod tests {
    use aya_obj::Object;

    use super::*;
    use crate::bpf::object_bytes;

    #[test]
    fn the_few_types_relocate_an_object_as_all_of_them_do() {
        let Ok(all) = Btf::from_sys_fs() else { return };
        for bytes in [object_bytes!("stream"), object_bytes!("funcs")] {
            let relocated = |types: &Btf| {
                let mut object = Object::parse(bytes).unwrap();
                object.relocate_btf(types).unwrap();
                let code =
                    object.functions.into_values().flat_map(|function| function.instructions);
                code.map(|it| (it.code, it.off, it.imm)).collect::<Vec<_>>()
            };
            assert!(relocated(&KernelTypes::read(bytes).unwrap().types) == relocated(&all));
        }
    }
}
