//! A table of one function, whole and damaged. Real programs' tables are tested end to end.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const TEXT: u64 = 0x1000;

/// `outer` has 32 bytes. It makes a frame of 24 bytes in its first 4, and `inner` is its last 16.
fn names() -> GoNames {
    let words = |words: &[u32]| words.iter().flat_map(|word| word.to_le_bytes()).collect();
    let (sizes, files, lines, calls) = (1, 6, 9, 14);
    let record = [0, 0, 0, 0, sizes, files, lines, 3, 0, 0, 4 << 24];
    let parts: [Vec<u8>; 5] = [
        b"outer\0inner\0".into(),
        words(&[0]),
        b"a.go\0".into(),
        vec![0, 2, 4, 48, 28, 0, 2, 32, 0, 22, 16, 20, 16, 0, 0, 16, 2, 16, 0],
        words(&[&[0, 16, 32, 0][..], &record, &[0, 0, calls], &[!0, !0, !0, 0]].concat()),
    ];
    let mut bytes = words(&[MAGIC_1_20, u32::from_le_bytes(X86_64), 1, 0, 1, 0, 0, 0]);
    let mut start = 72;
    for part in &parts {
        bytes.extend(u64::to_le_bytes(start));
        start += part.len() as u64;
    }
    bytes.extend(parts.concat());
    let table = GoTable { bytes, text: TEXT, function_data: 0 };
    GoNames { table, function_data: words(&[0, 6, 8, 0]) }
}

#[test]
fn an_address_has_its_frame_size_and_the_lines_of_its_inlined_calls() {
    let names = names();
    let frames = [0, 4, 32].map(|into| names.table.frame(TEXT + into, false));
    assert_eq!(frames, [Some(GoFrame::Sized(0)), Some(GoFrame::Sized(24)), None]);
    let line = |at: holdup_model::Symbol| {
        format!("{} {}:{}", at.function, at.file.unwrap(), at.line.unwrap())
    };
    let lines: Vec<_> = names.lookup(TEXT + 20).unwrap().into_iter().map(line).collect();
    assert_eq!(lines, ["outer a.go:10", "inner a.go:20"]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_table_gives_a_bounded_answer(
        damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..6),
        into in 0..40u64,
    ) {
        let mut names = names();
        for (place, byte) in damage {
            *place.get_mut(&mut names.table.bytes) = byte;
        }
        names.table.frame(TEXT + into, true);
        prop_assert!(names.lookup(TEXT + into).is_none_or(|symbols| symbols.len() <= 65));
    }
}
