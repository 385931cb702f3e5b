//! Treats bytes as a program that a traced process has mapped.

use std::path::Path;

use holdup_model::{Pid, Stacks};
use holdup_symbols::{Identity, Input, Mapping, Memory, Snapshot, Spaces, UnwindOptions};

/// Where the file is mapped, and where the stack lies. Both are small, for the fuzzer to hit.
pub const CODE: u64 = 0x1000;
const STACK: u64 = 0x100;
const PID: Pid = Pid(1);

/// Calls `read` with a file that holds `image`.
pub fn with_file(image: &[u8], read: impl FnOnce(&Path)) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, image).unwrap();
    read(file.path());
}

/// Unwinds `stack` from an offset in the file, and names the frames.
///
/// It checks what memos rest on: only the words that the unwinder says it read decide the stack.
pub fn unwind(path: &Path, offset: u64, stack: &[u8]) {
    let (mut spaces, mut stacks) = (Spaces::recorded(), Stacks::default());
    let (path, identity) = (path.into(), Identity::Unknown);
    spaces.map(PID, Mapping { start: CODE, end: CODE + (1 << 20), offset: 0, path, identity });
    let mut unwind = |stack: &[u8]| {
        let mut registers = [Some(STACK); _];
        registers[usize::from(holdup_symbols::Register::IP.0)] = Some(CODE + offset);
        let memory = Memory { pieces: vec![(STACK, stack)], cut: false };
        let snapshot = Snapshot { registers, memory, ..Snapshot::default() };
        spaces.unwind(PID, &snapshot, UnwindOptions::default(), &mut stacks)
    };
    let first = unwind(stack);
    let mut only_read = vec![0xaa; stack.len()];
    for input in &first.inputs {
        if let Input::Slot(address, Some(value)) = input {
            only_read[(address - STACK) as usize..][..8].copy_from_slice(&value.to_le_bytes());
        }
    }
    assert_eq!(unwind(&only_read).stack, first.stack);
    spaces.finish(&mut stacks);
}
