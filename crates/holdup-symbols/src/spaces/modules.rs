//! The files behind mappings, each open once however many processes map it.

use std::collections::BTreeMap;
use std::fs;
use std::hash::BuildHasher;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use holdup_model::{Location, Loss, Module, Name, NameNote, Pid, Stacks};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::loaded::{Contents, Loaded};
use super::namesakes::Namesakes;
use super::spare_tables::SpareTables;
use crate::binary::Binary;
use crate::go;
use crate::mapping::{Backing, Identity, Mapping};
use crate::namer::Files;
use crate::perf_map::MapFile;
use crate::unwind::Table;

/// How many unreadable files a report names.
const NAMED_FAILURES: usize = 5;
/// Past this many they are only counted, so one that fails twice counts twice.
const REMEMBERED_FAILURES: usize = 1024;

/// It is valid for as long as a mapping holds it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct ModuleIndex(u64);

#[derive(PartialEq, Eq, Hash)]
enum Key {
    File(PathBuf, Identity),
    Jit(Pid),
}

#[derive(Default)]
pub(super) struct Modules {
    pub live: bool,
    pub other_root: Option<PathBuf>,
    /// Why some JVMs have no Java frames.
    pub jvm_notes: Loss,
    loaded: FxHashMap<ModuleIndex, Loaded>,
    last_index: u64,
    by_key: FxHashMap<Key, ModuleIndex>,
    /// Closed here, and kept until the namer has been offered them.
    closed: Files,
    spare_tables: SpareTables,
    namesakes: Namesakes,
    failures: BTreeMap<Name, String>,
    more_failures: usize,
    has_go: bool,
}

impl Modules {
    pub fn new(live: bool) -> Self {
        Self { live, ..Self::default() }
    }

    pub fn get(&mut self, index: ModuleIndex) -> &mut Loaded {
        self.loaded.get_mut(&index).expect("a module that a mapping holds is never closed")
    }

    pub fn find(&mut self, mapping: &Mapping, family: &[Pid]) -> ModuleIndex {
        let key = match mapping.backing() {
            Backing::Anonymous => Key::Jit(family[0]),
            _ => Key::File(mapping.plain_path(), mapping.identity.clone()),
        };
        self.find_by(key, mapping, family)
    }

    fn find_by(&mut self, key: Key, mapping: &Mapping, family: &[Pid]) -> ModuleIndex {
        let known = self.by_key.get(&key).copied();
        if let Some(index) = known.filter(|index| !self.live || self.loaded[index].is_usable()) {
            return index;
        }
        let loaded = match &key {
            Key::Jit(pid) => self.load_jit(*pid),
            Key::File(path, identity) => {
                let path = Name::from_bytes(path.as_os_str().as_bytes());
                let failed_before = known.filter(|index| self.loaded[index].binary().is_none());
                let living = if self.live { family } else { &[] };
                match (Binary::find(mapping, living, self.other_root.as_deref()), failed_before) {
                    (Ok(binary), _) => self.load_binary(path, binary),
                    (Err(_), _) if mapping.may_be_generated() => {
                        return self.find_by(Key::Jit(family[0]), mapping, family);
                    }
                    (Err(_), Some(index)) => return index,
                    (Err(reason), None) => self.load_unreadable(path, identity, reason),
                }
            }
        };
        self.last_index += 1;
        let index = ModuleIndex(self.last_index);
        self.loaded.insert(index, loaded);
        self.by_key.insert(key, index);
        index
    }

    fn load_binary(&mut self, path: Name, binary: Binary) -> Loaded {
        let fingerprint = binary.fingerprint();
        let module = match binary.elf.build_id() {
            Some(id) => Module { path: path.clone(), build_id: Some(id.into()) },
            None => self.namesakes.module(&path, Some(fingerprint)),
        };
        let read = || binary.elf.is_64().then(|| Table::read(&binary.elf, binary.separate()));
        self.has_go |= go::is_go(&binary.elf);
        let table = self.spare_tables.take(fingerprint).or_else(read).map(Box::new);
        let contents = Contents::Binary { binary: Arc::new(binary), fingerprint, table };
        Loaded { path, module, id: None, contents }
    }

