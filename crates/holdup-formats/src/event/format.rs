//! An event's `format` file: its id, where its fields lie, and how the kernel prints them.

use std::io::Write;
use std::sync::OnceLock;

use super::print_fmt::{Program, Type};
use crate::Abi;
use crate::abi::c_string;
use crate::text::{Cursor, is_word};

pub struct EventFormat {
    pub system: String,
    pub name: String,
    /// What a record's first two bytes, `common_type`, hold.
    pub id: u16,
    pub(crate) role: Role,
    /// Its `print fmt` breaks the line itself.
    pub(crate) has_newline: bool,
    abi: Abi,
    fields: Vec<Field>,
    print_fmt: Box<[u8]>,
    /// Compiled on first use: a file describes thousands of events and holds a few.
    program: OnceLock<Option<Program>>,
}

/// The entries that the kernel prints with code of their own, and not by their `print fmt`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Tracepoint,
    Function,
    GraphEntry,
    GraphExit,
    KernelStack,
    UserStack,
    Wakeup,
    Switch,
    Print,
    Bprint,
    Bputs,
    RawData,
    Hwlat,
    Osnoise,
    Timerlat,
    SyscallEnter,
    SyscallExit,
}

impl Role {
    fn of(system: &str, name: &str) -> Self {
        match (system, name) {
            ("ftrace", "function" | "func_repeats") => Self::Function,
            ("ftrace", "funcgraph_entry" | "fgraph_retaddr_entry") => Self::GraphEntry,
            ("ftrace", "funcgraph_exit") => Self::GraphExit,
            ("ftrace", "kernel_stack") => Self::KernelStack,
            ("ftrace", "user_stack") => Self::UserStack,
            ("ftrace", "wakeup") => Self::Wakeup,
            ("ftrace", "context_switch") => Self::Switch,
            ("ftrace", "print") => Self::Print,
            ("ftrace", "bprint") => Self::Bprint,
            ("ftrace", "bputs") => Self::Bputs,
            ("ftrace", "raw_data") => Self::RawData,
            ("ftrace", "hwlat") => Self::Hwlat,
            ("ftrace", "osnoise") => Self::Osnoise,
            ("ftrace", "timerlat") => Self::Timerlat,
            ("syscalls", _) if name.starts_with("sys_enter_") => Self::SyscallEnter,
            ("syscalls", _) if name.starts_with("sys_exit_") => Self::SyscallExit,
            _ => Self::Tracepoint,
        }
    }
}

impl EventFormat {
    /// `None` if the text lacks a name or an id, or has a field that cannot be read.
    pub fn parse(system: &str, text: &[u8], abi: Abi) -> Option<Self> {
        let mut at = Cursor(text);
        let description = at.until_text(b"\nprint fmt:").unwrap_or(text);
        let print_fmt = if description.len() < text.len() { at.0.trim_ascii() } else { b"" };
        let (mut name, mut id, mut fields) = (None, None, Vec::new());
        for line in description.split(|&byte| byte == b'\n') {
            let mut at = Cursor(line.trim_ascii());
            if at.eat(b"name:") {
                name = Some(String::from_utf8_lossy(at.blanks().0).into_owned());
            } else if at.eat(b"ID:") {
                id = at.blanks().number()?.try_into().ok();
            } else if at.eat(b"field:") || at.eat(b"field special:") {
                fields.push(Field::parse(at, abi)?);
            }
        }
        let name = name?;
        Some(Self {
            role: Role::of(system, &name),
            has_newline: memchr::memmem::find(print_fmt, br"\n").is_some(),
            system: system.to_owned(),
            name,
            id: id?,
            abi,
            fields,
            print_fmt: print_fmt.into(),
            program: OnceLock::new(),
        })
    }

    #[inline(always)]
    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().rev().find(|field| field.name == name)
    }

    /// Without the ones that every event has.
    pub fn own_fields(&self) -> impl Iterator<Item = &Field> {
        self.fields.iter().filter(|field| !field.name.starts_with("common_"))
    }

    pub(super) fn program(&self) -> Option<&Program> {
        self.program.get_or_init(|| Program::compile(&self.print_fmt, self, self.abi)).as_ref()
    }
}

