//! Names for one process's generated code, which its compiler may write long after the code ran.

use std::collections::VecDeque;
use std::sync::Arc;

use holdup_model::{LocationId, Symbol};

use super::LateName;
use crate::perf_map::{MapChange, MapFile, PerfMap};

/// How many locations of earlier epochs can still get a name. Many compilers never write a map.
const MAX_EARLIER: usize = 1 << 15;

struct Seen {
    epoch: u32,
    location: LocationId,
    address: u64,
    symbol: Option<Symbol>,
}

pub(super) struct Jit {
    file: Arc<MapFile>,
    map: PerfMap,
    /// Oldest first.
    seen: VecDeque<Seen>,
}

impl Jit {
    pub fn new(file: Arc<MapFile>) -> Self {
        Self { file, map: PerfMap::default(), seen: VecDeque::new() }
    }

    pub fn has_names(&self) -> bool {
        !self.map.is_empty()
    }

    pub fn is_cut(&self) -> bool {
        self.map.too_large
    }

    /// Reads what the map has gained, and reports the locations that this names.
    ///
    /// A name stays when a later line reuses its address, since it was right when the frame was
    /// seen. It goes when the whole map is replaced by one that says otherwise.
    pub fn refresh(&mut self, late: &mut Vec<LateName>) {
        let change = self.map.refresh(&self.file);
        if change == MapChange::None {
            return;
        }
        for seen in &mut self.seen {
            if change == MapChange::Rewritten {
                seen.symbol = None;
            }
            if seen.symbol.is_none()
                && let Some(symbol) = lookup(&self.map, seen.address)
            {
                let symbols = vec![seen.symbol.insert(symbol).clone()];
                late.push(LateName { epoch: seen.epoch, location: seen.location, symbols });
            }
        }
    }

    /// The name of a new location, if the map has it already.
    pub fn name(&mut self, epoch: u32, location: LocationId, address: u64) -> Vec<Symbol> {
        let symbol = lookup(&self.map, address);
        self.seen.push_back(Seen { epoch, location, address, symbol: symbol.clone() });
        symbol.into_iter().collect()
    }

    pub fn end_epoch(&mut self) {
        self.seen.retain(|seen| seen.symbol.is_none());
        self.seen.drain(..self.seen.len().saturating_sub(MAX_EARLIER));
    }
}

fn lookup(map: &PerfMap, address: u64) -> Option<Symbol> {
    let (function, into) = map.lookup(address)?;
    Some(Symbol { function, offset: Some(into), ..Symbol::default() })
}
