#![no_main]

use std::ops::ControlFlow;

use holdup_formats::trace_dat::TraceDat;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let Ok(mut dat) = TraceDat::open(Box::new(file.to_vec())) else { return };
    holdup_fuzz::consume(file, |sink| drop(dat.read(sink, &mut |_| ControlFlow::Continue(()))));
});
