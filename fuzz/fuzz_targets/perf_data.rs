#![no_main]

use std::ops::ControlFlow;
use std::sync::Arc;

use holdup_formats::perf_data;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let (no_symbols, pace) =
        (Arc::new(|_: &_| Default::default()), &mut |_| ControlFlow::Continue(()));
    holdup_fuzz::consume(file, |sink| {
        drop(perf_data::read(&file.to_vec(), no_symbols, sink, pace))
    });
});
