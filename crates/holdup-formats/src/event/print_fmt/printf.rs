//! The kernel's dialect of printf.

use std::io::Write;
use std::net::{Ipv4Addr, Ipv6Addr};

use super::Type;
use crate::Abi;
use crate::digits::{Short, decimal, hex};
use crate::event::Kernel;
use crate::text::Cursor;

/// No line of the kernel's is longer, and a file must not be able to ask for more.
const MAX_WIDTH: usize = 4096;

/// Where the values come from: expressions, or a `trace_printk` record.
pub trait Arguments {
    fn int(&mut self, size: usize) -> Option<i64>;

    fn string(&mut self, out: &mut Vec<u8>) -> Option<()>;

    /// For the kinds of `%p` that print what is pointed to, such as `%pI4`.
    fn pointee(&mut self, kind: &[u8], width: usize, out: &mut Vec<u8>) -> Option<()>;
}

pub struct Template {
    /// Each with the text before it.
    conversions: Vec<(Short, Conversion)>,
    tail: Vec<u8>,
}

#[derive(Clone, Copy)]
enum Count {
    Absent,
    Fixed(usize),
    Argument,
}

struct Conversion {
    letter: u8,
    /// What follows `%p`.
    kind: Box<[u8]>,
    size: usize,
    width: Count,
    precision: Count,
    /// `%d`, `%u`, `%x` or `%s`, without flags, width or precision.
    is_plain: bool,
    left: bool,
    zeros: bool,
    prefixed: bool,
    /// What a number that is not negative starts with.
    sign: &'static [u8],
}

impl Template {
    pub fn parse(text: &[u8], abi: Abi) -> Option<Self> {
        let mut at = Cursor(text);
        let (mut conversions, mut tail) = (Vec::new(), Vec::new());
        while let Some(plain) = at.until(b'%') {
            tail.extend_from_slice(plain);
            if at.eat(b"%") {
                tail.push(b'%');
            } else {
                conversions.push((
                    Short::new(std::mem::take(&mut tail)),
                    Conversion::parse(&mut at, abi)?,
                ));
            }
        }
        tail.extend_from_slice(at.0);
        Some(Self { conversions, tail })
    }

    pub fn print(
        &self,
        values: &mut impl Arguments,
        kernel: &Kernel,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        let limit = out.len() + 256 * MAX_WIDTH;
        for (before, conversion) in &self.conversions {
            before.append_to(out);
            conversion.print(values, kernel, out).filter(|()| out.len() < limit)?;
        }
        out.extend_from_slice(&self.tail);
        Some(())
    }
}

