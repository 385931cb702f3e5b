//! The text of markers and of `trace_printk`, whose records hold a format's address and packed values.

use std::io::Write;

use super::print_fmt::printf::{Arguments, Template};
use super::{Raw, Role};
use crate::Abi;
use crate::abi::c_string;

/// Appends the message of a `print`, `bputs` or `bprint` record.
pub fn message(raw: &Raw<'_>, out: &mut Vec<u8>) {
    let packed = || raw.data.get(raw.format.field("buf")?.offset..);
    if raw.format.role == Role::Print {
        return out.extend_from_slice(c_string(packed().unwrap_or_default()));
    }
    let abi = raw.kernel.abi;
    let address = raw.int("fmt").or(raw.int("str")).unwrap_or(0) as u64;
    let Some(text) = raw.kernel.string(address) else {
        let _ = writeln!(out, "[no format at {address:#x}]");
        return;
    };
    if raw.format.role == Role::Bputs {
        return out.extend_from_slice(text);
    }
    let start = out.len();
    let mut values = Packed { bytes: packed().unwrap_or_default(), at: 0, abi };
    let template = Template::parse(text, abi);
    if template.and_then(|template| template.print(&mut values, raw.kernel, out)).is_none() {
        out.truncate(start);
        out.extend_from_slice(b"[values do not fit] ");
        out.extend_from_slice(text);
    }
}

/// Numbers are aligned to their size, but to no more than 4. Strings are copied in.
struct Packed<'a> {
    bytes: &'a [u8],
    at: usize,
    abi: Abi,
}

impl Arguments for Packed<'_> {
    fn int(&mut self, size: usize) -> Option<i64> {
        let start = self.at.next_multiple_of(size.min(4));
        self.at = start + size;
        self.abi.uint(self.bytes, start, size).map(|value| value as i64)
    }

    fn string(&mut self, out: &mut Vec<u8>) -> Option<()> {
        let string = c_string(self.bytes.get(self.at..)?);
        self.at += string.len() + 1;
        out.extend_from_slice(string);
        Some(())
    }

    /// The kernel prints these when it records them, as what they point to may not last.
    fn pointee(&mut self, _: &[u8], _: usize, out: &mut Vec<u8>) -> Option<()> {
        self.string(out)
    }
}
