//! Names from programs and libraries, and the tables that are kept in case more frames come.

use std::time::{Duration, Instant};

use holdup_model::{Module, Symbol};
use rustc_hash::FxHashMap;

use crate::Names;
use crate::binary::Binary;

/// Past either limit, the tables that were used longest ago go.
const MAX_BYTES: usize = 96 << 20;
const MAX_TABLES: usize = 64;
/// But each stays for this many times what it took to read. So reading a large program again and
/// again takes a twentieth of the time at most, and only about twenty tables can overstay at once.
const STAY: u32 = 20;

struct Kept {
    names: Names,
    used: Instant,
    cost: Duration,
}

#[derive(Default)]
pub(super) struct Binaries {
    kept: FxHashMap<Module, Kept>,
}

impl Binaries {
    /// The symbols at each offset. `None` if the file was overwritten before it could be read.
    pub fn lookup(
        &mut self,
        module: &Module,
        binary: &Binary,
        offsets: impl Iterator<Item = u64>,
    ) -> Option<Vec<Vec<Symbol>>> {
        let began = Instant::now();
        let known = self.kept.remove(module);
        let cost = known.as_ref().map(|kept| kept.cost);
        let names = known.map(|kept| kept.names).or_else(|| read(binary))?;
        let found = offsets.map(|offset| names.lookup(offset)).collect();
        let cost = cost.unwrap_or_default().max(began.elapsed());
        self.kept.insert(module.clone(), Kept { names, used: Instant::now(), cost });
        self.trim();
        Some(found)
    }

    pub fn trim(&mut self) {
        while self.kept.len() > MAX_TABLES
            || self.kept.values().map(|kept| kept.names.size()).sum::<usize>() > MAX_BYTES
        {
            let spare = self.kept.iter().filter(|(_, kept)| kept.used.elapsed() > kept.cost * STAY);
            let Some((oldest, _)) = spare.min_by_key(|(_, kept)| kept.used) else { return };
            self.kept.remove(&oldest.clone());
        }
    }

    pub fn clear(&mut self) {
        self.kept.clear();
    }
}

/// The file is looked at afterwards too, since it may change while it is read.
fn read(binary: &Binary) -> Option<Names> {
    let names = binary.elf.is_unchanged().then(|| Names::read(binary))?;
    binary.elf.is_unchanged().then_some(names)
}
