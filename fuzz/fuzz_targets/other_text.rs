#![no_main]

use holdup_formats::summed::{Layout, Sums};
use holdup_formats::{detect, perf_text, trace_stat};
use holdup_model::Stacks;

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let _ = detect(text);
    holdup_fuzz::consume(text, |sink| drop(perf_text::read(&mut &*text, sink)));
    for layout in [Layout::Folded, Layout::Bcc] {
        let mut stacks = Stacks::default();
        let mut sums = Sums::new(&mut stacks);
        let _ = sums.read(layout, &mut &*text);
        sums.finish();
    }
    let mut tables = trace_stat::Reader::new(true);
    let _ = tables.read("function0", &mut &*text);
    tables.finish();
});
