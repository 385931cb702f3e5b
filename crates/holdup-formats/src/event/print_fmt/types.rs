//! C's integer types and its rules for mixing them.

use crate::Abi;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Type {
    /// 1, 2, 4 or 8.
    pub size: usize,
    pub signed: bool,
}

impl Type {
    pub const INT: Self = Self { size: 4, signed: true };

    pub fn pointer(abi: Abi) -> Self {
        Self { size: abi.long, signed: false }
    }

    /// The type that words such as `unsigned long` or `u32` name, if it is a known one.
    pub fn named(words: &[&[u8]], abi: Abi) -> Option<Self> {
        let count = |word: &str| words.iter().filter(|known| **known == word.as_bytes()).count();
        let size = match count("long") {
            _ if count("char") > 0 => 1,
            _ if count("short") > 0 => 2,
            1 => abi.long,
            2 => 8,
            _ if count("int") + count("unsigned") + count("signed") > 0 => 4,
            _ => return words.iter().find_map(|word| Self::typedef(word, abi)),
        };
        Some(Self { size, signed: count("unsigned") == 0 })
    }

    fn typedef(word: &[u8], abi: Abi) -> Option<Self> {
        let (size, signed) = match word.strip_prefix(b"__").unwrap_or(word) {
            b"u8" | b"uint8_t" | b"bool" => (1, false),
            b"s8" | b"int8_t" => (1, true),
            b"u16" | b"uint16_t" | b"be16" | b"le16" | b"umode_t" => (2, false),
            b"s16" | b"int16_t" => (2, true),
            b"u32" | b"uint32_t" | b"be32" | b"le32" | b"gfp_t" | b"dev_t" | b"uint" => (4, false),
            b"s32" | b"int32_t" | b"pid_t" => (4, true),
            b"u64" | b"uint64_t" | b"be64" | b"le64" | b"sector_t" => (8, false),
            b"s64" | b"int64_t" | b"loff_t" | b"ktime_t" => (8, true),
            b"size_t" | b"uintptr_t" | b"ulong" => (abi.long, false),
            b"ssize_t" => (abi.long, true),
            _ => return None,
        };
        Some(Self { size, signed })
    }

    /// The value as this type holds it, extended to 64 bits.
    #[inline]
    pub fn wrap(self, value: i64) -> i64 {
        let spare = 64 - 8 * self.size;
        if self.signed {
            value << spare >> spare
        } else {
            ((value as u64) << spare >> spare) as i64
        }
    }

    pub fn promoted(self) -> Self {
        if self.size < 4 { Self::INT } else { self }
    }

    /// The type in which an operator works on the two.
    pub fn common(self, other: Self) -> Self {
        let (a, b) = (self.promoted(), other.promoted());
        match a.size.cmp(&b.size) {
            std::cmp::Ordering::Less => b,
            std::cmp::Ordering::Equal => Self { size: a.size, signed: a.signed && b.signed },
            std::cmp::Ordering::Greater => a,
        }
    }
}