    fn load_jit(&mut self, pid: Pid) -> Loaded {
        let path = format!("[jit {pid}]").into();
        let contents = Contents::Generated(Arc::new(MapFile::of(pid, self.live)));
        Loaded { module: self.namesakes.module(&path, None), path, id: None, contents }
    }

    /// Its module has no build id, since its offsets are not the ones that a debug file would use.
    fn load_unreadable(&mut self, path: Name, identity: &Identity, reason: String) -> Loaded {
        if self.failures.len() < REMEMBERED_FAILURES || self.failures.contains_key(&path) {
            self.failures.insert(path.clone(), reason);
        } else {
            self.more_failures += 1;
        }
        let module = self.namesakes.module(&path, Some(FxBuildHasher.hash_one(identity)));
        Loaded { path, module, id: None, contents: Contents::Unreadable }
    }

    /// Generated code also stays while its process lives, as its mappings change all the time.
    pub fn close_all_but(&mut self, used: &FxHashSet<ModuleIndex>, lives: impl Fn(Pid) -> bool) {
        self.by_key.retain(|key, index| {
            used.contains(index) || matches!(key, Key::Jit(pid) if lives(*pid))
        });
        let current: FxHashSet<_> = self.by_key.values().collect();
        let is_unused = |index: &ModuleIndex| !used.contains(index) && !current.contains(index);
        for (_, loaded) in self.loaded.extract_if(|index, _| is_unused(index)) {
            self.closed.open.extend(loaded.name_file());
            match loaded.contents {
                Contents::Binary { fingerprint, table: Some(table), .. } => {
                    self.spare_tables.keep(fingerprint, *table)
                }
                Contents::Generated(_) => self.closed.ended_jits.push(loaded.module),
                _ => {}
            }
        }
    }

    pub fn in_the_way(&self) -> impl Iterator<Item = ModuleIndex> {
        let root_device = fs::metadata("/").map_or(0, |root| root.dev());
        let binaries = self.loaded.iter().filter_map(|(index, it)| Some((*index, it.binary()?)));
        binaries.filter(move |(_, binary)| binary.is_in_the_way(root_device)).map(|found| found.0)
    }

    /// The files that can name these locations. The other closed ones are let go.
    pub fn hand_over(&mut self, locations: &[Location]) -> Files {
        let unnamed = locations.iter().filter(|location| location.symbols.is_empty());
        let wanted: FxHashSet<_> = unnamed.filter_map(|location| location.module).collect();
        let mut files = std::mem::take(&mut self.closed);
        if !wanted.is_empty() {
            files.open.extend(self.loaded.values().filter_map(Loaded::name_file));
        }
        files.open.retain(|(id, _)| wanted.contains(id));
        files
    }

    pub fn end_epoch(&mut self, ended: &Stacks) {
        self.namesakes.end_epoch(self.loaded.values().map(|loaded| &loaded.path), ended.modules());
        self.closed.open.clear();
        for loaded in self.loaded.values_mut() {
            loaded.id = None;
            if let Contents::Binary { table: Some(table), .. } = &mut loaded.contents {
                table.forget_rules();
            }
        }
    }

    pub fn loss(&self) -> Loss {
        let mut loss = self.jvm_notes.clone();
        for (path, reason) in self.failures.iter().take(NAMED_FAILURES) {
            loss.note(NameNote::Unreadable { path: path.clone(), reason: reason.clone() });
        }
        if let more @ 1.. = self.failures.len().saturating_sub(NAMED_FAILURES) + self.more_failures
        {
            loss.note(NameNote::MoreUnreadable { more });
        }
        if self.has_go {
            loss.note(NameNote::Goroutines);
        }
        loss
    }
}
