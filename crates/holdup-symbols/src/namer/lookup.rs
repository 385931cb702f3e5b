//! Finds the symbols of locations, in whichever kind of file their modules have.

use std::collections::BTreeMap;

use holdup_model::{LocationId, Loss, Module, ModuleId, Name, NameNote, Stacks, Symbol};
use rustc_hash::FxHashMap;

use super::LateName;
use super::binaries::Binaries;
use super::jit::Jit;
use super::update::NameFile;
use crate::perf_map;

/// How many overwritten files a report names.
const NAMED_FAILURES: usize = 5;

/// Locations of one module, each with its offset.
type Wanted = Vec<(LocationId, u64)>;

#[derive(Default)]
pub(super) struct Lookup {
    pub epoch: u32,
    /// Whether no more frames will come, so that one binary's tables in memory at a time will do.
    pub is_last: bool,
    /// Names that earlier locations have got, until somebody takes them.
    pub late: Vec<LateName>,
    binaries: Binaries,
    jits: FxHashMap<Module, Jit>,
    /// The names of the last epoch, by offset. Their files may be closed by now.
    inherited: FxHashMap<Module, FxHashMap<u64, Vec<Symbol>>>,
    loss: Loss,
    overwritten: Vec<Name>,
    more_overwritten: usize,
    has_node: bool,
    /// Whether a perf map that has been closed had any names.
    had_perf_map: bool,
}

impl Lookup {
    /// Names the locations from `first` on, and lets go of each file as soon as it has served.
    pub fn name(&mut self, stacks: &mut Stacks, first: usize, files: Vec<(ModuleId, NameFile)>) {
        let mut wanted = BTreeMap::<ModuleId, Wanted>::new();
        for (location, id) in stacks.locations()[first..].iter().zip(first as u32..) {
            if let (Some(module), Some(offset), []) =
                (location.module, location.offset, &location.symbols[..])
            {
                wanted.entry(module).or_default().push((LocationId(id), offset));
            }
        }
        let mut binaries = Vec::new();
        for (id, file) in files {
            match file {
                NameFile::Binary(binary) => binaries.push((id, binary)),
                NameFile::PerfMap(file) => {
                    self.jits.entry(stacks.module(id).clone()).or_insert_with(|| Jit::new(file));
                }
            }
        }
        for (&id, places) in &mut wanted {
            self.has_node |= stacks.module(id).is_node();
            self.name_without_reading(id, places, stacks);
        }
        // Small files go first, so that a large one does not keep them open. Overwritten ones go
        // last, in case their module has another file.
        binaries.sort_by_cached_key(|(_, binary)| {
            let size = |file: &crate::elf::Elf| Some(file.metadata()?.len());
            (!binary.elf.is_unchanged(), binary.files().filter_map(size).sum::<u64>())
        });
        for (id, binary) in binaries {
            let Some(places) = wanted.remove(&id).filter(|places| !places.is_empty()) else {
                continue;
            };
            let offsets = places.iter().map(|place| place.1);
            match self.binaries.lookup(stacks.module(id), &binary, offsets) {
                Some(found) => {
                    places.iter().zip(found).for_each(|(at, found)| stacks.set_symbols(at.0, found))
                }
                None => self.note_overwritten(&stacks.module(id).path),
            }
            if self.is_last {
                self.binaries.clear();
            }
        }
    }

    /// Leaves in `places` those that only a binary can name.
    fn name_without_reading(&mut self, id: ModuleId, places: &mut Wanted, stacks: &mut Stacks) {
        let module = stacks.module(id).clone();
        if let Some(jit) = self.jits.get_mut(&module) {
            jit.refresh(&mut self.late);
            for (location, address) in places.drain(..) {
                stacks.set_symbols(location, jit.name(self.epoch, location, address));
            }
            note_cut(&module, jit, &mut self.loss);
        } else if let Some(known) = self.inherited.get(&module) {
            places.retain(|(location, offset)| {
                known
                    .get(offset)
                    .map(|found| stacks.set_symbols(*location, found.clone()))
                    .is_none()
            });
        }
    }

    fn note_overwritten(&mut self, path: &Name) {
        match self.overwritten.len() {
            _ if self.overwritten.contains(path) => {}
            ..NAMED_FAILURES => self.overwritten.push(path.clone()),
            _ => self.more_overwritten += 1,
        }
    }

    /// Looks at every perf map again, and frees the tables that have overstayed.
    pub fn retry(&mut self) {
        for (module, jit) in &mut self.jits {
            jit.refresh(&mut self.late);
            note_cut(module, jit, &mut self.loss);
        }
        self.binaries.trim();
    }

    /// Reads a perf map for the last time, and closes it.
    pub fn end_jit(&mut self, module: &Module) {
        if let Some(mut jit) = self.jits.remove(module) {
            jit.refresh(&mut self.late);
            note_cut(module, &jit, &mut self.loss);
            self.had_perf_map |= jit.has_names();
        }
    }

    pub fn end_epoch(&mut self, ended: &Stacks) {
        self.epoch += 1;
        self.jits.values_mut().for_each(Jit::end_epoch);
        let mut names = vec![FxHashMap::default(); ended.modules().len()];
        for location in ended.locations().iter().filter(|location| !location.symbols.is_empty()) {
            if let Some((module, offset)) = location.module.zip(location.offset) {
                names[module.0 as usize].insert(offset, location.symbols.clone());
            }
        }
        self.inherited = ended.modules().iter().cloned().zip(names).collect();
    }

    pub fn loss(&self) -> Loss {
        let mut loss = self.loss.clone();
        if self.has_node && !self.had_perf_map && !self.jits.values().any(Jit::has_names) {
            loss.note(NameNote::NodeWithoutPerfMap);
        }
        for path in &self.overwritten {
            loss.note(NameNote::Overwritten { path: path.clone() });
        }
        if let more @ 1.. = self.more_overwritten {
            loss.note(NameNote::MoreUnreadable { more });
        }
        loss
    }
}

fn note_cut(module: &Module, jit: &Jit, loss: &mut Loss) {
    if jit.is_cut() {
        let (path, mebibytes) = (module.path.clone(), perf_map::MAX_SIZE >> 20);
        loss.note(NameNote::PerfMapCut { path, mebibytes });
    }
}
