//! One instruction. All have four bytes, so a mask tells the few sorts that matter.

use crate::code::Condition;
use crate::elf::Elf;

/// The parts of a condition on a register, above its number and the number of its highest tested
/// bit. `bpf/call_arm64.h` reads them.
const ON_REGISTER: u16 = 0x8000;
const ON_ONE_BIT: u16 = 0x4000;
const IF_NOT_ZERO: u16 = 0x2000;

#[derive(Clone, Copy)]
pub(crate) struct Word {
    pub address: u64,
    pub bits: u32,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Branch {
    /// With its target, if it is direct.
    Call(Option<u64>),
    Jump(u64, Condition),
    /// To the address in this register.
    Computed(u8),
    Return,
    /// A trap, or no instruction at all.
    Stop,
}

impl Word {
    pub fn at(elf: &Elf, address: u64) -> Option<Self> {
        let bytes = elf.code(address).filter(|_| address.is_multiple_of(4))?;
        Some(Self { address, bits: u32::from_le_bytes(bytes) })
    }

    /// The words of `code`, which starts at the address.
    pub fn all(address: u64, code: &[u8]) -> Vec<Self> {
        let words = code.as_chunks().0.iter().zip((address..).step_by(4));
        words.map(|(&bytes, address)| Self { address, bits: u32::from_le_bytes(bytes) }).collect()
    }

    pub fn is(self, mask: u32, pattern: u32) -> bool {
        self.bits & mask == pattern
    }

    pub fn field(self, lowest: u32, width: u32) -> u32 {
        self.bits >> lowest & ((1 << width) - 1)
    }

    pub fn signed(self, lowest: u32, width: u32) -> i64 {
        ((self.bits << (32 - lowest - width)) as i32 >> (32 - width)).into()
    }

    /// The register that it writes, loads, stores or tests.
    pub fn target(self) -> u8 {
        self.field(0, 5) as u8
    }

    /// The register that it reads first, or takes an address from.
    pub fn base(self) -> u8 {
        self.field(5, 5) as u8
    }

    /// The address that a field gives as a number of words from here.
    fn relative(self, lowest: u32, width: u32) -> u64 {
        self.address.wrapping_add_signed(4 * self.signed(lowest, width))
    }

    pub fn branch(self) -> Option<Branch> {
        let on_register = |bit: u32, sort: u16| {
            let negated = if self.field(24, 1) == 1 { IF_NOT_ZERO } else { 0 };
            Condition(ON_REGISTER | sort | negated | (bit as u16) << 5 | u16::from(self.target()))
        };
        Some(if self.is(0xfc00_0000, 0x9400_0000) {
            Branch::Call(Some(self.relative(0, 26)))
        } else if self.is(0xfc00_0000, 0x1400_0000) {
            Branch::Jump(self.relative(0, 26), Condition::ALWAYS)
        } else if self.is(0xff00_0000, 0x5400_0000) {
            Branch::Jump(self.relative(5, 19), Condition(self.field(0, 4) as u16))
        } else if self.is(0x7e00_0000, 0x3400_0000) {
            Branch::Jump(self.relative(5, 19), on_register(self.field(31, 1) << 5 | 31, 0))
        } else if self.is(0x7e00_0000, 0x3600_0000) {
            let bit = self.field(31, 1) << 5 | self.field(19, 5);
            Branch::Jump(self.relative(5, 14), on_register(bit, ON_ONE_BIT))
        } else if self.is(0xfe00_0000, 0xd600_0000) {
            // Each of these also has forms that check a signature first.
            match self.field(21, 3) {
                1 => Branch::Call(None),
                2 if self.base() >= 30 => Branch::Return,
                0 | 2 => Branch::Computed(self.base()),
                _ => Branch::Stop,
            }
        } else if self.is(0xffff_0000, 0) || self.is(0xff80_0003, 0xd400_0000) {
            Branch::Stop
        } else {
            return None;
        })
    }

    pub fn call_target(self) -> Option<u64> {
        if let Branch::Call(to) = self.branch()? { to } else { None }
    }

    /// The address that `adr` takes.
    pub fn near_address(self) -> Option<u64> {
        let low = u64::from(self.field(29, 2));
        self.is(0x9f00_0000, 0x1000_0000).then(|| self.relative(5, 19).wrapping_add(low))
    }

    /// The page that `adrp` takes.
    pub fn page(self) -> Option<u64> {
        let pages = self.signed(5, 19) << 2 | i64::from(self.field(29, 2));
        self.is(0x9f00_0000, 0x9000_0000)
            .then(|| (self.address & !0xfff).wrapping_add_signed(pages << 12))
    }

    /// The address of the constant that it loads from among the code, and its size.
    pub fn literal(self) -> Option<(u64, u64)> {
        let is_word = self.field(26, 1) == 0 && self.field(31, 1) == 1;
        let size = if is_word { 4 } else { 4 << self.field(30, 2) };
        self.is(0x3b00_0000, 0x1800_0000).then(|| (self.relative(5, 19), size))
    }

    /// What `add` or `sub` adds to a 64-bit register, if that is a constant.
    pub fn addend(self) -> Option<i64> {
        let size = i64::from(self.field(10, 12)) << (12 * self.field(22, 1));
        self.is(0xbf80_0000, 0x9100_0000).then(|| if self.field(30, 1) == 1 { -size } else { size })
    }

    /// For a load or a store of a 64-bit register, the constant that it adds to its base.
    pub fn plain_offset(self) -> Option<i64> {
        self.is(0xff80_0000, 0xf900_0000).then(|| 8 * i64::from(self.field(10, 12)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn branches_are_told_apart() {
        let cases = [
            (0x97ff_fffe, Some(Branch::Call(Some(0xff8)))),
            (0xd63f_0020, Some(Branch::Call(None))),
            (0x1400_0004, Some(Branch::Jump(0x1010, Condition::ALWAYS))),
            (0x54ff_ffec, Some(Branch::Jump(0xffc, Condition(12)))),
            // cbnz w3, and tbz x2, #33.
            (0x3500_0043, Some(Branch::Jump(0x1008, Condition(0xa000 | 31 << 5 | 3)))),
            (0xb608_0042, Some(Branch::Jump(0x1008, Condition(0xc000 | 33 << 5 | 2)))),
            (0xd61f_0220, Some(Branch::Computed(17))),
            // ret, retaa, brk, svc and nop.
            (0xd65f_03c0, Some(Branch::Return)),
            (0xd65f_0bff, Some(Branch::Return)),
            (0xd420_7d00, Some(Branch::Stop)),
            (0xd400_0001, None),
            (0xd503_201f, None),
        ];
        for (bits, branch) in cases {
            assert_eq!(Word { address: 0x1000, bits }.branch(), branch, "{bits:x}");
        }
    }
}
