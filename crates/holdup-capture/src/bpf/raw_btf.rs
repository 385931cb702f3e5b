//! BTF's types as they lie in the file, without the cost of parsing each.

use zerocopy::{FromBytes, IntoBytes};

pub const INT: u32 = 1;
pub const POINTER: u32 = 2;
pub const ARRAY: u32 = 3;
pub const STRUCT: u32 = 4;
pub const UNION: u32 = 5;
pub const ENUM: u32 = 6;
pub const TYPEDEF: u32 = 8;
pub const RESTRICT: u32 = 11;
pub const FUNCTION: u32 = 12;
const PROTOTYPE: u32 = 13;
const VARIABLE: u32 = 14;
const SECTION: u32 = 15;
const FLOAT: u32 = 16;
const DECLARATION_TAG: u32 = 17;
pub const TYPE_TAG: u32 = 18;
pub const ENUM_64: u32 = 19;

/// The magic number, version 1 and no flags.
const SIGNATURE: u32 = 0x1_eb9f;
const HEADER_WORDS: usize = 6;

/// A type's index, counted from 1.
pub type Id = u32;

/// Its name, its kind with a count, its size or another type, and then its members, parameters or values.
#[derive(Clone, Copy)]
pub struct Type<'a>(pub &'a [u32]);

impl<'a> Type<'a> {
    pub fn kind(self) -> u32 {
        self.0[1] >> 24 & 0x1f
    }

    pub fn rest(self) -> &'a [u32] {
        &self.0[3..]
    }
}

pub struct RawBtf {
    words: Vec<u32>,
    /// Where each type starts, and where the last one ends. Type 0 is void.
    starts: Vec<u32>,
    strings: Vec<u8>,
}

impl RawBtf {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let header = <[u32; HEADER_WORDS]>::read_from_prefix(bytes).ok()?.0;
        let [_, header, types_at, types_size, strings_at, strings_size] =
            header.map(|word| word as usize);
        let types = bytes.get(header + types_at..)?.get(..types_size)?.as_chunks().0.iter();
        let words: Vec<_> =
            [0; 3].into_iter().chain(types.map(|word| u32::from_ne_bytes(*word))).collect();
        let (mut starts, mut at) = (vec![0], 0);
        while at < words.len() {
            let ty = Type(words.get(at..at + 3)?);
            let count = ty.0[1] as usize & 0xffff;
            at += 3 + match ty.kind() {
                INT | VARIABLE | DECLARATION_TAG => 1,
                ARRAY => 3,
                ENUM | PROTOTYPE => 2 * count,
                STRUCT | UNION | SECTION | ENUM_64 => 3 * count,
                ..=FUNCTION | FLOAT | TYPE_TAG => 0,
                _ => return None,
            };
            starts.push(at as u32);
        }
        let strings = bytes.get(header + strings_at..)?.get(..strings_size)?.to_vec();
        (at == words.len()).then_some(Self { words, starts, strings })
    }

    pub fn ids(&self) -> std::ops::Range<Id> {
        1..self.starts.len() as Id - 1
    }

    pub fn get(&self, id: Id) -> Type<'_> {
        Type(&self.words[self.starts[id as usize] as usize..self.starts[id as usize + 1] as usize])
    }

    pub fn string(&self, offset: u32) -> &[u8] {
        let rest = self.strings.get(offset as usize..).unwrap_or_default();
        rest.split(|&byte| byte == 0).next().unwrap_or_default()
    }

    pub fn find(&self, kind: u32, name: &[u8]) -> Option<Id> {
        let is_named = |ty: Type<'_>| {
            self.strings.get(ty.0[0] as usize..).is_some_and(|it| it.starts_with(name))
                && self.string(ty.0[0]) == name
        };
        self.ids().find(|&id| self.get(id).kind() == kind && is_named(self.get(id)))
    }

    /// A file with these types, and this one's strings.
    pub fn with_types(&self, words: &[u32]) -> Vec<u8> {
        let [types, strings] = [words.as_bytes(), &self.strings].map(|part| part.len() as u32);
        let header: [u32; HEADER_WORDS] =
            [SIGNATURE, 4 * HEADER_WORDS as u32, 0, types, types, strings];
        [header.as_bytes(), words.as_bytes(), &self.strings].concat()
    }
}