impl Conversion {
    fn parse(at: &mut Cursor<'_>, abi: Abi) -> Option<Self> {
        let flags = at.take_while(|byte| b"-+ #0".contains(&byte));
        let count = |at: &mut Cursor<'_>| match at.small() {
            Some(fixed) => Count::Fixed((fixed as usize).min(MAX_WIDTH)),
            None if at.eat(b"*") => Count::Argument,
            None => Count::Absent,
        };
        let width = count(at);
        let precision = if at.eat(b".") { count(at) } else { Count::Absent };
        let size = match at.take_while(|byte| b"hlLzZt".contains(&byte)) {
            b"" => 4,
            b"hh" => 1,
            b"h" => 2,
            b"ll" | b"L" => 8,
            _ => abi.long,
        };
        let letter = *at.0.split_off_first().filter(|letter| b"diuxXocsp".contains(letter))?;
        let kind = at.take_while(|byte| letter == b'p' && byte.is_ascii_alphanumeric()).into();
        let has = |flag| flags.contains(&flag);
        let sign: &[u8] =
            [b"+", b" "].into_iter().find(|sign| has(sign[0])).map_or(b"", |sign| sign);
        let (left, zeros, prefixed) = (has(b'-'), has(b'0'), has(b'#'));
        let is_plain = flags.is_empty()
            && b"duxs".contains(&letter)
            && matches!((width, precision), (Count::Absent, Count::Absent));
        Some(Self { letter, kind, size, width, precision, is_plain, left, zeros, prefixed, sign })
    }

    #[inline]
    fn print(&self, values: &mut impl Arguments, kernel: &Kernel, out: &mut Vec<u8>) -> Option<()> {
        // Nearly all conversions are as simple as these.
        if self.is_plain {
            match self.letter {
                b's' => return values.string(out),
                b'x' => {
                    return values.int(self.size).map(|value| hex(out, self.unsigned(value), 0));
                }
                b'u' => {
                    return values
                        .int(self.size)
                        .map(|value| decimal(out, self.unsigned(value), 0, 0));
                }
                _ => {
                    let value = Type { size: self.size, signed: true }.wrap(values.int(self.size)?);
                    if value < 0 {
                        out.push(b'-');
                    }
                    decimal(out, value.unsigned_abs(), 0, 0);
                    return Some(());
                }
            }
        }
        self.padded(values, kernel, out)
    }

    #[inline]
    fn unsigned(&self, value: i64) -> u64 {
        Type { size: self.size, signed: false }.wrap(value) as u64
    }

    fn padded(
        &self,
        values: &mut impl Arguments,
        kernel: &Kernel,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        let mut count = |count| match count {
            Count::Absent => Some(None),
            Count::Fixed(fixed) => Some(Some(fixed as i64)),
            Count::Argument => values.int(4).map(|value| Some(Type::INT.wrap(value))),
        };
        let width = count(self.width)?.unwrap_or(0);
        let precision = count(self.precision)?.map(|count| (count.max(0) as usize).min(MAX_WIDTH));
        let (left, width) =
            (self.left || width < 0, (width.unsigned_abs() as usize).min(MAX_WIDTH));
        let start = out.len();
        match self.letter {
            b's' => {
                values.string(out)?;
                out.truncate(precision.map_or(usize::MAX, |precision| start + precision));
            }
            b'c' => out.push(values.int(1)? as u8),
            b'p' => self.pointer(values, width, kernel, out)?,
            _ => {
                let filled = if self.zeros && !left { width } else { 0 };
                self.number(values.int(self.size)?, filled, precision.unwrap_or(0), out);
            }
        }
        if let padding @ 1.. = width.saturating_sub(out.len() - start) {
            out.resize(out.len() + padding, b' ');
            if !left {
                out[start..].rotate_right(padding);
            }
        }
        Some(())
    }

    /// Zeros bring the whole to `width`, and the digits to `precision`.
    #[inline]
    fn number(&self, value: i64, width: usize, precision: usize, out: &mut Vec<u8>) {
        let signed = matches!(self.letter, b'd' | b'i');
        let value = Type { size: self.size, signed }.wrap(value);
        let prefix: &[u8] = match self.letter {
            _ if signed && value < 0 => b"-",
            _ if signed => self.sign,
            b'x' if self.prefixed => b"0x",
            b'X' if self.prefixed => b"0X",
            b'o' if self.prefixed && value != 0 => b"0",
            _ => b"",
        };
        if !prefix.is_empty() {
            out.extend_from_slice(prefix);
        }
        let least = precision.max(width.saturating_sub(prefix.len()));
        let magnitude = if signed { value.unsigned_abs() } else { value as u64 };
        match self.letter {
            b'x' => hex(out, magnitude, least),
            b'X' => drop(write!(out, "{magnitude:0least$X}")),
            b'o' => drop(write!(out, "{magnitude:0least$o}")),
            _ => decimal(out, magnitude, least, b'0'),
        }
    }

    fn pointer(
        &self,
        values: &mut impl Arguments,
        width: usize,
        kernel: &Kernel,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        let long = kernel.abi.long;
        let mut address = || Some(Type::pointer(kernel.abi).wrap(values.int(long)?) as u64);
        match self.kind.first() {
            Some(b's' | b'f') => kernel.print_symbol(address()?, false, out),
            Some(b'S' | b'F') => kernel.print_symbol(address()?, true, out),
            // The kernel hashes a plain `%p` with a key that no file has.
            None | Some(b'x' | b'K' | b'e') => hex(out, address()?, 2 * long),
            Some(_) => values.pointee(&self.kind, width, out)?,
        }
        Some(())
    }
}

pub fn hex_bytes(bytes: &[u8], separator: &str, out: &mut Vec<u8>) {
    for (index, byte) in bytes.iter().enumerate() {
        let _ = write!(out, "{}{byte:02x}", if index > 0 { separator } else { "" });
    }
}

/// Network and hardware addresses, and plain bytes.
pub fn pointee(kind: &[u8], bytes: &[u8], width: usize, abi: Abi, out: &mut Vec<u8>) -> Option<()> {
    const AF_INET: u64 = 2;
    const AF_INET6: u64 = 10;
    let v4 = |at: usize| Some(Ipv4Addr::from(*bytes.get(at..)?.first_chunk::<4>()?));
    let v6 = |at: usize| Some(Ipv6Addr::from(*bytes.get(at..)?.first_chunk::<16>()?));
    let mut pairs =
        |length, separator| bytes.get(..length).map(|bytes| hex_bytes(bytes, separator, out));
    match kind {
        b"M" => pairs(6, ":"),
        b"m" => pairs(6, ""),
        b"h" => pairs(width.max(1), " "),
        b"hC" => pairs(width.max(1), ":"),
        b"hD" => pairs(width.max(1), "-"),
        b"hN" => pairs(width.max(1), ""),
        b"I4" => write!(out, "{}", v4(0)?).ok(),
        b"I6c" => write!(out, "{}", v6(0)?).ok(),
        b"I6" => {
            write!(out, "{}", v6(0)?.segments().map(|part| format!("{part:04x}")).join(":")).ok()
        }
        b"ISpc" | b"IScp" | b"ISc" => {
            let port = u16::from_be_bytes(*bytes.get(2..)?.first_chunk()?);
            match (abi.uint(bytes, 0, 2)?, kind.contains(&b'p')) {
                (AF_INET, true) => write!(out, "{}:{port}", v4(4)?).ok(),
                (AF_INET, false) => write!(out, "{}", v4(4)?).ok(),
                (AF_INET6, true) => write!(out, "[{}]:{port}", v6(8)?).ok(),
                (AF_INET6, false) => write!(out, "{}", v6(8)?).ok(),
                _ => None,
            }
        }
        _ => None,
    }
}
