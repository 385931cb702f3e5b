//! The unwinder on made-up programs, whose tables and stacks are written out here.
//!
//! Function `n` lies at `at(n)`. A stack is its words, from the stack pointer up.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::bytes::Bytes;
use crate::x86_64;

const SP: u64 = 0x7000;
const FUNCTION: u64 = 0x100;
const TABLES: u64 = 0x1000;

// Call frame instructions. Each function starts from what holds on entry: the caller's stack
// pointer is a word up, and the return address lies just below it.
const LEAF: &[u8] = &[];
/// Two words of its own, of which the upper is the caller's bx.
const TWO_WORDS: &[u8] = &[0x0e, 24, 0x83, 2];
/// Its frame is found from bp, and holds the caller's bp.
const FROM_BP: &[u8] = &[0x0c, 6, 16, 0x86, 2];
/// The return address is undefined.
const OUTERMOST: &[u8] = &[0x07, 16];
/// The caller's stack pointer is the word at sp, as in a function that realigns its stack.
const REALIGNED: &[u8] = &[0x0f, 3, 0x77, 0, 0x06];
/// An expression that jumps back to its own start.
const ENDLESS: &[u8] = &[0x0f, 3, 0x2f, 0xfd, 0xff];
/// The caller's stack pointer is its own.
const NO_ROOM: &[u8] = &[0x0e, 0];

/// `call *%rax`, and the same before `leave`.
const CALL: &[u8] = &[0xff, 0xd0];
const CALL_AND_LEAVE: &[u8] = &[0xff, 0xd0, 0xc9, 0xc3];

fn at(function: u64) -> u64 {
    (function + 1) * FUNCTION + 0x10
}

struct Program {
    elf: Elf,
    table: Option<Table>,
    is_unreadable: bool,
}

impl Program {
    /// `None` is a function that the table leaves out. `code` is placed by address.
    fn new(functions: &[Option<&[u8]>], code: &[(u64, &[u8])]) -> Self {
        let entry = |body: &[u8]| [&(body.len() as u32).to_le_bytes(), body].concat();
        let mut frames = entry(&[0, 0, 0, 0, 1, 0, 1, 0x78, 16, 0x0c, 7, 8, 0x90, 1]);
        for (start, rules) in (1..).map(|number| number * FUNCTION).zip(functions) {
            let Some(rules) = rules else { continue };
            let to_common_entry = (frames.len() as u32 + 4).to_le_bytes();
            let range = [start, FUNCTION].map(u64::to_le_bytes);
            frames.extend(entry(&[&to_common_entry, range.as_flattened(), rules].concat()));
        }
        let size = TABLES + 8 + frames.len() as u64;
        let file = [0x0001_0102_464c_457f, 0, 0x1_003e_0002, 0, 64, 0, 56 << 48 | 64 << 32, 2];
        let segments =
            [[5 << 32 | 1, 0, 0, 0, size, size, 0], [0x6474_e550, TABLES, TABLES, 0, 8, 8, 0]];
        let headers = file.into_iter().chain(segments.concat());
        let mut image: Vec<u8> = headers.flat_map(u64::to_le_bytes).collect();
        image.resize(TABLES as usize, 0x90);
        for &(address, bytes) in code {
            image[address as usize..][..bytes.len()].copy_from_slice(bytes);
        }
        // An `.eh_frame_hdr` without a table, which says that the entries come next.
        image.extend([1, 0x1b, 0xff, 0xff, 4, 0, 0, 0].into_iter().chain(frames));
        let elf = Elf::parse(Bytes::Memory(image)).unwrap();
        Self { table: Some(Table::read(&elf, None)), elf, is_unreadable: false }
    }

    fn of(functions: &[&[u8]]) -> Self {
        Self::new(&functions.iter().copied().map(Some).collect::<Vec<_>>(), &[])
    }

    /// Starts in function 0.
    fn walk(&mut self, stack: &[u64], change: impl FnOnce(&mut Snapshot<'_>)) -> Walk {
        let bytes: Vec<u8> = stack.iter().flat_map(|word| word.to_le_bytes()).collect();
        let memory = Memory { pieces: vec![(SP, &bytes)], cut: false };
        let mut snapshot = Snapshot { registers: [Some(1); _], memory, ..Snapshot::default() };
        set(&mut snapshot, Register::SP, SP);
        set(&mut snapshot, Register::IP, at(0));
        change(&mut snapshot);
        walk(self, &snapshot, UnwindOptions { max_frames: 8, ..UnwindOptions::default() })
    }
}

impl AddressSpace for Program {
    fn code(&mut self, address: u64) -> Option<Code<'_>> {
        let (elf, table) = (Some(&self.elf), self.table.as_mut());
        (FUNCTION..TABLES).contains(&address).then_some(match self.is_unreadable {
            true => Code { address, elf: None, table: None, unreadable: true },
            false => Code { address, elf, table, unreadable: false },
        })
    }
}

fn set(snapshot: &mut Snapshot<'_>, register: Register, value: u64) {
    snapshot.registers[usize::from(register.0)] = Some(value);
}

