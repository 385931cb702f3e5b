//! Compiled expressions, and their values for one record.
//!
//! Every integer is held as its C type holds it, extended to 64 bits.

use std::io::Write;
use std::sync::OnceLock;

use super::Type;
use crate::abi::c_string;
use crate::event::format::print_array;
use crate::event::{Field, Raw};

pub type Table = Vec<(i64, Vec<u8>)>;

pub enum Expr {
    Constant(i64),
    Literal(Vec<u8>),
    Field(Field),
    /// The address of a kernel symbol, such as `_stext`.
    Symbol(String, OnceLock<Option<u64>>),
    Element(Box<[Expr; 2]>, Type),
    Length(Box<Expr>),
    Cast(Box<Expr>, Type),
    SwapBytes(Box<Expr>, Type),
    /// The type is that of the operands.
    Binary(Operator, Box<[Expr; 2]>, Type),
    Choice(Box<[Expr; 3]>),
    Flags {
        value: Box<Expr>,
        separator: Vec<u8>,
        names: Table,
    },
    Symbolic {
        value: Box<Expr>,
        names: Table,
    },
    /// Bytes and their count.
    Hex {
        of: Box<[Expr; 2]>,
        spaced: bool,
    },
    /// Bytes, the count of elements and their size.
    Array(Box<[Expr; 3]>),
    Bitmask(Box<Expr>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Multiply,
    Divide,
    Remainder,
    Add,
    Subtract,
    ShiftLeft,
    ShiftRight,
    Less,
    AtMost,
    Greater,
    AtLeast,
    Equal,
    Unequal,
    And,
    Xor,
    Or,
    Both,
    Either,
}

impl Operator {
    #[inline]
    pub fn apply(self, a: i64, b: i64, within: Type) -> Option<i64> {
        let (x, y) = (within.wrap(a), within.wrap(b));
        let (ux, uy) = (x as u64, y as u64);
        let order = || if within.signed { x.cmp(&y) } else { ux.cmp(&uy) };
        Some(within.wrap(match self {
            Self::Multiply => x.wrapping_mul(y),
            Self::Divide if within.signed => x.checked_div(y)?,
            Self::Divide => ux.checked_div(uy)? as i64,
            Self::Remainder if within.signed => x.checked_rem(y)?,
            Self::Remainder => ux.checked_rem(uy)? as i64,
            Self::Add => x.wrapping_add(y),
            Self::Subtract => x.wrapping_sub(y),
            Self::ShiftLeft => x.checked_shl(b.try_into().ok()?)?,
            Self::ShiftRight if within.signed => x.checked_shr(b.try_into().ok()?)?,
            Self::ShiftRight => ux.checked_shr(b.try_into().ok()?)? as i64,
            Self::Less => order().is_lt().into(),
            Self::AtMost => order().is_le().into(),
            Self::Greater => order().is_gt().into(),
            Self::AtLeast => order().is_ge().into(),
            Self::Equal => (x == y).into(),
            Self::Unequal => (x != y).into(),
            Self::And => x & y,
            Self::Xor => x ^ y,
            Self::Or => x | y,
            Self::Both => (a != 0 && b != 0).into(),
            Self::Either => (a != 0 || b != 0).into(),
        }))
    }
}

impl Expr {
    #[inline]
    pub fn int(&self, raw: &Raw<'_>) -> Option<i64> {
        match self {
            Self::Constant(value) => Some(*value),
            Self::Field(field) => field.int(raw.data),
            _ => self.computed(raw),
        }
    }

    fn computed(&self, raw: &Raw<'_>) -> Option<i64> {
        match self {
            Self::Symbol(name, address) => {
                let find = || raw.kernel.symbols().iter().find(|symbol| symbol.name == name);
                address.get_or_init(|| find().map(|symbol| symbol.address)).map(|at| at as i64)
            }
            Self::Element(parts, element) => {
                let offset = usize::try_from(parts[1].int(raw)?).ok()?.checked_mul(element.size)?;
                let value = raw.kernel.abi.uint(parts[0].bytes(raw)?, offset, element.size)?;
                Some(element.wrap(value as i64))
            }
            Self::Length(array) => Some(array.bytes(raw)?.len() as i64),
            Self::Cast(value, to) => Some(to.wrap(value.int(raw)?)),
            Self::SwapBytes(value, to) => {
                Some(to.wrap(value.int(raw)?.swap_bytes() >> (64 - 8 * to.size)))
            }
            Self::Binary(operator, sides, within) => match (operator, sides[0].int(raw)?) {
                (Operator::Both, 0) => Some(0),
                (Operator::Either, left) if left != 0 => Some(1),
                (_, left) => operator.apply(left, sides[1].int(raw)?, *within),
            },
            Self::Choice(parts) => Self::chosen(parts, raw)?.int(raw),
            _ => None,
        }
    }

