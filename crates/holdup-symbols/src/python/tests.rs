use holdup_model::{Gap, StackId, Stacks};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const THREAD: u64 = 0x7000;
const FRAME: u64 = 1024;

/// Python 3.11 with one thread, which is in `f` at line 8 of `a.py`.
fn heap() -> (Runtime, Vec<u8>) {
    let runtime = Runtime { address: 0, code_type: 0x99, layout: Layout::of(11).unwrap() };
    let (interpreter, thread, cframe, code, name, file, table) =
        (64, 128, 512, 1280, 1536, 1664, 1792);
    let words = [
        (40, interpreter),
        (interpreter + 16, thread),
        (thread + 152, THREAD),
        (thread + 56, cframe),
        (cframe + 8, FRAME),
        (FRAME + 32, code),
        (FRAME + 56, code + 184),
        (code + 8, 0x99),
        (code + 72, 7),
        (code + 112, file),
        (code + 120, name),
        (code + 136, table),
        (name + 16, 1),
        (name + 32, 0x64),
        (name + 48, b'f'.into()),
        (file + 16, 4),
        (file + 32, 0x64),
        (file + 48, u32::from_le_bytes(*b"a.py").into()),
        (table + 16, 3),
        (table + 32, 0x80 | 11 << 3),
    ];
    let mut memory = vec![0; 2048];
    words.into_iter().for_each(|(at, word)| put(&mut memory, at, word));
    (runtime, memory)
}

fn put(memory: &mut [u8], at: u64, word: u64) {
    memory[at as usize..][..8].copy_from_slice(&word.to_le_bytes());
}

fn read(runtime: Runtime, memory: &[u8]) -> (Vec<String>, Option<Gap>) {
    let (mut stacks, frames) = (Stacks::default(), runtime.frames(THREAD, &memory));
    let stack = Interpreter::from(runtime).splice(StackId::EMPTY, &frames, &mut stacks);
    let symbols = stacks.frames(stack).filter_map(|frame| frame.symbol);
    let lines = symbols
        .filter_map(|it| Some(format!("{} {} {:?}", it.function, it.file.as_ref()?, it.line)));
    (lines.collect(), stacks.gap(stack))
}

#[test]
fn a_loop_of_frames_is_cut_and_a_wild_pointer_is_marked() {
    let (runtime, mut memory) = heap();
    assert_eq!(read(runtime, &memory), (vec!["f a.py Some(8)".to_owned()], None));
    put(&mut memory, FRAME + 48, FRAME);
    let (frames, gap) = read(runtime, &memory);
    assert_eq!((frames.len(), gap), (256, Some(Gap::Cut)));
    put(&mut memory, FRAME + 48, u64::MAX - 3);
    assert_eq!(read(runtime, &memory), (vec!["f a.py Some(8)".to_owned()], Some(Gap::Broken)));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

    #[test]
    fn garbage_gives_a_bounded_stack_that_is_marked_unless_it_ended(
        damage in prop::collection::vec((0..256u64, prop_oneof![any::<u64>(), (0..256u64).prop_map(|it| it * 8)]), 0..24),
    ) {
        let (runtime, mut memory) = heap();
        damage.into_iter().for_each(|(index, word)| put(&mut memory, index * 8, word));
        let (frames, gap) = read(runtime, &memory);
        prop_assert!(frames.len() <= 256);
        prop_assert_eq!(gap.is_none(), runtime.frames(THREAD, &&memory[..]).ending == Ending::Whole);
    }
}
