#![no_main]

use holdup_fuzz::binary;
use holdup_symbols::{Names, Program};

// Headers, symbols, debug links, packed sections and DWARF, as naming and `funcs` read them.
libfuzzer_sys::fuzz_target!(|image: &[u8]| {
    binary::with_file(image, |path| {
        let (Ok(program), Ok(names)) = (Program::open(path), Names::open(path)) else { return };
        program.inlined(1 << 20, &|_| true);
        program.imports(b"longjmp");
        for function in program.functions().iter().take(16) {
            program.code(function.offset);
            names.lookup(function.offset);
        }
        binary::unwind(path, image.len() as u64 / 4, image);
    });
});
