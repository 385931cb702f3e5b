//! The code that tail calls lead to, in the same file and in libraries.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;

use holdup_model::Name;
use holdup_symbols::{Code, Destination, Doubt, Exits, Program};

use super::libraries::{FileId, Library, libraries};
use crate::live::Tracee;

/// An address in one of the files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Spot {
    pub file: usize,
    pub address: u64,
}

pub struct CodeFile {
    pub id: FileId,
    pub name: Name,
    pub path: PathBuf,
    pub code: Code,
}

pub struct Reach<'a> {
    /// The profiled files, and then the libraries that were needed.
    pub files: Vec<CodeFile>,
    tracee: &'a Tracee,
    /// They are looked for at the first import.
    libraries: Option<Vec<Library>>,
    exits: BTreeMap<Spot, Result<Rc<Exits>, Doubt>>,
    imports: BTreeMap<Box<[u8]>, Option<Vec<Spot>>>,
}

impl<'a> Reach<'a> {
    pub fn new(files: Vec<CodeFile>, tracee: &'a Tracee) -> Self {
        Self { files, tracee, libraries: None, exits: BTreeMap::new(), imports: BTreeMap::new() }
    }

    pub fn exits(&mut self, from: Spot) -> Result<Rc<Exits>, Doubt> {
        let find = || self.files[from.file].code.exits(from.address).map(Rc::new);
        self.exits.entry(from).or_insert_with(find).clone()
    }

    /// All that a jump in a file may lead to, if the exits of all of it are known.
    pub fn targets(&mut self, file: usize, to: &Destination) -> Option<Vec<Spot>> {
        let targets = match to {
            Destination::OwnEntry => Vec::new(),
            &Destination::Code(address) => vec![Spot { file, address }],
            &Destination::Chosen(address) => self.versions(Spot { file, address })?,
            Destination::Import(name) => self.import(name)?,
            Destination::Computed(_) | Destination::Unknown => return None,
        };
        targets.iter().all(|&target| self.exits(target).is_ok()).then_some(targets)
    }

    fn versions(&self, resolver: Spot) -> Option<Vec<Spot>> {
        let versions = self.files[resolver.file].code.versions(resolver.address)?;
        Some(versions.into_iter().map(|address| Spot { address, ..resolver }).collect())
    }

    fn import(&mut self, name: &[u8]) -> Option<Vec<Spot>> {
        if !self.imports.contains_key(name) {
            let libraries = self.libraries.take().unwrap_or_else(|| {
                let profiled: Vec<_> = self.files.iter().map(|file| file.path.clone()).collect();
                libraries(&profiled, self.tracee)
            });
            let definitions = self.definitions(name, &libraries);
            self.imports.insert(name.into(), definitions);
            self.libraries = Some(libraries);
        }
        self.imports[name].clone()
    }

    /// Takes all of them. The probes in one that the linker does not choose never end a call.
    fn definitions(&mut self, name: &[u8], libraries: &[Library]) -> Option<Vec<Spot>> {
        let mut all = Vec::new();
        for library in libraries {
            for export in library.dynamic.exports(name) {
                let spot = Spot { file: self.open(library)?, address: export.address };
                all.extend(if export.is_ifunc { self.versions(spot)? } else { vec![spot] });
            }
        }
        (!all.is_empty()).then_some(all)
    }

    fn open(&mut self, Library { id, name, path, .. }: &Library) -> Option<usize> {
        self.files.iter().position(|file| file.id == *id).or_else(|| {
            let code = Code::new(Program::open(path).ok()?);
            self.files.push(CodeFile { id: *id, name: name.clone(), path: path.clone(), code });
            Some(self.files.len() - 1)
        })
    }
}
