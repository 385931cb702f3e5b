#![no_main]

use holdup_model::{StackId, Stacks};
use holdup_symbols::python::{Ending, Interpreter, Layout, Runtime};

libfuzzer_sys::fuzz_target!(|memory: &[u8]| {
    for mut layout in (9..=14).filter_map(Layout::of) {
        // Short inputs must reach the frames too.
        (layout.first_interpreter, layout.next_interpreter, layout.first_thread) = (0, 0, 8);
        let (runtime, mut stacks) =
            (Runtime { address: 0, code_type: 0, layout }, Stacks::default());
        let frames = runtime.frames(0, &memory);
        let stack = Interpreter::from(runtime).splice(StackId::EMPTY, &frames, &mut stacks);
        assert!(stacks.walk(stack).count() <= 257);
        assert_eq!(stacks.gap(stack).is_none(), frames.ending == Ending::Whole);
        runtime.gils(&memory).iter().for_each(|gil| _ = runtime.gil_holder(gil.start, &memory));
    }
});