    fn chosen<'a>([test, yes, no]: &'a [Self; 3], raw: &Raw<'_>) -> Option<&'a Self> {
        // An array's address is never null.
        let holds = test.int(raw).map(|value| value != 0).or_else(|| test.bytes(raw).map(|_| true));
        Some(if holds? { yes } else { no })
    }

    /// What an array or a pointer into the record refers to.
    pub fn bytes<'a>(&'a self, raw: &Raw<'a>) -> Option<&'a [u8]> {
        match self {
            Self::Field(field) => field.bytes(raw.data),
            Self::Literal(text) => Some(text),
            Self::Choice(parts) => Self::chosen(parts, raw)?.bytes(raw),
            _ => None,
        }
    }

    /// Appends the value as `%s` prints it.
    pub fn text(&self, raw: &Raw<'_>, out: &mut Vec<u8>) -> Option<()> {
        let abi = raw.kernel.abi;
        let count = |count: &Self| usize::try_from(count.int(raw)?).ok();
        match self {
            Self::Literal(text) => out.extend_from_slice(text),
            Self::Field(field) if field.int(raw.data).is_none() => {
                out.extend_from_slice(c_string(field.bytes(raw.data)?));
            }
            Self::Choice(parts) => Self::chosen(parts, raw)?.text(raw, out)?,
            Self::Flags { value, separator, names } => {
                flags(value.int(raw)?, separator, names, out)
            }
            Self::Symbolic { value, names } => {
                let value = value.int(raw)?;
                match names.iter().find(|name| name.0 == value) {
                    Some((_, name)) if !name.is_empty() => out.extend_from_slice(name),
                    _ => write!(out, "{value:#x}").ok()?,
                }
            }
            Self::Hex { of, spaced } => {
                let bytes = of[0].bytes(raw)?.get(..count(&of[1])?)?;
                super::printf::hex_bytes(bytes, if *spaced { " " } else { "" }, out);
            }
            Self::Array(parts) => {
                let size = count(&parts[2]).filter(|size| matches!(size, 1 | 2 | 4 | 8))?;
                let bytes = parts[0].bytes(raw)?.get(..count(&parts[1])?.checked_mul(size)?)?;
                print_array(bytes, size, abi, out);
            }
            Self::Bitmask(mask) => {
                let longs = mask.bytes(raw)?.chunks_exact(abi.long).rev();
                let halves = longs.flat_map(|long| {
                    let value = abi.uint(long, 0, abi.long).unwrap_or(0);
                    (0..abi.long / 4).rev().map(move |half| (value >> (32 * half)) as u32)
                });
                for (index, half) in halves.enumerate() {
                    write!(out, "{}{half:08x}", if index > 0 { "," } else { "" }).ok()?;
                }
            }
            _ => match self.int(raw)? as u64 {
                0 => out.extend_from_slice(b"(null)"),
                address => match raw.kernel.string(address) {
                    Some(string) => out.extend_from_slice(string),
                    None => write!(out, "{address:#x}").ok()?,
                },
            },
        }
        Some(())
    }
}

/// The names whose bits are all set, then any bits left over as a number.
fn flags(mut value: i64, separator: &[u8], names: &Table, out: &mut Vec<u8>) {
    let mut before: &[u8] = b"";
    for (bits, name) in names {
        if value != 0 && value & bits == *bits {
            value &= !bits;
            out.extend_from_slice(before);
            out.extend_from_slice(name);
            before = separator;
        }
    }
    if value != 0 {
        out.extend_from_slice(before);
        let _ = write!(out, "{value:#x}");
    }
}