/// The functions, innermost first, and the gap.
fn found(walk: &Walk) -> (Vec<u64>, Option<Gap>) {
    let function =
        |frame: &Frame| (frame.address - u64::from(frame.is_return_address)) / FUNCTION - 1;
    (walk.frames.iter().map(function).collect(), walk.gap)
}

#[test]
fn a_whole_stack_depends_on_its_return_addresses_and_not_on_saved_registers() {
    let walk = Program::of(&[TWO_WORDS, LEAF, OUTERMOST]).walk(&[7, 7, at(1), at(2)], |_| {});
    assert_eq!(found(&walk), (vec![0, 1, 2], None));
    assert_eq!(walk.inputs, [Input::Slot(SP + 16, Some(at(1))), Input::Slot(SP + 24, Some(at(2)))]);
}

#[test]
fn a_register_or_a_word_that_a_frame_is_found_from_is_an_input() {
    let stack = [7, 7, 7, SP + 48, at(2), at(1)];
    let in_frame = |snapshot: &mut Snapshot<'_>| set(snapshot, Register::BP, SP + 24);
    let walk = Program::of(&[FROM_BP, LEAF, OUTERMOST]).walk(&stack, in_frame);
    assert_eq!(found(&walk), (vec![0, 2], None));
    assert_eq!(walk.inputs[0], Input::Register(Register::BP, SP + 24));

    let walk = Program::of(&[REALIGNED, OUTERMOST]).walk(&[SP + 32, 7, 7, at(1)], |_| {});
    assert_eq!(found(&walk), (vec![0, 1], None));
    assert_eq!(walk.inputs[0], Input::Slot(SP, Some(SP + 32)));
}

#[test]
fn a_call_that_ends_its_function_belongs_to_that_function() {
    let functions = [LEAF, OUTERMOST, LEAF].map(Some);
    let walk = Program::new(&functions, &[(3 * FUNCTION - 2, CALL)]).walk(&[3 * FUNCTION], |_| {});
    assert_eq!(found(&walk), (vec![0, 1], None));
}

#[test]
fn a_stack_that_does_not_reach_an_outermost_frame_says_why() {
    let mut program = Program::of(&[LEAF, NO_ROOM, ENDLESS]);
    let mut gap = |stack: &[u64], cut| program.walk(stack, |it| it.memory.cut = cut).gap;
    assert_eq!(gap(&[at(0)], true), Some(Gap::Cut));
    assert_eq!(gap(&[at(0); 20], false), Some(Gap::Cut));
    for broken in [at(0), 0, 0xdead_0000, at(1), at(2)] {
        assert_eq!(gap(&[broken], broken != at(0)), Some(Gap::Broken), "{broken:#x}");
    }
}

#[test]
fn frame_pointers_bridge_code_without_tables_but_not_an_unreadable_file() {
    let code = [0, 1].map(|function| (at(function) - 2, CALL_AND_LEAVE));
    let mut program = Program::new(&[None, None, Some(OUTERMOST)], &code);
    let in_frame = |snapshot: &mut Snapshot<'_>| set(snapshot, Register::BP, SP + 8);
    let stack = [7, SP + 32, at(1), 7, 7, at(2)];
    assert_eq!(found(&program.walk(&stack, in_frame)), (vec![0, 1, 2], None));
    // A chain ends at a zero that was saved, while a zero in the register is only data.
    assert_eq!(found(&program.walk(&[7, 0, at(1)], in_frame)), (vec![0, 1], None));
    assert_eq!(program.walk(&stack, |it| set(it, Register::BP, 0)).gap, Some(Gap::Broken));
    assert_eq!(program.walk(&[7, SP + 8, at(1)], in_frame).gap, Some(Gap::Broken));
    program.is_unreadable = true;
    assert_eq!(found(&program.walk(&stack, in_frame)), (vec![0], Some(Gap::Broken)));
}

#[test]
fn a_frame_pointer_that_may_be_an_outer_functions_gives_no_whole_stack() {
    // It pops more than it pushed and jumps through a register, so its code tells nothing.
    let code = [(at(0) - 1, &[0x58, 0x58, 0xff, 0xe0][..]), (at(1) - 2, CALL)];
    let mut program = Program::new(&[None, Some(OUTERMOST)], &code);
    let walk = program.walk(&[7, 7, at(1)], |it| set(it, Register::BP, SP + 8));
    assert_eq!((found(&walk), walk.frames[1].guessed), ((vec![0, 1], Some(Gap::Broken)), true));
}

#[test]
fn a_function_without_a_frame_does_not_hide_its_caller() {
    let distance = (FUNCTION as i32 - at(1) as i32).to_le_bytes();
    let call = [&[0xe8], &distance[..], &[0xc9]].concat();
    let code = [(at(0), &[0xc3][..]), (at(1) - 5, &call)];
    let mut program = Program::new(&[None, None, Some(OUTERMOST)], &code);
    let walk = program.walk(&[at(1), 7, at(2)], |it| set(it, Register::BP, SP + 8));
    assert_eq!(found(&walk), (vec![0, 1, 2], None));
}

