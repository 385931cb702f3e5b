//! How the traced machine lays out numbers.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Abi {
    pub big_endian: bool,
    /// The size of the kernel's `long`: 4 or 8.
    pub long: usize,
}

impl Abi {
    pub const NATIVE: Self =
        Self { big_endian: cfg!(target_endian = "big"), long: size_of::<usize>() };

    /// The number of `size` bytes at `offset`. `None` past the end, or for a size that no integer has.
    #[inline]
    pub fn uint(self, bytes: &[u8], offset: usize, size: usize) -> Option<u64> {
        let bytes = bytes.get(offset..)?;
        let little = match size {
            1 => u64::from(*bytes.first()?),
            2 => u16::from_le_bytes(*bytes.first_chunk()?).into(),
            4 => u32::from_le_bytes(*bytes.first_chunk()?).into(),
            8 => u64::from_le_bytes(*bytes.first_chunk()?),
            _ => return None,
        };
        Some(if self.big_endian { little.swap_bytes() >> (64 - 8 * size) } else { little })
    }

    /// Appends the low `size` bytes of `value`.
    pub fn put(self, out: &mut Vec<u8>, value: u64, size: usize) {
        if self.big_endian {
            out.extend_from_slice(&value.to_be_bytes()[8 - size..]);
        } else {
            out.extend_from_slice(&value.to_le_bytes()[..size]);
        }
    }
}

/// Up to the first NUL.
#[inline]
pub fn c_string(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]
}
