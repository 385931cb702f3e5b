//! A position in a line. A method that finds nothing leaves the position as it was.

use holdup_model::Tid;

/// The bytes not yet read.
#[derive(Clone, Copy, Debug)]
pub struct Cursor<'a>(pub &'a [u8]);

#[inline(always)]
pub fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

static IN_SYMBOL: [bool; 256] = {
    let mut table = [false; 256];
    let mut byte = 0;
    while byte < 128 {
        table[byte as usize] =
            u8::is_ascii_alphanumeric(&byte) || matches!(byte, b'_' | b'.' | b'$');
        byte += 1;
    }
    table
};

/// How many of eight bytes are `is_word` before the first that is not, without a branch.
#[inline(always)]
fn word_length(chunk: [u8; 8]) -> usize {
    let each = |byte: u8| u64::from_le_bytes([byte; 8]);
    let bytes = u64::from_le_bytes(chunk);
    // Sets the top bit of each byte that is in the range. No sum carries into the next byte.
    let within = |ascii: u64, first: u8, last: u8| {
        (ascii + each(0x80 - first)) & !(ascii + each(0x7f - last))
    };
    let ascii = bytes & each(0x7f);
    let words = within(ascii, b'0', b'9')
        | within(ascii | each(0x20), b'a', b'z')
        | within(ascii, b'_', b'_');
    ((!words | bytes) & each(0x80)).trailing_zeros() as usize / 8
}

impl<'a> Cursor<'a> {
    #[inline(always)]
    pub fn peek(&self) -> Option<u8> {
        self.0.first().copied()
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline(always)]
    pub fn eat<const N: usize>(&mut self, prefix: &[u8; N]) -> bool {
        self.expect(prefix).is_some()
    }

    #[inline(always)]
    pub fn expect<const N: usize>(&mut self, prefix: &[u8; N]) -> Option<()> {
        let (first, rest) = self.0.split_first_chunk::<N>()?;
        (first == prefix).then(|| self.0 = rest)
    }

