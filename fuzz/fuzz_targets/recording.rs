#![no_main]

use holdup_formats::recording::{self, MAGIC};
use holdup_model::Stacks;

// The input is tried as a whole file, and as the records of one block of each version,
// past the block's checksum.
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let packed = zstd::bulk::compress(input, -5).unwrap();
    let block = |version| {
        let numbers = [version, packed.len() as u32, input.len() as u32].map(u32::to_le_bytes);
        [MAGIC, numbers.as_flattened(), &packed].concat()
    };
    for file in [input, &block(1), &block(2)] {
        let (mut stacks, mut events) = (Stacks::default(), Vec::new());
        if recording::read(&mut &*file, &mut stacks, &mut events).is_ok() {
            holdup_fuzz::explain(&events, &mut stacks);
        }
    }
});
