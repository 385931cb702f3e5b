#![no_main]

// The input damages a small JVM's memory and a stack in it.
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    holdup_symbols::unwind_damaged_jvm(input);
});
