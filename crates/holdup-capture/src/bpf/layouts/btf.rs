//! The structs and the kinds of record in an object's BTF. aya parses these but keeps their fields private.

use zerocopy::FromBytes;

const INT: u32 = 1;
const POINTER: u32 = 2;
const ARRAY: u32 = 3;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
const TYPEDEF: u32 = 8;
const RESTRICT: u32 = 11;
const FUNCTION: u32 = 12;
const PROTOTYPE: u32 = 13;
const VARIABLE: u32 = 14;
const SECTION: u32 = 15;
const DECLARATION_TAG: u32 = 17;
const ENUM_64: u32 = 19;

/// A type's index, counted from 1.
pub type Id = u32;

#[derive(Default)]
struct Type {
    name: u32,
    kind: u32,
    size_or_type: u32,
    /// The members, parameters or values, as words.
    rest: Vec<u32>,
}

pub struct Btf {
    types: Vec<Type>,
    strings: Vec<u8>,
}

pub struct Member<'a> {
    pub name: &'a str,
    pub offset: usize,
    pub size: usize,
    /// The struct that it is, or is an array of.
    pub inner: Option<Id>,
}

/// What `RECORD` declared.
pub struct Kind<'a> {
    pub name: &'a str,
    pub number: u32,
    pub layout: Id,
}

impl Btf {
    pub fn of(object: &[u8]) -> Self {
        let bytes = aya_obj::Object::parse(object).unwrap().btf.unwrap().to_bytes();
        let [_, header, types_at, types_size, strings_at, _] =
            <[u32; 6]>::read_from_prefix(&bytes).unwrap().0.map(|word| word as usize);
        let words = bytes[header + types_at..][..types_size].as_chunks().0.iter();
        let mut words = words.map(|word| u32::from_le_bytes(*word));
        let mut types = vec![Type::default()];
        while let (Some(name), Some(info), Some(size_or_type)) =
            (words.next(), words.next(), words.next())
        {
            let (kind, count) = (info >> 24 & 0x1f, info as usize & 0xffff);
            let length = match kind {
                INT | VARIABLE | DECLARATION_TAG => 1,
                ARRAY => 3,
                ENUM | PROTOTYPE => 2 * count,
                STRUCT | UNION | SECTION | ENUM_64 => 3 * count,
                _ => 0,
            };
            types.push(Type {
                name,
                kind,
                size_or_type,
                rest: words.by_ref().take(length).collect(),
            });
        }
        Self { types, strings: bytes[header + strings_at..].to_vec() }
    }

    fn string(&self, offset: u32) -> &str {
        str::from_utf8(self.strings[offset as usize..].split(|&byte| byte == 0).next().unwrap())
            .unwrap()
    }

    /// Without typedefs, `const` and `volatile`.
    fn plain(&self, mut id: Id) -> Id {
        while (TYPEDEF..=RESTRICT).contains(&self.types[id as usize].kind) {
            id = self.types[id as usize].size_or_type;
        }
        id
    }

    fn get(&self, id: Id) -> &Type {
        &self.types[self.plain(id) as usize]
    }

    pub fn name(&self, id: Id) -> &str {
        self.string(self.get(id).name)
    }

    pub fn size(&self, id: Id) -> usize {
        match self.get(id) {
            Type { kind: POINTER, .. } => 8,
            Type { kind: ARRAY, rest, .. } => self.size(rest[0]) * rest[2] as usize,
            other => other.size_or_type as usize,
        }
    }

    fn struct_within(&self, id: Id) -> Option<Id> {
        match self.get(id) {
            Type { kind: ARRAY, rest, .. } => self.struct_within(rest[0]),
            other => (other.kind == STRUCT).then(|| self.plain(id)),
        }
    }

    pub fn find_struct(&self, name: &str) -> Option<Id> {
        let is_it = |found: &Type| found.kind == STRUCT && self.string(found.name) == name;
        self.types.iter().position(is_it).map(|id| id as Id)
    }

    pub fn members(&self, id: Id) -> impl Iterator<Item = Member<'_>> {
        self.get(id).rest.as_chunks().0.iter().map(|&[name, id, bits]| Member {
            name: self.string(name),
            offset: bits as usize / 8,
            size: self.size(id),
            inner: self.struct_within(id),
        })
    }

    pub fn kinds(&self) -> impl Iterator<Item = Kind<'_>> {
        self.types.iter().filter(|found| found.kind == FUNCTION).filter_map(|function| {
            let name = self.string(function.name).strip_prefix("layout_of_")?;
            let parameters = &self.get(function.size_or_type).rest;
            let (number, pointer) = (self.get(parameters[1]), self.get(parameters[3]));
            Some(Kind { name, number: number.rest[1], layout: pointer.size_or_type })
        })
    }
}
