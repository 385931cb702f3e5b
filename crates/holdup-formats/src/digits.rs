//! Padded numbers and short copies without `std::fmt` or a call to `memcpy`, which would take most
//! of the time of printing a trace. Each appends a block of fixed size and takes back the excess.

const BLOCK: usize = 32;

/// Text that is copied often.
pub struct Short {
    /// Padded to at least a block.
    bytes: Vec<u8>,
    length: usize,
}

impl Short {
    pub fn new(mut bytes: Vec<u8>) -> Self {
        let length = bytes.len();
        bytes.resize(length.max(BLOCK), 0);
        Self { bytes, length }
    }

    #[inline]
    pub fn append_to(&self, out: &mut Vec<u8>) {
        let end = out.len() + self.length;
        match <&[u8; BLOCK]>::try_from(&self.bytes[..]) {
            Ok(block) => out.extend_from_slice(block),
            Err(_) => out.extend_from_slice(&self.bytes),
        }
        out.truncate(end);
    }
}

#[inline]
pub fn fill(out: &mut Vec<u8>, count: usize, byte: u8) {
    let end = out.len() + count;
    out.extend_from_slice(&[byte; BLOCK]);
    if count <= BLOCK { out.truncate(end) } else { out.resize(end, byte) }
}

/// The eight decimal digits of a value below 100,000,000, the first in the lowest byte.
#[inline]
fn eight_digits(value: u64) -> u64 {
    let halves = (value / 10_000) | (value % 10_000) << 32;
    let hundreds = ((halves * 10_486) >> 20) & 0x0000_007f_0000_007f;
    let pairs = hundreds | (halves - 100 * hundreds) << 16;
    let tens = ((pairs * 103) >> 10) & 0x000f_000f_000f_000f;
    tens | (pairs - 10 * tens) << 8
}

#[inline]
pub fn decimal(out: &mut Vec<u8>, value: u64, width: usize, padding: u8) {
    if value >= 100_000_000 {
        return long_decimal(out, value, width, padding);
    }
    let digits = eight_digits(value);
    let zeros = (digits | 1 << 56).trailing_zeros() as usize / 8;
    if width > 1 {
        fill(out, width.saturating_sub(8 - zeros), padding);
    }
    out.extend_from_slice(&((digits | u64::from_le_bytes([b'0'; 8])) >> (8 * zeros)).to_le_bytes());
    out.truncate(out.len() - zeros);
}

fn long_decimal(out: &mut Vec<u8>, value: u64, width: usize, padding: u8) {
    decimal(out, value / 100_000_000, width.saturating_sub(8), padding);
    decimal(out, value % 100_000_000, 8, b'0');
}

/// Filled with zeros.
#[inline]
pub fn hex(out: &mut Vec<u8>, value: u64, width: usize) {
    let length = (value | 1).ilog2() as usize / 4 + 1;
    if width > 1 {
        fill(out, width.saturating_sub(length), b'0');
    }
    let eight = |half: u64| {
        let quarters = (half | half << 16) & 0x0000_ffff_0000_ffff;
        let bytes = (quarters | quarters << 8) & 0x00ff_00ff_00ff_00ff;
        let nibbles = (bytes | bytes << 4) & 0x0f0f_0f0f_0f0f_0f0f;
        let letters = (nibbles + 0x0606_0606_0606_0606) >> 4 & 0x0101_0101_0101_0101;
        u128::from(nibbles + 0x3030_3030_3030_3030 + letters * u64::from(b'a' - b'0' - 10))
    };
    let first = value << (64 - 4 * length);
    out.extend_from_slice(&(eight(first >> 32) << 64 | eight(first & 0xffff_ffff)).to_be_bytes());
    out.truncate(out.len() - 16 + length);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_print_as_the_library_prints_them() {
        let edges = (0..20).flat_map(|power| [10u64.pow(power) - 1, 10u64.pow(power)]);
        let spread = (0..20_000u64).map(|n| n.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (n % 64));
        for (index, value) in edges.chain(0..10_000).chain(spread).chain([u64::MAX]).enumerate() {
            let (width, mut out) = (index % 61, Vec::new());
            decimal(&mut out, value, width, b' ');
            hex(&mut out, value, width);
            assert_eq!(String::from_utf8(out).unwrap(), format!("{value:width$}{value:0width$x}"));
        }
    }
}
