//! The flag columns (`dNh2.`): what the CPU was allowed to do when a record was written.

use std::sync::LazyLock;

const IRQS_OFF: u8 = 0x01;
const LAZY: u8 = 0x02;
const RESCHED: u8 = 0x04;
const HARDIRQ: u8 = 0x08;
const SOFTIRQ: u8 = 0x10;
const PREEMPT: u8 = 0x20;
const NMI: u8 = 0x40;
const BH_OFF: u8 = 0x80;

type Letters = &'static [(u8, u8)];

/// In each column, the first letter whose bits are all set is printed.
const MASKING: Letters = &[(b'D', IRQS_OFF | BH_OFF), (b'd', IRQS_OFF), (b'b', BH_OFF)];
const RESCHEDULING: Letters = &[
    (b'B', RESCHED | LAZY | PREEMPT),
    (b'N', RESCHED | PREEMPT),
    (b'L', LAZY | PREEMPT),
    (b'b', RESCHED | LAZY),
    (b'n', RESCHED),
    (b'l', LAZY),
    (b'p', PREEMPT),
];
const SERVING: Letters = &[
    (b'Z', NMI | HARDIRQ),
    (b'z', NMI),
    (b'H', HARDIRQ | SOFTIRQ),
    (b'h', HARDIRQ),
    (b's', SOFTIRQ),
];

/// The same three columns, for reading.
static BY_LETTER: [[Option<u8>; 256]; 3] =
    [by_letter(MASKING), by_letter(RESCHEDULING), by_letter(SERVING)];

const fn by_letter(mut letters: Letters) -> [Option<u8>; 256] {
    let mut table = [None; 256];
    table[b'.' as usize] = Some(0);
    while let [(letter, bits), rest @ ..] = letters {
        table[*letter as usize] = Some(*bits);
        letters = rest;
    }
    table
}

/// A binary record's `common_flags` and `common_preempt_count`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Flags {
    pub bits: u8,
    pub counts: u8,
}

impl Flags {
    pub fn irqs_off(self) -> bool {
        self.bits & IRQS_OFF != 0
    }

    pub fn bh_off(self) -> bool {
        self.bits & BH_OFF != 0
    }

    pub fn need_resched(self) -> bool {
        self.bits & (RESCHED | PREEMPT) != 0
    }

    pub fn lazy_resched(self) -> bool {
        self.bits & LAZY != 0
    }

    #[inline]
    pub fn hardirq(self) -> bool {
        self.bits & HARDIRQ != 0
    }

    #[inline]
    pub fn softirq(self) -> bool {
        self.bits & SOFTIRQ != 0
    }

    #[inline]
    pub fn nmi(self) -> bool {
        self.bits & NMI != 0
    }

    pub fn preempt_depth(self) -> u8 {
        self.counts & 0xf
    }

    pub fn migrate_disable(self) -> u8 {
        self.counts >> 4
    }

    /// Reads up to five columns, or the six or seven of the older real-time kernels, which give
    /// lazy rescheduling a column and a depth of its own.
    #[inline(always)]
    pub fn parse(columns: &[u8]) -> Option<Self> {
        let at = |index: usize| columns.get(index).copied().unwrap_or(b'.');
        let (lazy, serving, depth, migrate) = match columns.len() {
            1..=5 => (b'.', at(2), at(3), at(4)),
            6 | 7 => (at(2), at(3), at(4), at(6)),
            _ => return None,
        };
        let bits = |column: usize, letter: u8| BY_LETTER[column][usize::from(letter)];
        let count = |digit| match digit {
            b'.' => Some(0),
            _ => char::from(digit).to_digit(16).map(|count| count as u8),
        };
        // `X` is an architecture that cannot tell whether interrupts are off.
        let masking = if at(0) == b'X' { 0 } else { bits(0, at(0))? };
        let lazy = if lazy == b'.' { 0 } else { LAZY };
        Some(Self {
            bits: masking | bits(1, at(1))? | lazy | bits(2, serving)?,
            counts: count(depth)? | count(migrate)? << 4,
        })
    }

    /// The five columns that today's kernels print.
    #[inline]
    pub fn columns(self) -> [u8; 5] {
        static LETTERS: LazyLock<[[u8; 3]; 256]> = LazyLock::new(|| {
            std::array::from_fn(|bits| Flags { bits: bits as u8, counts: 0 }.letters())
        });
        let [masking, rescheduling, serving] = LETTERS[usize::from(self.bits)];
        let digit = |count: u8| b".123456789abcdef"[usize::from(count)];
        [masking, rescheduling, serving, digit(self.preempt_depth()), digit(self.migrate_disable())]
    }

    fn letters(self) -> [u8; 3] {
        let letter = |letters: Letters| {
            letters.iter().find(|(_, bits)| self.bits & bits == *bits).map_or(b'.', |found| found.0)
        };
        [MASKING, RESCHEDULING, SERVING].map(letter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_width_reads_as_the_same_state() {
        let columns = |text: &str| Flags::parse(text.as_bytes()).map(Flags::columns);
        assert_eq!(columns("dNh2"), Some(*b"dNh2."));
        assert_eq!(columns("DnHa3"), Some(*b"DnHa3"));
        assert_eq!(columns("dn.h512"), Some(*b"dnh52"));
        assert_eq!(columns("d.Ls1.."), Some(*b"dls1."));
        assert_eq!(columns("x:y"), None);
    }
}
