#![no_main]

use holdup_fuzz::binary;
use holdup_symbols::{Code, Names, Program};

// Headers, symbols, debug links, packed sections, DWARF and code, as naming and `funcs` read them.
libfuzzer_sys::fuzz_target!(|image: &[u8]| {
    binary::with_file(image, |path| {
        let (Ok(program), Ok(names)) = (Program::open(path), Names::open(path)) else { return };
        program.inlined(1 << 20, &|_| true);
        program.imports(b"longjmp");
        let functions = program.functions().iter().take(16).map(|f| f.address).collect();
        let mut code = Code::new(program);
        code.callers(&functions);
        for address in functions {
            let _ = (code.exits(address), code.versions(address));
            code.offset_of(address).map(|offset| names.lookup(offset));
        }
        binary::unwind(path, image.len() as u64 / 4, image);
    });
});
