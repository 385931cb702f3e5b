//! The structs and the kinds of record in an object's BTF. aya parses these but keeps their fields private.

pub use crate::bpf::raw_btf::Id;
use crate::bpf::raw_btf::{ARRAY, FUNCTION, POINTER, RESTRICT, RawBtf, STRUCT, TYPEDEF, Type};

pub struct Btf(RawBtf);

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
        Self(
            RawBtf::parse(&aya_obj::Object::parse(object).unwrap().btf.unwrap().to_bytes())
                .unwrap(),
        )
    }

    fn string(&self, offset: u32) -> &str {
        str::from_utf8(self.0.string(offset)).unwrap()
    }

    /// Without typedefs, `const` and `volatile`.
    fn plain(&self, mut id: Id) -> Id {
        while (TYPEDEF..=RESTRICT).contains(&self.0.get(id).kind()) {
            id = self.0.get(id).0[2];
        }
        id
    }

    fn get(&self, id: Id) -> Type<'_> {
        self.0.get(self.plain(id))
    }

    pub fn name(&self, id: Id) -> &str {
        self.string(self.get(id).0[0])
    }

    pub fn size(&self, id: Id) -> usize {
        let ty = self.get(id);
        match ty.kind() {
            POINTER => 8,
            ARRAY => self.size(ty.rest()[0]) * ty.rest()[2] as usize,
            _ => ty.0[2] as usize,
        }
    }

    fn struct_within(&self, id: Id) -> Option<Id> {
        match self.get(id).kind() {
            ARRAY => self.struct_within(self.get(id).rest()[0]),
            kind => (kind == STRUCT).then(|| self.plain(id)),
        }
    }

    pub fn find_struct(&self, name: &str) -> Option<Id> {
        self.0.ids().find(|&id| self.0.get(id).kind() == STRUCT && self.name(id) == name)
    }

    pub fn members(&self, id: Id) -> impl Iterator<Item = Member<'_>> {
        self.get(id).rest().as_chunks().0.iter().map(|&[name, id, bits]| Member {
            name: self.string(name),
            offset: bits as usize / 8,
            size: self.size(id),
            inner: self.struct_within(id),
        })
    }

    pub fn kinds(&self) -> impl Iterator<Item = Kind<'_>> {
        let functions = self.0.ids().map(|id| self.0.get(id)).filter(|ty| ty.kind() == FUNCTION);
        functions.filter_map(|function| {
            let name = self.string(function.0[0]).strip_prefix("layout_of_")?;
            let parameters = self.get(function.0[2]).rest();
            let (number, pointer) = (self.get(parameters[1]), self.get(parameters[3]));
            Some(Kind { name, number: number.rest()[1], layout: pointer.0[2] })
        })
    }
}
