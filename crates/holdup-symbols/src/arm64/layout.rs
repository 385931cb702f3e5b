//! Where a function without unwind tables keeps its return address, read from its instructions.
//!
//! Any path from the instruction to a return tells. One that runs on after a call that does not come
//! back finds no return address, since the call has overwritten the link register.

use gimli::RegisterRule;
use holdup_model::Processor;
use rustc_hash::FxHashSet;

use super::{Branch, DWARF_LR, Word};
use crate::Register;
use crate::cfi::Rule;
use crate::code::Condition;
use crate::elf::Elf;

const MAX_STEPS: usize = 4000;

// As an instruction numbers them.
const FP: u8 = 29;
const LR: u8 = 30;
const SP: u8 = 31;

/// What a register held where the search began, and a constant added to that.
type Sum = (u8, i64);

#[derive(Clone, Copy, PartialEq)]
enum Value {
    Sum(Sum),
    Loaded(Sum),
    Unknown,
}

#[derive(Clone)]
struct State {
    /// From `FP` on.
    registers: [Value; 3],
    stores: Vec<(Sum, Value)>,
}

pub(crate) fn frame_layout(elf: &Elf, address: u64, is_return_address: bool) -> Option<Rule> {
    let registers = [FP, LR, SP].map(|register| Value::Sum((register, 0)));
    let mut start = State { registers, stores: Vec::new() };
    if is_return_address {
        start.set(LR, Value::Unknown);
    }
    let (mut paths, mut seen) = (vec![(address, start)], FxHashSet::default());
    while let Some((address, mut state)) = paths.pop().filter(|_| seen.len() < MAX_STEPS) {
        let Some(word) = Word::at(elf, address).filter(|_| seen.insert(address)) else { continue };
        match word.branch() {
            // Only a call to another function jumps through x16 or x17.
            Some(Branch::Return | Branch::Computed(16 | 17)) => match state.rule() {
                Some(rule) => return Some(rule),
                None => continue,
            },
            Some(Branch::Computed(_) | Branch::Stop) => continue,
            Some(Branch::Jump(to, condition)) => {
                paths.push((to, state.clone()));
                if condition == Condition::ALWAYS {
                    continue;
                }
            }
            Some(Branch::Call(_)) => state.set(LR, Value::Unknown),
            None => state.run(word),
        }
        paths.push((address.wrapping_add(4), state));
    }
    None
}

impl State {
    fn get(&self, register: u8) -> Value {
        register.checked_sub(FP).map_or(Value::Unknown, |index| self.registers[usize::from(index)])
    }

    fn set(&mut self, register: u8, value: Value) {
        if let Some(index) = register.checked_sub(FP) {
            self.registers[usize::from(index)] = value;
        }
    }

    fn plus(&self, register: u8, addend: i64) -> Option<Sum> {
        let Value::Sum((base, offset)) = self.get(register) else { return None };
        Some((base, offset + addend))
    }

    fn add(&mut self, to: u8, from: u8, addend: i64) {
        self.set(to, self.plus(from, addend).map_or(Value::Unknown, Value::Sum));
    }

    fn run(&mut self, word: Word) {
        let (target, is_vector) = (word.target(), word.field(26, 1) == 1);
        if let Some(addend) = word.addend() {
            self.add(target, word.base(), addend);
        } else if let Some(offset) = word.plain_offset() {
            self.transfer(word, &[target], offset, Indexing::Plain);
        } else if word.is(0x3a00_0000, 0x2800_0000) {
            let size: i64 = 4 << if is_vector { word.field(30, 2) } else { word.field(31, 1) };
            let both = [target, word.field(10, 5) as u8];
            let moved = if size == 8 && !is_vector { &both[..] } else { &[] };
            self.transfer(word, moved, size * word.signed(15, 7), Indexing::of(word.field(23, 2)));
        } else if word.is(0x3b20_0000, 0x3800_0000) {
            let moved = if word.is(0xfc80_0000, 0xf800_0000) { &[target][..] } else { &[] };
            self.transfer(word, moved, word.signed(12, 9), Indexing::of(word.field(10, 2)));
        } else if word.is(0x1c00_0000, 0x1000_0000) || word.is(0x0e00_0000, 0x0a00_0000) {
            // To any other arithmetic, the last number means no register.
            let can_set_sp = word.is(0x3f20_0000, 0x0b20_0000)
                || word.is(0x1f80_0000, 0x1200_0000) && word.field(29, 2) != 3;
            if target != SP || can_set_sp {
                self.set(target, Value::Unknown);
            }
        }
    }

    /// Loads or stores these 64-bit registers, and updates the base.
    fn transfer(&mut self, word: Word, registers: &[u8], offset: i64, indexing: Indexing) {
        let first = self.plus(word.base(), if indexing == Indexing::After { 0 } else { offset });
        for (&register, skipped) in registers.iter().zip([0, 8]).filter(|it| *it.0 != SP) {
            let place = first.map(|(base, offset)| (base, offset + skipped));
            if word.field(22, 1) == 1 {
                self.set(register, place.map_or(Value::Unknown, |place| self.load(place)));
            } else {
                self.stores.extend(place.map(|place| (place, self.get(register))));
            }
        }
        if indexing != Indexing::Plain {
            self.add(word.base(), word.base(), offset);
        }
    }

    fn load(&self, place: Sum) -> Value {
        self.stores.iter().rfind(|store| store.0 == place).map_or(Value::Loaded(place), |it| it.1)
    }

    /// For a state in which the function returns.
    fn rule(&self) -> Option<Rule> {
        let (base, top) = self.plus(SP, 0).filter(|&(base, top)| base != LR && top >= 0)?;
        let saved = |register, unchanged| match self.get(register) {
            Value::Loaded((from, offset)) if from == base => RegisterRule::Offset(offset - top),
            value if value == Value::Sum((register, 0)) => unchanged,
            _ => RegisterRule::Undefined,
        };
        let return_address = saved(LR, RegisterRule::Register(DWARF_LR));
        (return_address != RegisterRule::Undefined).then(|| {
            let bp = (Register::BP, saved(FP, RegisterRule::SameValue));
            let base = if base == SP { Register::SP } else { Register::BP };
            Rule::new(Processor::Arm64, base, top, vec![(Register::IP, return_address), bp])
        })
    }
}

/// When an access adds its offset to its base register.
#[derive(Clone, Copy, PartialEq)]
enum Indexing {
    Plain,
    Before,
    After,
}

impl Indexing {
    fn of(field: u32) -> Self {
        match field {
            1 => Self::After,
            3 => Self::Before,
            _ => Self::Plain,
        }
    }
}
