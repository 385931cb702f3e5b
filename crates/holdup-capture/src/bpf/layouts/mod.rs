//! Checks the Rust side's layouts against the committed objects' BTF: each field's name, offset and
//! size, and each kind of record's number. A new record or field fails here until `twins.rs` lists it.

mod btf;
mod twins;

use std::collections::BTreeSet;
use std::fs;

use self::btf::{Btf, Id};
use self::twins::{Field, Twin};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/bpf");

/// The files in a folder, with their names.
fn files(folder: &str) -> impl Iterator<Item = (String, Vec<u8>)> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.is_file()).map(|path| {
        (path.file_name().unwrap().to_str().unwrap().to_owned(), fs::read(&path).unwrap())
    })
}

fn objects() -> Vec<(String, Btf)> {
    let own = if cfg!(target_arch = "aarch64") { "objects/arm64" } else { "objects" };
    files(&format!("{FOLDER}/{own}")).map(|(name, bytes)| (name, Btf::of(&bytes))).collect()
}

struct Comparison<'a> {
    btf: &'a Btf,
    twins: &'a [Twin],
    faults: Vec<String>,
}

impl Comparison<'_> {
    /// `member` names a struct that has no name of its own.
    fn compare(&mut self, id: Id, member: &str) {
        let name = Some(self.btf.name(id)).filter(|name| !name.is_empty()).unwrap_or(member);
        let Some(twin) = self.twins.iter().find(|twin| twin.name == name) else {
            return self.faults.push(format!("struct {name} has no Rust twin"));
        };
        let tail = self.btf.members(id).find(|member| Some(member.name) == twin.tail);
        let size = tail.map_or(self.btf.size(id), |tail| tail.offset);
        let mut fields = self.fields(id, twin, "", 0);
        fields.retain(|field| field.offset < size);
        if size != twin.size {
            self.faults.push(format!("struct {name} has {size} bytes, and its twin {}", twin.size));
        }
        for field in fields.iter().filter(|field| !twin.fields.contains(field)) {
            self.faults.push(format!("struct {name}: only C has {field:?}"));
        }
        for field in twin.fields.iter().filter(|field| !fields.contains(field)) {
            self.faults.push(format!("struct {name}: only Rust has {field:?}"));
        }
    }

    /// Without padding. An inner struct is one field, unless the twin lists its members as `inner.member`.
    fn fields(&mut self, id: Id, twin: &Twin, prefix: &str, base: usize) -> Vec<Field> {
        let mut fields = Vec::new();
        for member in self.btf.members(id).filter(|member| !member.name.starts_with("unused")) {
            let (name, offset) = (format!("{prefix}{}", member.name), base + member.offset);
            let within = format!("{name}.");
            match member.inner {
                Some(inner) if twin.fields.iter().any(|field| field.name.starts_with(&within)) => {
                    fields.extend(self.fields(inner, twin, &within, offset));
                }
                inner => {
                    inner.into_iter().for_each(|inner| self.compare(inner, member.name));
                    fields.push(Field { name, offset, size: member.size });
                }
            }
        }
        fields
    }
}

fn faults(btf: &Btf, twins: &[Twin], kinds: &[(&str, u32)]) -> Vec<String> {
    let mut comparison = Comparison { btf, twins, faults: Vec::new() };
    for kind in btf.kinds() {
        comparison.compare(kind.layout, "");
        if !kinds.contains(&(kind.name, kind.number)) {
            comparison.faults.push(format!("Rust has no {} = {}", kind.name, kind.number));
        }
        if btf.kinds().any(|other| other.number == kind.number && other.name != kind.name) {
            comparison.faults.push(format!("{} shares its number", kind.name));
        }
    }
    for twin in twins {
        match btf.find_struct(twin.name) {
            Some(id) => comparison.compare(id, ""),
            None if twin.is_optional => {}
            None => comparison.faults.push(format!("C has no struct {}", twin.name)),
        }
    }
    comparison.faults
}

#[test]
fn every_object_agrees_with_the_rust_side() {
    for (object, btf) in objects() {
        let faults = faults(&btf, &twins::of(&object), &twins::kinds());
        assert!(faults.is_empty(), "{object}:\n{}", faults.join("\n"));
    }
}

#[test]
fn a_moved_field_a_wrong_number_and_a_missing_twin_are_each_found() {
    let btf = Btf::of(super::object_bytes!("offwake"));
    let (mut twins, mut kinds) = (twins::of("offwake.o"), twins::kinds());
    twins.retain(|twin| twin.name != "wait_record");
    twins.iter_mut().find(|twin| twin.name == "piece").unwrap().fields[1].offset += 4;
    kinds.iter_mut().find(|kind| kind.0 == "RECORD_PROBES").unwrap().1 += 1;
    let faults = faults(&btf, &twins, &kinds).join("\n");
    for fault in ["wait_record has no Rust twin", "piece: only C has", "no RECORD_PROBES = 4"] {
        assert!(faults.contains(fault), "{faults}");
    }
}

#[test]
fn no_record_is_sent_undeclared_and_rust_knows_no_other() {
    let objects = objects();
    let declared: BTreeSet<_> =
        objects.iter().flat_map(|(_, btf)| btf.kinds()).map(|kind| kind.name).collect();
    assert_eq!(declared, twins::kinds().iter().map(|kind| kind.0).collect());
    for (file, source) in files(FOLDER) {
        for word in
            str::from_utf8(&source).unwrap().split(|c: char| !c.is_alphanumeric() && c != '_')
        {
            assert!(!word.starts_with("RECORD_") || declared.contains(word), "{file}: {word}");
            let may_use_a_ring = ["link.h", "section.h"].contains(&file.as_str());
            assert!(may_use_a_ring || !word.starts_with("bpf_ringbuf_"), "{file}: {word}");
        }
    }
}
