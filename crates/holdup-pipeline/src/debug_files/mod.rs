//! Names for the frames of stripped programs, found afterwards by build id.
//!
//! A file is used only if its own build id is the wanted one, wherever it came from.

mod debuginfod;

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use holdup_model::{LocationId, Loss, Module, ModuleId, NameNote, Space, Stacks};
use holdup_symbols::Names;

/// Where the user has said that debug files are.
pub struct DebugFiles {
    /// Whether the user has named any place at all.
    is_wanted: bool,
    by_build_id: HashMap<Box<[u8]>, Vec<PathBuf>>,
    servers: Vec<String>,
}

impl DebugFiles {
    /// Lists the files in the folders and below them.
    pub fn find(folders: &[PathBuf], use_debuginfod: bool) -> Result<Self> {
        for folder in folders {
            fs::read_dir(folder).with_context(|| format!("cannot list {}", folder.display()))?;
        }
        let servers = if use_debuginfod { debuginfod::servers()? } else { Vec::new() };
        let mut by_build_id = HashMap::<_, Vec<_>>::new();
        for entry in folders.iter().flat_map(walkdir::WalkDir::new).flatten() {
            if let Some(id) = Names::build_id_of(entry.path()) {
                by_build_id.entry(id).or_default().push(entry.into_path());
            }
        }
        Ok(Self { is_wanted: use_debuginfod || !folders.is_empty(), by_build_id, servers })
    }

    /// Names the user locations from `first` on that have no source line yet.
    pub fn name(&self, stacks: &mut Stacks, first: usize, loss: &mut Loss) {
        if !self.is_wanted {
            return;
        }
        let mut wanted = BTreeMap::<ModuleId, Vec<(LocationId, u64)>>::new();
        for (location, id) in stacks.locations().iter().zip(0..).skip(first) {
            if let (Space::User, Some(module), Some(offset)) =
                (location.space, location.module, location.offset)
                && location.symbols.iter().all(|symbol| symbol.line.is_none())
            {
                wanted.entry(module).or_default().push((LocationId(id), offset));
            }
        }
        for (module, places) in wanted {
            let module = stacks.module(module).clone();
            let Some(build_id) = module.build_id.as_deref() else { continue };
            let local = self.by_build_id.get(build_id).into_iter().flatten();
            let mut named = local.filter(|path| apply(path, &module, &places, stacks)).count() > 0;
            if !named && let Some(path) = debuginfod::fetch(&self.servers, &module, loss) {
                named = apply(&path, &module, &places, stacks);
            }
            let is_nameless =
                places.iter().any(|place| stacks.location(place.0).symbols.is_empty());
            if is_nameless && !named && !module.path.as_str().starts_with('[') {
                let id = module.build_id_text().unwrap_or_default();
                loss.note(NameNote::NoDebugFile { path: module.path.clone(), id: id.to_string() });
            }
        }
    }
}

/// Whether the file added anything.
fn apply(path: &Path, module: &Module, places: &[(LocationId, u64)], stacks: &mut Stacks) -> bool {
    let Some(names) =
        Names::open(path).ok().filter(|names| names.build_id() == module.build_id.as_deref())
    else {
        return false;
    };
    let improves = |&&(id, offset): &&(LocationId, u64)| {
        let (old, new) = (&stacks.location(id).symbols, names.lookup(offset));
        let is_better = new.iter().any(|symbol| old.is_empty() || symbol.line.is_some());
        is_better.then(|| stacks.set_symbols(id, new)).is_some()
    };
    places.iter().filter(improves).count() > 0
}
