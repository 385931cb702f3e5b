//! Lets the hooks load from the kernel's memory without a helper call. `bpf/peek.h` is the other half.

use std::fs;

use aya_obj::generated::{BPF_CALL, BPF_JMP, BPF_PSEUDO_KFUNC_CALL};

use super::raw_btf::{FUNCTION, Id, RawBtf, STRUCT};

/// The number of the helper that `bpf/peek.h` calls.
const PLACEHOLDER: u32 = 0x7065_656b;

#[derive(Clone, Copy)]
pub struct DirectLoads {
    cast: Id,
    /// One of the kernel's structs that starts with a word.
    pub word_type: Id,
}

impl DirectLoads {
    /// The kernel's interpreter cannot call its functions. Only the first network namespace has the switch.
    pub fn offered_by(kernel: &RawBtf) -> Option<Self> {
        let switch = fs::read("/proc/sys/net/core/bpf_jit_enable");
        if switch.is_ok_and(|value| value.starts_with(b"0")) {
            return None;
        }
        let cast = kernel.find(FUNCTION, b"bpf_rdonly_cast")?;
        Some(Self { cast, word_type: kernel.find(STRUCT, b"timespec64")? })
    }

    /// The object, with a call of the kernel's function in place of each placeholder.
    pub fn patch(self, object: &[u8]) -> Vec<u8> {
        let (placeholder, cast) = (call(0, PLACEHOLDER), call(BPF_PSEUDO_KFUNC_CALL, self.cast));
        let mut patched = object.to_vec();
        let calls = patched.as_chunks_mut().0.iter_mut().filter(|word| **word == placeholder);
        calls.for_each(|word| *word = cast);
        patched
    }
}

fn call(source: u32, target: u32) -> [u8; 8] {
    (u64::from(target) << 32 | u64::from(source << 12 | BPF_JMP | BPF_CALL)).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use aya_obj::Object;

    use super::*;
    use crate::bpf::object_bytes;

    #[test]
    fn every_placeholder_is_patched_and_nothing_else() {
        let bytes = object_bytes!("stream");
        let patched = DirectLoads { cast: 77, word_type: 1 }.patch(bytes);
        let calls = |bytes: &[u8], source, target| {
            let functions = Object::parse(bytes).unwrap().functions.into_values();
            let code = functions.flat_map(|function| function.instructions);
            code.filter(|it| (u32::from(it.src_reg()), it.imm as u32) == (source, target)).count()
        };
        let changed = bytes.chunks(8).zip(patched.chunks(8)).filter(|(a, b)| a != b).count();
        assert!(changed > 0);
        assert_eq!(calls(bytes, 0, PLACEHOLDER), changed);
        assert_eq!(calls(&patched, BPF_PSEUDO_KFUNC_CALL, 77), changed);
    }
}
