#![no_main]

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    holdup_fuzz::consume(text, |sink| drop(holdup_formats::ftrace::read(&mut &*text, sink)));
});