    #[inline(always)]
    pub fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> &'a [u8] {
        let end = self.0.iter().position(|&byte| !wanted(byte)).unwrap_or(self.0.len());
        let taken;
        (taken, self.0) = self.0.split_at(end);
        taken
    }

    /// Skips spaces and tabs.
    #[inline(always)]
    pub fn blanks(&mut self) -> &mut Self {
        while let [b' ' | b'\t', rest @ ..] = self.0 {
            self.0 = rest;
            match rest.first() {
                Some(b'!'..) | None => break,
                Some(_) => _ = self.spaces(),
            }
        }
        self
    }

    /// Skips spaces, eight at a time because traces are mostly padding, and counts them.
    #[inline(always)]
    pub fn spaces(&mut self) -> usize {
        let before = self.0.len();
        while let Some(chunk) = self.0.first_chunk() {
            let others = u64::from_le_bytes(*chunk) ^ u64::from_le_bytes([b' '; 8]);
            self.0 = &self.0[others.trailing_zeros() as usize / 8..];
            if others != 0 {
                return before - self.0.len();
            }
        }
        self.take_while(|byte| byte == b' ');
        before - self.0.len()
    }

    /// Up to the next blank.
    #[inline(always)]
    pub fn token(&mut self) -> &'a [u8] {
        self.take_while(|byte| byte != b' ' && byte != b'\t')
    }

    /// A kernel symbol's name.
    #[inline(always)]
    pub fn symbol(&mut self) -> &'a [u8] {
        let mut length = 0;
        // The last piece overlaps the one before.
        while let Some(at) = self.0.len().checked_sub(8).map(|last| last.min(length))
            && let Some(&chunk) = self.0[at..].first_chunk()
        {
            length = at + word_length(chunk);
            if length < at + 8 || length == self.0.len() {
                break;
            }
        }
        while self.0.get(length).is_some_and(|&byte| IN_SYMBOL[usize::from(byte)]) {
            length += 1;
        }
        let name;
        (name, self.0) = self.0.split_at(length);
        name
    }

    /// What comes before `end`, which is skipped.
    #[inline(always)]
    pub fn until(&mut self, end: u8) -> Option<&'a [u8]> {
        let (taken, rest) = self.0.split_at(memchr::memchr(end, self.0)?);
        self.0 = &rest[1..];
        Some(taken)
    }

    /// What comes before `end`, which is skipped.
    pub fn until_text(&mut self, end: &[u8]) -> Option<&'a [u8]> {
        let (taken, rest) = self.0.split_at(memchr::memmem::find(self.0, end)?);
        self.0 = &rest[end.len()..];
        Some(taken)
    }

    #[inline(always)]
    pub fn number(&mut self) -> Option<u64> {
        /// No number of so many digits overflows.
        const SAFE: usize = 19;
        let (mut value, mut rest) = (0u64, self.0);
        while let [digit @ b'0'..=b'9', after @ ..] = rest {
            (value, rest) = (value.wrapping_mul(10).wrapping_add((digit - b'0').into()), after);
        }
        match self.0.len() - rest.len() {
            0 => None,
            1..=SAFE => {
                self.0 = rest;
                Some(value)
            }
            _ => self.digits(10),
        }
    }

    #[inline(always)]
    pub fn small(&mut self) -> Option<u32> {
        let mut ahead = *self;
        let number = ahead.number()?.try_into().ok()?;
        *self = ahead;
        Some(number)
    }

    /// Hexadecimal digits, without `0x`.
    #[inline(always)]
    pub fn hex(&mut self) -> Option<u64> {
        self.digits(16)
    }

    #[inline(always)]
    fn digits(&mut self, radix: u32) -> Option<u64> {
        let (mut value, mut length) = (0u64, 0);
        while let Some(digit) = self.0.get(length).and_then(|&b| char::from(b).to_digit(radix)) {
            // Fifteen digits cannot overflow.
            value = match length {
                ..15 => value * u64::from(radix) + u64::from(digit),
                _ => value.checked_mul(radix.into())?.checked_add(digit.into())?,
            };
            length += 1;
        }
        self.0 = &self.0[length..];
        (length > 0).then_some(value)
    }

    /// Decimal or `0x`, with or without a sign. Values past `i64::MAX` wrap, as in C.
    pub fn integer(&mut self) -> Option<i64> {
        let mut ahead = *self;
        let negative = ahead.eat(b"-");
        let value = if ahead.eat(b"0x") { ahead.hex() } else { ahead.number() }? as i64;
        *self = ahead;
        Some(if negative { value.wrapping_neg() } else { value })
    }

    /// `12.345` or `12`, multiplied by `scale`, which is a power of ten.
    #[inline(always)]
    pub fn decimal(&mut self, scale: u64) -> Option<u64> {
        let whole = self.number()?;
        Some(whole.saturating_mul(scale).saturating_add(self.fraction(scale).unwrap_or(0)))
    }

    /// `.345`, multiplied by `scale`, which is a power of ten.
    #[inline(always)]
    pub fn fraction(&mut self, mut scale: u64) -> Option<u64> {
        if !matches!(self.0, [b'.', b'0'..=b'9', ..]) {
            return None;
        }
        self.0 = &self.0[1..];
        // The kernel prints three or six digits.
        let mut value = 0;
        while let [a @ b'0'..=b'9', b @ b'0'..=b'9', c @ b'0'..=b'9', rest @ ..] = self.0
            && scale >= 1_000
        {
            scale /= 1_000;
            value += (u64::from(a - b'0') * 100 + u64::from(b - b'0') * 10 + u64::from(c - b'0'))
                * scale;
            self.0 = rest;
        }
        while let [digit @ b'0'..=b'9', rest @ ..] = self.0 {
            scale /= 10;
            value += u64::from(digit - b'0') * scale;
            self.0 = rest;
        }
        Some(value)
    }

    /// The rest as a name, `separator` and a thread id: `kworker/0:1-25`.
    #[inline]
    pub fn task(self, separator: u8) -> Option<(&'a [u8], Tid)> {
        let text = self.0.trim_ascii();
        let split = text.iter().rposition(|byte| !byte.is_ascii_digit())?;
        let tid = Cursor(&text[split + 1..]).small()?;
        (text[split] == separator).then_some((&text[..split], Tid(tid)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_symbol_ends_at_any_byte_that_cannot_be_in_one() {
        for (byte, at) in (0..=u8::MAX).flat_map(|byte| (0..20).map(move |at| (byte, at))) {
            let mut text = *b"Az_09aZ_name_of_20_b";
            text[at] = byte;
            let goes_on = byte.is_ascii_alphanumeric() || b"_.$".contains(&byte);
            assert_eq!(Cursor(&text).symbol().len(), if goes_on { text.len() } else { at });
        }
    }
}
