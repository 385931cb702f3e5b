//! The registers of the frame being unwound.
//!
//! A saved register is only an address until something needs its value. So `inputs` lists what
//! decided the stack and nothing else: loop counters in saved registers do not spoil a memo.

use gimli::{
    CfaRule, Encoding, EvaluationResult, Format, Location, Piece, RegisterRule, UnwindExpression,
};

use super::{Input, Snapshot};
use crate::Register;
use crate::arm64::ADDRESS_WIDTHS;
use crate::cfi::Rule;
use holdup_model::Processor;

const ENCODING: Encoding = Encoding { address_size: 8, format: Format::Dwarf32, version: 4 };
const MAX_OPERATIONS: u32 = 64;

#[derive(Clone, Copy, Debug)]
pub(super) enum Stop {
    NotCopied,
    NoWayUp,
    TooDeep,
    OtherStack,
}

#[derive(Clone, Copy)]
pub(super) enum Value {
    Unknown,
    Known(u64),
    /// Whatever this register held when the snapshot was taken.
    Initial(Register),
    /// The word at this address.
    Slot(u64),
}

pub(super) struct Machine<'a> {
    snapshot: &'a Snapshot<'a>,
    pub values: [Value; Register::COUNT],
    pub inputs: Vec<Input>,
}

impl<'a> Machine<'a> {
    pub fn new(snapshot: &'a Snapshot<'a>) -> Self {
        let mut machine =
            Self { snapshot, values: [Value::Unknown; Register::COUNT], inputs: Vec::new() };
        machine.replace(|register| match (register, snapshot.registers[usize::from(register.0)]) {
            (Register::SP | Register::IP, Some(value)) => Value::Known(value),
            _ => Value::Initial(register),
        });
        machine
    }

    pub fn processor(&self) -> Processor {
        self.snapshot.processor
    }

    pub fn set(&mut self, register: Register, value: Value) {
        self.values[usize::from(register.0)] = value;
    }

    pub fn replace(&mut self, value: impl Fn(Register) -> Value) {
        self.values = std::array::from_fn(|number| value(Register(number as u8)));
    }

    pub fn get(&mut self, register: Register) -> Result<u64, Stop> {
        let value = match self.values[usize::from(register.0)] {
            Value::Unknown => return Err(Stop::NoWayUp),
            Value::Known(value) => value,
            Value::Slot(address) => self.load(address)?,
            Value::Initial(initial) => {
                let value = self.snapshot.registers[usize::from(initial.0)].ok_or(Stop::NoWayUp)?;
                self.inputs.push(Input::Register(initial, value));
                value
            }
        };
        self.set(register, Value::Known(value));
        Ok(value)
    }

    pub fn load(&mut self, address: u64) -> Result<u64, Stop> {
        let value = self.snapshot.memory.pieces.iter().find_map(|&(start, bytes)| {
            let word =
                bytes.get(usize::try_from(address.checked_sub(start)?).ok()?..)?.first_chunk()?;
            Some(u64::from_le_bytes(*word))
        });
        self.inputs.push(Input::Slot(address, value));
        value.ok_or(Stop::NotCopied)
    }

    /// The program counter of the frame just reached, with a return probe's change undone.
    pub fn return_address(&mut self) -> Result<u64, Stop> {
        let place = self.values[usize::from(Register::IP.0)];
        let mut address = self.get(Register::IP)?;
        let slot = match (self.processor(), place) {
            // Here the kernel knows a call by the stack pointer at its entry.
            (Processor::Arm64, _) => {
                address %= 1 << ADDRESS_WIDTHS[0];
                Some(self.get(Register::SP)?)
            }
            (_, Value::Slot(at)) => Some(at),
            _ => None,
        };
        let probes = &self.snapshot.probes;
        let original = probes.replaced.iter().find(|replaced| Some(replaced.0) == slot);
        Ok(original
            .filter(|_| address == probes.trampoline)
            .map_or(address, |&(_, original)| original))
    }

    /// Moves to the caller. False if the rule says that there is none.
    pub fn apply(&mut self, rule: &Rule) -> Result<bool, Stop> {
        if !rule
            .saved
            .iter()
            .any(|(register, how)| *register == Register::IP && *how != RegisterRule::Undefined)
        {
            return Ok(false);
        }
        let cfa = match rule.cfa {
            CfaRule::RegisterAndOffset { register, offset } => {
                self.get(self.known(register)?)?.wrapping_add_signed(offset)
            }
            CfaRule::Expression(expression) => self.evaluate(rule, expression, None)?,
        };
        let mut caller: [Value; Register::COUNT] =
            std::array::from_fn(|number| match Register(number as u8) {
                Register::SP => Value::Known(cfa),
                register if register.survives_calls(self.processor()) => self.values[number],
                _ => Value::Unknown,
            });
        for (register, how) in &rule.saved {
            caller[usize::from(register.0)] = match *how {
                RegisterRule::SameValue => self.values[usize::from(register.0)],
                RegisterRule::Offset(offset) => Value::Slot(cfa.wrapping_add_signed(offset)),
                RegisterRule::ValOffset(offset) => Value::Known(cfa.wrapping_add_signed(offset)),
                RegisterRule::Register(other) => self
                    .known(other)
                    .map_or(Value::Unknown, |other| self.values[usize::from(other.0)]),
                RegisterRule::Expression(at) => {
                    self.evaluate(rule, at, Some(cfa)).map_or(Value::Unknown, Value::Slot)
                }
                RegisterRule::ValExpression(at) => {
                    self.evaluate(rule, at, Some(cfa)).map_or(Value::Unknown, Value::Known)
                }
                RegisterRule::Constant(value) => Value::Known(value),
                RegisterRule::Undefined | RegisterRule::Architectural => Value::Unknown,
            };
        }
        self.values = caller;
        Ok(true)
    }

    fn evaluate(
        &mut self,
        rule: &Rule,
        at: UnwindExpression<usize>,
        cfa: Option<u64>,
    ) -> Result<u64, Stop> {
        let mut evaluation = rule.expression(at).ok_or(Stop::NoWayUp)?.evaluation(ENCODING);
        evaluation.set_max_iterations(MAX_OPERATIONS);
        if let Some(cfa) = cfa {
            evaluation.set_initial_value(cfa);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state {
                Ok(EvaluationResult::Complete) => break,
                Ok(EvaluationResult::RequiresRegister { register, .. }) => evaluation
                    .resume_with_register(gimli::Value::Generic(self.get(self.known(register)?)?)),
                Ok(EvaluationResult::RequiresMemory { address, size: 8, .. }) => {
                    evaluation.resume_with_memory(gimli::Value::Generic(self.load(address)?))
                }
                _ => return Err(Stop::NoWayUp),
            };
        }
        match evaluation.as_result() {
            [Piece { location: Location::Address { address }, .. }] => Ok(*address),
            _ => Err(Stop::NoWayUp),
        }
    }

    fn known(&self, register: gimli::Register) -> Result<Register, Stop> {
        Register::from_dwarf(self.processor(), register).ok_or(Stop::NoWayUp)
    }
}
