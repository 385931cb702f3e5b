#![no_main]

use holdup_fuzz::binary::{self, CODE};

const HEADERS: u64 = 64 + 2 * 56;
/// An `.eh_frame_hdr` without a table, which says that `.eh_frame` comes next.
const NO_TABLE: [u8; 8] = [1, 0x1b, 0xff, 0xff, 4, 0, 0, 0];

// The input is 128 bytes of stack and then unwind tables, which get a sound ELF file around them.
// They are tried with their own `.eh_frame_hdr`, and with one that makes holdup build the index.
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((stack, tables)) = input.split_at_checked(128) else { return };
    for tables in [tables, &[&NO_TABLE, tables].concat()] {
        let size = tables.len() as u64;
        let file = [0x0001_0102_464c_457f, 0, 0x1_003e_0002, 0, 64, 0, 56 << 48 | 64 << 32, 2];
        let code = [5 << 32 | 1, 0, CODE, 0, HEADERS + size, HEADERS + size, 0];
        let index = [0x6474_e550, HEADERS, CODE + HEADERS, 0, size, size, 0];
        let headers = file.into_iter().chain(code).chain(index).flat_map(u64::to_le_bytes);
        let image: Vec<u8> = headers.chain(tables.iter().copied()).collect();
        binary::with_file(&image, |path| binary::unwind(path, 16, stack));
    }
});
