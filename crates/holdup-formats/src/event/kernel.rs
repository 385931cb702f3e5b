//! What a trace knows about the kernel that wrote it.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::LazyLock;

use holdup_model::KernelSymbols;
use rustc_hash::FxHashMap;

use crate::Abi;
use crate::text::Cursor;

pub struct Kernel {
    pub abi: Abi,
    /// Parsed on first use, since most events name no function.
    symbols: LazyLock<KernelSymbols, Box<dyn FnOnce() -> KernelSymbols + Send>>,
    /// Constant strings by address: `trace_printk` formats, and what tracepoints point to.
    strings: FxHashMap<u64, Box<[u8]>>,
    /// Each process's files, by the address at which they start.
    files: BTreeMap<(u32, u64), MappedFile>,
}

/// Where it ends, and its path.
type MappedFile = (u64, Box<[u8]>);

impl Kernel {
    /// Takes the text of `/proc/kallsyms` and of `printk_formats`. Either may be empty.
    pub fn new(abi: Abi, kallsyms: String, printk_formats: &[u8]) -> Self {
        let strings = printk_formats.split(|&byte| byte == b'\n').filter_map(|line| {
            let mut at = Cursor(line);
            at.eat(b"0x");
            let address = at.hex()?;
            at.until(b'"')?;
            Some((address, unescape(at.0.strip_suffix(b"\"")?).into()))
        });
        Self {
            abi,
            symbols: LazyLock::new(Box::new(|| KernelSymbols::parse(kallsyms))),
            strings: strings.collect(),
            files: BTreeMap::new(),
        }
    }

    /// Takes what `trace-cmd record --proc-map` saves: `PID COUNT NAME`, then `START END PATH` lines.
    pub(crate) fn add_process_maps(&mut self, text: &[u8]) {
        let mut lines = text.split(|&byte| byte == b'\n').map_while(|line| {
            let mut at = Cursor(line);
            Some((at.hex()?, at.blanks().hex()?, at.blanks().0))
        });
        while let Some((pid, count, _)) = lines.next() {
            let files = lines.by_ref().take(count as usize);
            self.files
                .extend(files.map(|(start, end, path)| ((pid as u32, start), (end, path.into()))));
        }
    }

    /// The file at a process's address, and how far into its mapping that is.
    pub(crate) fn user_file(&self, pid: u32, address: u64) -> Option<(&[u8], u64)> {
        let ((_, start), (end, path)) = self.files.range((pid, 0)..=(pid, address)).next_back()?;
        (address < *end).then(|| (&**path, address - start))
    }

    pub fn symbols(&self) -> &KernelSymbols {
        &self.symbols
    }

    pub(crate) fn find_symbols_with(
        &mut self,
        find: impl FnOnce() -> KernelSymbols + Send + 'static,
    ) {
        self.symbols = LazyLock::new(Box::new(find));
    }

    pub(crate) fn string(&self, address: u64) -> Option<&[u8]> {
        self.strings.get(&address).map(|string| &**string)
    }

    /// `%ps`, or `%pS` with `offset`.
    pub(crate) fn print_symbol(&self, address: u64, offset: bool, out: &mut Vec<u8>) {
        let Some((symbol, size)) = self.symbols().nearest(address) else {
            let _ = write!(out, "{address:#x}");
            return;
        };
        out.extend_from_slice(symbol.name.as_bytes());
        if offset {
            let _ = write!(out, "+{:#x}/{size:#x}", address - symbol.address);
        }
        if let Some(module) = symbol.module {
            let _ = write!(out, " [{module}]");
        }
    }
}

/// The inside of a C string literal.
pub(super) fn unescape(literal: &[u8]) -> Vec<u8> {
    let mut bytes = literal.iter().copied();
    let next = || match bytes.next()? {
        b'\\' => bytes.next().map(|escaped| match escaped {
            b'n' => b'\n',
            b't' => b'\t',
            b'r' => b'\r',
            b'0' => 0,
            other => other,
        }),
        plain => Some(plain),
    };
    std::iter::from_fn(next).collect()
}
