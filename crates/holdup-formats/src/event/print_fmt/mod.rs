//! A tracepoint's `print fmt`: a printf format and C expressions, compiled once and run per record.
//!
//! What cannot be compiled or run exactly is `None`, and the caller prints the fields by name.

pub(super) mod enums;
mod expr;
mod lex;
mod parse;
pub(super) mod printf;
#[cfg(test)]
mod tests;
mod types;

pub(super) use types::Type;

use super::{EventFormat, Raw};
use crate::Abi;
use expr::Expr;
use printf::{Arguments, Template};

pub(super) struct Program {
    template: Template,
    arguments: Vec<Expr>,
}

impl Program {
    pub fn compile(source: &[u8], format: &EventFormat, abi: Abi) -> Option<Self> {
        let mut arguments = parse::list(source, format, abi)?.into_iter();
        let Expr::Literal(mut template) = arguments.next()? else { return None };
        // A probe's description shows its address as a number, and the kernel prints its name.
        if format.field("__probe_ip").is_some() && template.starts_with(b"(%lx)") {
            template[2..4].copy_from_slice(b"pS");
        }
        Some(Self { template: Template::parse(&template, abi)?, arguments: arguments.collect() })
    }

    pub fn run(&self, raw: &Raw<'_>, out: &mut Vec<u8>) -> Option<()> {
        self.template.print(&mut Values { raw, rest: self.arguments.iter() }, raw.kernel, out)
    }
}

struct Values<'a> {
    raw: &'a Raw<'a>,
    rest: std::slice::Iter<'a, Expr>,
}

impl Arguments for Values<'_> {
    #[inline]
    fn int(&mut self, _size: usize) -> Option<i64> {
        self.rest.next()?.int(self.raw)
    }

    #[inline]
    fn string(&mut self, out: &mut Vec<u8>) -> Option<()> {
        self.rest.next()?.text(self.raw, out)
    }

    fn pointee(&mut self, kind: &[u8], width: usize, out: &mut Vec<u8>) -> Option<()> {
        printf::pointee(kind, self.rest.next()?.bytes(self.raw)?, width, self.raw.kernel.abi, out)
    }
}
