//! Padded numbers without `std::fmt`, which would take most of the time of printing a trace.

#[inline]
pub fn decimal(out: &mut Vec<u8>, value: u64, width: usize, fill: u8) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value).as_bytes();
    out.resize(out.len() + width.saturating_sub(digits.len()), fill);
    out.extend_from_slice(digits);
}

/// Filled with zeros.
#[inline]
pub fn hex(out: &mut Vec<u8>, value: u64, width: usize) {
    let length = (value | 1).ilog2() as usize / 4 + 1;
    out.resize(out.len() + width.saturating_sub(length), b'0');
    out.extend((0..length).rev().map(|at| b"0123456789abcdef"[(value >> (4 * at)) as usize % 16]));
}
