//! The files behind mappings, each opened once however many processes map it.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use holdup_model::{Loss, Module, ModuleId, Name, NameNote, Pid, Stacks};
use rustc_hash::FxHashMap;

use crate::binary::Binary;
use crate::cfi::Table;
use crate::mapping::{Backing, Identity, Mapping};
use crate::namer::{Source, Sources};
use crate::perf_map::MapFile;
use crate::unwind::Code;

/// How many unreadable files a report names.
const NAMED_FAILURES: usize = 5;

#[derive(Clone, Copy)]
pub(super) struct ModuleIndex(usize);

pub(super) struct Loaded {
    pub id: ModuleId,
    binary: Option<Arc<Binary>>,
    table: Option<Table>,
    anonymous: bool,
}

impl Loaded {
    /// Without the file, its offsets stand in for addresses.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        self.binary.as_ref().map_or(Some(offset), |binary| binary.elf.address_of(offset))
    }

    pub fn code(&mut self, address: u64) -> Code<'_> {
        let elf = self.binary.as_ref().map(|binary| &binary.elf);
        Code {
            address,
            elf,
            table: self.table.as_mut(),
            unreadable: elf.is_none() && !self.anonymous,
        }
    }
}

#[derive(PartialEq, Eq, Hash)]
enum Key {
    File(PathBuf, Identity),
    Jit(Pid),
}

pub(super) struct Modules {
    live: bool,
    loaded: Vec<Loaded>,
    by_key: FxHashMap<Key, ModuleIndex>,
    /// How many different files have had each name and build id.
    namesakes: FxHashMap<Module, u32>,
    failures: BTreeMap<Name, String>,
    pub sources: Sources,
}

impl Modules {
    pub fn new(live: bool) -> Self {
        let (by_key, namesakes, failures, sources) = Default::default();
        Self { live, loaded: Vec::new(), by_key, namesakes, failures, sources }
    }

    pub fn get(&mut self, index: ModuleIndex) -> &mut Loaded {
        &mut self.loaded[index.0]
    }

    pub fn find(&mut self, mapping: &Mapping, family: &[Pid], stacks: &mut Stacks) -> ModuleIndex {
        let key = match mapping.backing() {
            Backing::Anonymous => Key::Jit(family[0]),
            _ => Key::File(mapping.plain_path(), mapping.identity.clone()),
        };
        let known = self.by_key.get(&key).copied();
        // A file that one process's exit hid may be within reach through the next.
        let usable = |loaded: &Loaded| {
            loaded.binary.as_ref().map_or(loaded.anonymous, |binary| binary.elf.is_unchanged())
        };
        if let Some(index) = known.filter(|index| !self.live || usable(&self.loaded[index.0])) {
            return index;
        }
        let loaded = match &key {
            Key::Jit(pid) => self.load_jit(*pid, stacks),
            Key::File(path, _) => {
                let path = Name::from_bytes(path.as_os_str().as_bytes());
                match Binary::find(mapping, if self.live { family } else { &[] }) {
                    Ok(binary) => self.load_binary(path, binary, stacks),
                    Err(_)
                        if let Some(index) =
                            known.filter(|index| self.loaded[index.0].binary.is_none()) =>
                    {
                        return index;
                    }
                    Err(reason) => {
                        self.failures.insert(path.clone(), reason);
                        // No build id: these offsets are not the ones that a debug file would use.
                        Loaded {
                            id: self.distinct(path, None, stacks),
                            binary: None,
                            table: None,
                            anonymous: false,
                        }
                    }
                }
            }
        };
        self.loaded.push(loaded);
        *self.by_key.entry(key).insert_entry(ModuleIndex(self.loaded.len() - 1)).get()
    }

    fn load_binary(&mut self, path: Name, binary: Binary, stacks: &mut Stacks) -> Loaded {
        let id = self.distinct(path, binary.elf.build_id(), stacks);
        let table = binary.elf.is_64().then(|| Table::read(&binary.elf)).flatten();
        let binary = Arc::new(binary);
        self.sources.insert(id, Source::Binary(Arc::clone(&binary)));
        Loaded { id, binary: Some(binary), table, anonymous: false }
    }

    fn load_jit(&mut self, pid: Pid, stacks: &mut Stacks) -> Loaded {
        let id = self.distinct(format!("[jit {pid}]").into(), None, stacks);
        self.sources.insert(id, Source::Jit(Arc::new(MapFile::of(pid, self.live))));
        Loaded { id, binary: None, table: None, anonymous: true }
    }

    /// Two files at one path that no build id tells apart must not share a module, or one would get the other's names.
    fn distinct(&mut self, path: Name, build_id: Option<&[u8]>, stacks: &mut Stacks) -> ModuleId {
        let mut module = Module { path, build_id: build_id.map(Into::into) };
        if module.build_id.is_none() {
            let count =
                self.namesakes.entry(module.clone()).and_modify(|count| *count += 1).or_insert(1);
            if *count > 1 {
                module.path = format!("{} ({count})", module.path.as_str()).into();
            }
        }
        stacks.add_module(module)
    }

    pub fn loss(&self) -> Loss {
        let mut loss = Loss::default();
        for (path, reason) in self.failures.iter().take(NAMED_FAILURES) {
            loss.note(NameNote::Unreadable { path: path.clone(), reason: reason.clone() });
        }
        if let more @ 1.. = self.failures.len().saturating_sub(NAMED_FAILURES) {
            loss.note(NameNote::MoreUnreadable { more });
        }
        loss
    }
}
