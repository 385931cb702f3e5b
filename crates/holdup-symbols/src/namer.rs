//! Names for locations, from the files that [`Spaces`](crate::Spaces) holds open.

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use holdup_model::{LocationId, Loss, ModuleId, NameNote, Stacks, Symbol};
use rustc_hash::FxHashMap;

use crate::binary::Binary;
use crate::dwarf::Dwarf;
use crate::elf::Elf;
use crate::perf_map::{self, MapFile, PerfMap};
use crate::root::open_regular;
use crate::symtab::SymbolTable;

/// Everything that one binary says about its addresses.
pub struct Names {
    symbols: SymbolTable,
    dwarf: Option<Dwarf>,
    build_id: Option<Box<[u8]>>,
}

impl Names {
    /// Reads a program, a library or a debug file.
    pub fn open(path: &Path) -> io::Result<Self> {
        Binary::open(path).map(|binary| Self::read(&binary))
    }

    fn read(binary: &Binary) -> Self {
        let supplement = binary.debug.supplement.as_ref();
        Self {
            symbols: binary.symbols(),
            dwarf: binary.files().find_map(|file| Dwarf::read(file, supplement)),
            build_id: binary.elf.build_id().map(Into::into),
        }
    }

    /// A file's build id, without reading its tables.
    pub fn build_id_of(path: &Path) -> Option<Box<[u8]>> {
        Some(Elf::open(open_regular(path).ok()?)?.build_id()?.into())
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        self.build_id.as_deref()
    }

    /// For a `Location::offset`: the function, then what was inlined into it. Empty if unknown.
    pub fn lookup(&self, offset: u64) -> Vec<Symbol> {
        let mut symbols = self.dwarf.as_ref().map(|dwarf| dwarf.lookup(offset)).unwrap_or_default();
        // The symbol table has the public name, and endings such as `.cold`.
        if let Some((function, into)) = self.symbols.lookup(offset) {
            // glibc's functions show as inlined into themselves, under the alias that it calls them by.
            if matches!(&symbols[..], [outer, inner, ..] if outer.function == inner.function && inner.function != function)
            {
                symbols.remove(0);
            }
            symbols.resize(symbols.len().max(1), Symbol::default());
            (symbols[0].function, symbols[0].offset) = (function, Some(into));
        }
        if symbols.first().is_some_and(|outermost| outermost.function.as_str().is_empty()) {
            symbols.clear();
        }
        symbols.retain(|symbol| !symbol.function.as_str().is_empty());
        symbols
    }
}

#[derive(Clone)]
pub(crate) enum Source {
    Binary(Arc<Binary>),
    Jit(Arc<MapFile>),
}

/// Shared, so that naming can run on another thread than unwinding.
#[derive(Clone, Default)]
pub(crate) struct Sources(Arc<Mutex<FxHashMap<ModuleId, Source>>>);

impl Sources {
    pub fn insert(&self, module: ModuleId, source: Source) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(module, source);
    }

    fn get(&self, module: ModuleId) -> Option<Source> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).get(&module).cloned()
    }
}

pub struct Namer {
    sources: Sources,
    /// How many locations have been looked at.
    done: usize,
    binaries: FxHashMap<ModuleId, Names>,
    maps: FxHashMap<ModuleId, PerfMap>,
}

impl Namer {
    pub(crate) fn new(sources: Sources) -> Self {
        Self { sources, done: 0, binaries: FxHashMap::default(), maps: FxHashMap::default() }
    }

    /// Names the locations added since the last call, and keeps the tables for the next one.
    pub fn name(&mut self, stacks: &mut Stacks, loss: &mut Loss) {
        self.name_new(stacks, loss, true);
    }

    /// Names what is left, with one binary's tables in memory at a time.
    pub fn finish(mut self, stacks: &mut Stacks, loss: &mut Loss) {
        self.name_new(stacks, loss, false);
    }

    fn name_new(&mut self, stacks: &mut Stacks, loss: &mut Loss, keep: bool) {
        let new = stacks
            .locations()
            .iter()
            .zip(0..)
            .skip(self.done)
            .filter(|(at, _)| at.symbols.is_empty());
        let mut wanted: Vec<_> =
            new.filter_map(|(at, id)| Some((at.module?, at.offset?, LocationId(id)))).collect();
        self.done = stacks.locations().len();
        wanted.sort_unstable();
        for group in wanted.chunk_by(|a, b| a.0 == b.0) {
            let module = group[0].0;
            let path = stacks.module(module).path.clone();
            let mut set = |lookup: &dyn Fn(u64) -> Vec<Symbol>| {
                group.iter().for_each(|&(_, offset, id)| stacks.set_symbols(id, lookup(offset)));
            };
            match self.sources.get(module) {
                Some(Source::Binary(binary))
                    if self.binaries.contains_key(&module) || binary.elf.is_unchanged() =>
                {
                    let names = self.binaries.entry(module).or_insert_with(|| Names::read(&binary));
                    set(&|offset| names.lookup(offset));
                }
                Some(Source::Binary(_)) => loss.note(NameNote::Overwritten { path: path.clone() }),
                Some(Source::Jit(file)) => {
                    let map = self.maps.entry(module).or_default();
                    map.refresh(&file);
                    if map.too_large {
                        loss.note(NameNote::PerfMapCut {
                            path: path.clone(),
                            mebibytes: perf_map::MAX_SIZE >> 20,
                        });
                    }
                    let symbol = |(function, into)| Symbol {
                        function,
                        offset: Some(into),
                        ..Symbol::default()
                    };
                    set(&|address| map.lookup(address).map(symbol).into_iter().collect());
                }
                None => {}
            }
            if !keep {
                self.binaries.remove(&module);
                self.maps.remove(&module);
            }
        }
    }
}