#[test]
fn a_stub_of_the_c_runtime_is_left_from_each_of_its_instructions() {
    // The shape of `__do_global_dtors_aux`, with how many words it has pushed before each step.
    let steps: [(&[u8], usize); 8] = [
        (&[0x80, 0x3d, 0, 0, 0, 0, 0], 0),
        (&[0x75, 17], 0),
        (&[0x55], 0),
        (&[0x48, 0x89, 0xe5], 1),
        (&[0xe8, 0, 0, 0, 0], 1),
        (&[0xc6, 0x05, 0, 0, 0, 0, 1], 1),
        (&[0x5d], 1),
        (&[0xc3], 0),
    ];
    let code = steps.map(|step| step.0).concat();
    let mut program =
        Program::new(&[None, Some(FROM_BP), Some(OUTERMOST)], &[(at(0), &code), (at(1) - 2, CALL)]);
    let mut address = at(0);
    for (instruction, pushed) in steps {
        let callers_bp = SP + 8 * (pushed as u64 + 2);
        let walk = program.walk(&[callers_bp, at(1), 7, 7, at(2)][1 - pushed..], |snapshot| {
            set(snapshot, Register::IP, address);
            set(snapshot, Register::BP, if pushed == 0 { callers_bp } else { 7 });
        });
        assert_eq!(found(&walk), (vec![0, 1, 2], None), "{instruction:x?}");
        address += instruction.len() as u64;
    }
}

#[test]
fn a_signal_frame_leads_to_the_very_instruction_that_was_interrupted() {
    let functions = [Some(LEAF), None, Some(LEAF), Some(OUTERMOST)];
    let mut program = Program::new(&functions, &[(at(1), &x86_64::SIGNAL_RETURN)]);
    let mut stack = [7; 32];
    let saved = |register: Register| 1 + x86_64::in_signal_frame(register) as usize / 8;
    stack[0] = at(1);
    stack[saved(Register::IP)] = 3 * FUNCTION;
    stack[saved(Register::SP)] = SP + 8 * 30;
    stack[30] = at(3);
    assert_eq!(found(&program.walk(&stack, |_| {})), (vec![0, 1, 2, 3], None));
}

#[test]
fn a_new_thread_ends_at_clone_and_its_parent_goes_on() {
    let after_clone = 2 * FUNCTION;
    let functions = [Some(LEAF), None, Some(OUTERMOST)];
    let mut program = Program::new(&functions, &[(after_clone - 2, &x86_64::SYSCALL)]);
    let mut frames = |result| {
        let walk = program.walk(&[at(2)], |snapshot| {
            set(snapshot, Register::IP, after_clone);
            set(snapshot, Register::AX, result);
        });
        (walk.frames.len(), walk.gap)
    };
    assert_eq!((frames(0), frames(1234)), ((1, None), (2, None)));
}

#[test]
fn a_return_probe_is_undone_only_in_the_slot_that_it_changed() {
    const TRAMPOLINE: u64 = 0x9999_0000;
    let mut program = Program::of(&[LEAF, OUTERMOST]);
    let mut with_probe_at = |slot| {
        let probes = ReturnProbes { trampoline: TRAMPOLINE, replaced: vec![(slot, at(1))] };
        found(&program.walk(&[TRAMPOLINE], |snapshot| snapshot.probes = probes))
    };
    assert_eq!(with_probe_at(SP), (vec![0, 1], None));
    assert_eq!(with_probe_at(SP + 8), (vec![0], Some(Gap::Broken)));
}

fn word() -> impl Strategy<Value = u64> {
    prop_oneof![4 => (0..6u64).prop_map(at), 2 => (0..24u64).prop_map(|n| SP + 8 * n), 1 => Just(0)]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, ..ProptestConfig::default() })]

    /// Memos rest on this.
    #[test]
    fn nothing_but_the_inputs_decides_a_stack(
        stack in prop::collection::vec(word(), 24),
        mut other in prop::collection::vec(word(), 24),
        (bp, mut other_bp) in (word(), word()),
        any_rules in prop::collection::vec(any::<u8>(), 0..8),
        first in 0..6u64,
    ) {
        let tables = [Some(TWO_WORDS), Some(FROM_BP), Some(REALIGNED), None, Some(&any_rules), Some(OUTERMOST)];
        let mut program = Program::new(&tables, &[]);
        let mut walk = |stack: &[u64], bp| program.walk(stack, |snapshot| {
            set(snapshot, Register::IP, at(first));
            set(snapshot, Register::BP, bp);
        });
        let one = walk(&stack, bp);
        for input in &one.inputs {
            match *input {
                Input::Register(Register::BP, value) => other_bp = value,
                Input::Slot(address, Some(_)) => {
                    let words = (address - SP) as usize / 8..(address - SP + 8).div_ceil(8) as usize;
                    other[words.clone()].copy_from_slice(&stack[words]);
                }
                _ => {}
            }
        }
        let two = walk(&other, other_bp);
        prop_assert_eq!((one.frames, one.gap, one.inputs), (two.frames, two.gap, two.inputs));
    }
}
