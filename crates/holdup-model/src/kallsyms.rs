//! The kernel's functions, from text in the form of `/proc/kallsyms`.

use std::ops::Range;

use crate::{Location, Module, Name, Space, Stacks, Symbol};

/// The table gives no sizes. This bounds the last function before a hole.
const MAX_FUNCTION: u64 = 128 << 10;

/// Linker marks, which share an address with a function or end the code.
fn is_mark(name: &str) -> bool {
    matches!(name, "_text" | "_stext" | "_etext" | "_sinittext" | "_einittext")
        || name.starts_with("__") && (name.ends_with("_text_start") || name.ends_with("_text_end"))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KernelSymbol<'a> {
    pub address: u64,
    pub name: &'a str,
    pub module: Option<&'a str>,
    pub is_function: bool,
}

#[derive(Default)]
pub struct KernelSymbols {
    text: String,
    /// Each symbol's address and its line after the address, by address.
    lines: Vec<(u64, Range<u32>)>,
}

impl KernelSymbols {
    /// Addresses that the kernel hides as zero are left out.
    pub fn parse(text: String) -> Self {
        let mut lines = Vec::new();
        let mut at = 0;
        for line in text.split_inclusive('\n').take_while(|_| text.len() < u32::MAX as usize) {
            if let Some((digits, _)) = line.split_once(' ')
                && let Ok(address @ 1..) = u64::from_str_radix(digits, 16)
            {
                lines.push((address, (at + digits.len() + 1) as u32..(at + line.len()) as u32));
            }
            at += line.len();
        }
        lines.sort_by_key(|line| line.0);
        Self { text, lines }
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    fn symbol(&self, (address, span): &(u64, Range<u32>)) -> KernelSymbol<'_> {
        let mut words = self.text[span.start as usize..span.end as usize].split_ascii_whitespace();
        let (kind, name) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
        let module = words.next().map(|module| module.trim_matches(['[', ']']));
        let is_function = matches!(kind, "t" | "T" | "w" | "W") && !is_mark(name);
        KernelSymbol { address: *address, name, module, is_function }
    }

    /// By address.
    pub fn iter(&self) -> impl Iterator<Item = KernelSymbol<'_>> {
        self.lines.iter().map(|line| self.symbol(line))
    }

    /// The function that contains the address.
    pub fn lookup(&self, address: u64) -> Option<KernelSymbol<'_>> {
        let before = &self.lines[..self.lines.partition_point(|line| line.0 <= address)];
        let start =
            before.last().map(|line| line.0).filter(|start| address - start < MAX_FUNCTION)?;
        let aliases = &before[before.partition_point(|line| line.0 < start)..];
        aliases.iter().map(|line| self.symbol(line)).find(|symbol| symbol.is_function)
    }

    /// The symbol that the kernel itself prints for the address, of whatever kind, and its size.
    pub fn nearest(&self, address: u64) -> Option<(KernelSymbol<'_>, u64)> {
        let (before, after) =
            self.lines.split_at(self.lines.partition_point(|line| line.0 <= address));
        let start =
            before.last().map(|line| line.0).filter(|start| address - start < MAX_FUNCTION)?;
        let first = self.symbol(&before[before.partition_point(|line| line.0 < start)]);
        // Per-CPU variables are listed by their offsets, which no address is.
        let is_offset = start < 1 << 20 && !first.is_function;
        let size = after.first().map_or(0, |next| next.0 - start);
        // The kernel lists the code that it generates for tracing, but prints it as an address.
        let is_generated = first.module.is_some_and(|module| module.starts_with("__builtin__"));
        (!is_offset && !is_generated).then_some((first, size))
    }

    /// A named location. A return address is looked up inside its call, which may end its function.
    pub fn location(&self, address: u64, is_return_address: bool, stacks: &mut Stacks) -> Location {
        let inside = address.saturating_sub(is_return_address.into());
        let found = self.lookup(inside);
        let path =
            format!("[{}]", found.and_then(|symbol| symbol.module).unwrap_or("kernel.kallsyms"));
        let symbol = found.map(|symbol| Symbol {
            function: Name::from(symbol.name),
            offset: Some(inside - symbol.address),
            ..Symbol::default()
        });
        Location {
            space: Space::Kernel,
            module: Some(stacks.add_module(Module { path: path.into(), build_id: None })),
            symbols: symbol.into_iter().collect(),
            ..Location::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_gets_its_function_or_nothing() {
        let symbols = KernelSymbols::parse(
            "ffffffffc0001000 t ext4_sync\t[ext4]\nffffffff81000000 T _stext\nffffffff81000000 T first\n\
             ffffffff81000100 T _etext\n0000000000000000 T hidden\n"
                .to_owned(),
        );
        let name = |address| symbols.lookup(address).map(|symbol| (symbol.name, symbol.module));
        assert_eq!(name(0xffff_ffff_8100_00ff), Some(("first", None)));
        assert_eq!(name(0xffff_ffff_c000_1010), Some(("ext4_sync", Some("ext4"))));
        assert_eq!([name(0xffff_ffff_8100_0100), name(0xffff_ffff_c100_0000), name(5)], [None; 3]);
    }
}
