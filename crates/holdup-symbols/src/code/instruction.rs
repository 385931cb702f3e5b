//! What the search for exits needs to know about an instruction, on any processor.

/// Why the exits of a function are not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    NoExtent,
    Undecodable,
    HoldsData,
    ExitCannotBeProbed,
}

impl Doubt {
    /// It completes a sentence that starts with the function's name.
    pub fn reason(self) -> &'static str {
        match self {
            Self::NoExtent => "has no size in the symbol or unwind tables",
            Self::Undecodable => "has code that cannot be decoded with certainty",
            Self::HoldsData => "has data among its code",
            Self::ExitCannotBeProbed => "ends in an instruction that the kernel cannot probe",
        }
    }
}

/// Where a function's entry is probed. The stack pointer there is the one at its first byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub address: u64,
    /// The kernel emulates a few instructions, and single-steps the rest, which takes a second trap.
    pub is_emulated: bool,
}

/// When a jump is taken, as the processor encodes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Condition(pub u16);

impl Condition {
    pub const ALWAYS: Self = Self(16);
}

/// `base + index * scale + displacement`, or the word at that address. Registers have DWARF's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operand {
    pub base: Option<u8>,
    pub index: Option<u8>,
    pub scale: u8,
    pub displacement: i32,
    pub is_in_memory: bool,
}

pub(super) struct Instruction {
    pub address: u64,
    pub end: u64,
    pub flow: Flow,
    pub can_be_probed: bool,
    pub is_emulated: bool,
    /// It leaves the stack pointer alone, and uses no memory but the stack and the file's variables.
    pub is_quick: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Flow {
    Next,
    Padding,
    /// With its target, if it is direct.
    Call(Option<u64>),
    Stop,
    Return,
    Jump {
        to: u64,
        condition: Condition,
        may_go_on: bool,
    },
    /// With those of its cases that lie in another piece of code.
    Table(Vec<u64>),
    /// `slot` is the operand's address, if that is fixed.
    Computed {
        operand: Operand,
        slot: Option<u64>,
        ends_epilogue: bool,
    },
    /// It may lead anywhere, as by running off the function's end.
    Unknown,
}

impl Instruction {
    pub fn goes_on(&self) -> bool {
        matches!(
            self.flow,
            Flow::Next | Flow::Padding | Flow::Call(_) | Flow::Jump { may_go_on: true, .. }
        )
    }
}
