//! What a run of instructions does to the registers and the stack, in terms of how it found them.

use holdup_model::Processor::X86_64;
use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register as Iced};

use super::Register;

/// What a register held at the start of the run, plus a constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Sum(pub Register, pub i64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Value {
    Unknown,
    Sum(Sum),
    /// What was in memory there at the start of the run.
    Loaded(Sum),
}

impl Value {
    pub fn initial(register: Register) -> Self {
        Self::Sum(Sum(register, 0))
    }

    pub fn sum(self) -> Option<Sum> {
        if let Self::Sum(sum) = self { Some(sum) } else { None }
    }

    fn plus(self, more: i64) -> Self {
        let added = self.sum().and_then(|Sum(base, by)| Some(Sum(base, by.checked_add(more)?)));
        // No frame is this large, and the bound keeps all later arithmetic from overflowing.
        added.filter(|sum| sum.1.unsigned_abs() < 1 << 40).map_or(Self::Unknown, Self::Sum)
    }
}

/// More than a function saves. Later stores are its variables.
const MAX_STORES: usize = 32;

#[derive(Clone)]
pub(super) struct State {
    registers: [Value; 16],
    /// The words that were written to the stack.
    pub stores: Vec<(Sum, Value)>,
}

impl State {
    pub fn new() -> Self {
        let registers = std::array::from_fn(|number| Value::initial(Register(number as u8)));
        Self { registers, stores: Vec::new() }
    }

    pub fn get(&self, register: Register) -> Value {
        self.registers[usize::from(register.0)]
    }

    fn set(&mut self, register: Register, value: Value) {
        self.registers[usize::from(register.0)] = value;
    }

    pub fn load(&self, address: Value) -> Value {
        let Some(address) = address.sum() else { return Value::Unknown };
        let stored = self.stores.iter().find(|store| store.0 == address);
        stored.map_or(Value::Loaded(address), |store| store.1)
    }

    fn store(&mut self, address: Value, value: Value) {
        let Some(address) = address.sum() else { return };
        self.stores.retain(|store| store.0 != address);
        if self.stores.len() < MAX_STORES {
            self.stores.push((address, value));
        }
    }

    fn pop(&mut self, into: Register) {
        let sp = self.get(Register::SP);
        self.set(Register::SP, sp.plus(8));
        self.set(into, self.load(sp));
    }

    /// The instruction's memory operand, if it is a register plus a constant.
    fn address(&self, instruction: &Instruction) -> Value {
        let base = numbered(instruction.memory_base()).filter(|_| {
            instruction.memory_index() == Iced::None && !instruction.has_segment_prefix()
        });
        base.map_or(Value::Unknown, |base| {
            self.get(base).plus(instruction.memory_displacement64() as i64)
        })
    }

    /// A call is taken to return, with the stack as it was.
    pub fn run(&mut self, instruction: &Instruction, details: &mut InstructionInfoFactory) {
        let [to, from] = [0, 1].map(|operand| numbered(instruction.op_register(operand)));
        let constant = instruction.try_immediate(1).ok().map(|constant| constant as i64);
        let in_memory = |operand| instruction.op_kind(operand) == OpKind::Memory;
        match (instruction.mnemonic(), to, from, constant) {
            (Mnemonic::Call, ..) => {
                let lost = (0..16)
                    .map(Register)
                    .filter(|it| !it.survives_calls(X86_64) && *it != Register::SP);
                lost.for_each(|register| self.set(register, Value::Unknown));
            }
            (Mnemonic::Push | Mnemonic::Pushfq, pushed, ..) => {
                let value = pushed.map_or(Value::Unknown, |register| self.get(register));
                self.set(Register::SP, self.get(Register::SP).plus(-8));
                self.store(self.get(Register::SP), value);
            }
            (Mnemonic::Pop, Some(to), ..) => self.pop(to),
            (Mnemonic::Pop | Mnemonic::Popfq, ..) => {
                self.set(Register::SP, self.get(Register::SP).plus(8))
            }
            (Mnemonic::Leave, ..) => {
                self.set(Register::SP, self.get(Register::BP));
                self.pop(Register::BP);
            }
            (Mnemonic::Add, Some(to), _, Some(by)) => self.set(to, self.get(to).plus(by)),
            (Mnemonic::Sub, Some(to), _, Some(by)) => self.set(to, self.get(to).plus(-by)),
            (Mnemonic::Lea, Some(to), ..) => self.set(to, self.address(instruction)),
            (Mnemonic::Mov, Some(to), Some(from), _) => self.set(to, self.get(from)),
            (Mnemonic::Mov, Some(to), ..) if in_memory(1) => {
                self.set(to, self.load(self.address(instruction)))
            }
            (Mnemonic::Mov, _, Some(from), _) if in_memory(0) => {
                self.store(self.address(instruction), self.get(from))
            }
            _ => {
                for used in details.info(instruction).used_registers() {
                    let is_read = matches!(used.access(), OpAccess::Read | OpAccess::CondRead);
                    if let Some(register) = numbered(used.register().full_register())
                        && !is_read
                    {
                        self.set(register, Value::Unknown);
                    }
                }
            }
        }
    }
}

/// `None` for anything but a whole general register.
fn numbered(register: Iced) -> Option<Register> {
    const DWARF_NUMBERS: [u8; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
    register.is_gpr64().then(|| Register(DWARF_NUMBERS[register.number()]))
}