#[derive(Clone, Debug)]
pub struct Field {
    pub name: String,
    /// Its C type, as written.
    pub(crate) declared: Box<[u8]>,
    pub offset: usize,
    pub size: usize,
    /// Of the field, or of each element of an array.
    pub(super) element: Type,
    pub(super) storage: Storage,
    is_text: bool,
    is_pointer: bool,
    abi: Abi,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Storage {
    Number,
    /// In place. With a size of 0 it runs to the record's end.
    Array,
    /// `__data_loc`: the field holds a length and an offset in the record.
    Located,
    /// `__rel_loc`: the same, counted from the field's end.
    Relative,
}

impl Field {
    /// `char comm[16]; offset:8; size:16; signed:0;`
    fn parse(mut at: Cursor<'_>, abi: Abi) -> Option<Self> {
        let declaration = at.until(b';')?.trim_ascii();
        let mut value = |label: &[u8]| at.until_text(label).and_then(|_| at.small());
        let (offset, size) = (value(b"offset:")? as usize, value(b"size:")? as usize);
        let signed = value(b"signed:") == Some(1);
        let (declared, length) = match declaration.strip_suffix(b"]") {
            Some(open) => open.split_at(memchr::memchr(b'[', open)?),
            None => (declaration, &[][..]),
        };
        let name_start = declared.iter().rposition(|&byte| !is_word(byte)).map_or(0, |at| at + 1);
        let (kind, name) = declared.split_at(name_start);
        let storage = match size {
            _ if kind.starts_with(b"__data_loc") => Storage::Located,
            _ if kind.starts_with(b"__rel_loc") => Storage::Relative,
            1 | 2 | 4 | 8 if length.is_empty() => Storage::Number,
            _ => Storage::Array,
        };
        let words: Vec<_> = kind.split(|&byte| !is_word(byte)).collect();
        let is_pointer = kind.contains(&b'*');
        let count = Cursor(length.get(1..).unwrap_or_default()).small().filter(|&count| count > 0);
        let element = match storage {
            Storage::Number => size,
            _ if is_pointer => abi.long,
            _ => Type::named(&words, abi)
                .map(|known| known.size)
                .or(count.map(|count| size / count as usize))
                .filter(|size| matches!(size, 1 | 2 | 4 | 8))
                .unwrap_or(1),
        };
        Some(Self {
            name: String::from_utf8_lossy(name).into_owned(),
            declared: kind.trim_ascii().into(),
            offset,
            size,
            element: Type { size: element, signed },
            storage,
            is_text: words.contains(&&b"char"[..]) && !words.contains(&&b"unsigned"[..]),
            is_pointer,
            abi,
        })
    }

    /// An element of an array that is kept in place, as a field of its own.
    pub(super) fn element_at(&self, index: i64) -> Option<Self> {
        let (size, start) =
            (self.element.size, usize::from(u16::try_from(index).ok()?) * self.element.size);
        (self.storage == Storage::Array && start + size <= self.size).then(|| Self {
            offset: self.offset + start,
            size,
            storage: Storage::Number,
            ..self.clone()
        })
    }

    pub fn is_string(&self) -> bool {
        self.is_text && !self.is_pointer && self.storage != Storage::Number
    }

    /// `None` for an array, or if the record is too short.
    #[inline]
    pub fn int(&self, record: &[u8]) -> Option<i64> {
        let value = self.abi.uint(record, self.offset, self.size)?;
        (self.storage == Storage::Number).then(|| self.element.wrap(value as i64))
    }

    /// An array's bytes, wherever they are kept. A string's include its NUL and what follows.
    #[inline]
    pub fn bytes<'a>(&self, record: &'a [u8]) -> Option<&'a [u8]> {
        let base = match self.storage {
            Storage::Array if self.size == 0 => return record.get(self.offset..),
            Storage::Number | Storage::Array => return record.get(self.offset..)?.get(..self.size),
            Storage::Located => 0,
            Storage::Relative => self.offset + self.size,
        };
        let place = self.abi.uint(record, self.offset, 4)? as usize;
        record.get(base + place % (1 << 16)..)?.get(..place >> 16)
    }

    /// A number in decimal, a pointer in hexadecimal, a string, or `{0x1,0x2}`.
    pub fn print(&self, record: &[u8], out: &mut Vec<u8>) {
        let _ = match (self.int(record), self.bytes(record)) {
            (Some(value), _) if self.is_pointer => write!(out, "{value:#x}"),
            (Some(value), _) if self.element.signed => write!(out, "{value}"),
            (Some(value), _) => write!(out, "{}", value as u64),
            (None, Some(bytes)) if self.is_string() => out.write_all(c_string(bytes)),
            (None, Some(bytes)) => return print_array(bytes, self.element.size, self.abi, out),
            (None, None) => write!(out, "[missing]"),
        };
    }
}

/// `size` must not be 0.
pub(super) fn print_array(bytes: &[u8], size: usize, abi: Abi, out: &mut Vec<u8>) {
    out.push(b'{');
    for (index, element) in bytes.chunks_exact(size).enumerate() {
        let comma = if index > 0 { "," } else { "" };
        let _ = write!(out, "{comma}{:#x}", abi.uint(element, 0, size).unwrap_or(0));
    }
    out.push(b'}');
}
