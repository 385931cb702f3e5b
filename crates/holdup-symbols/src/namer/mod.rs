//! The one stage that names user frames, during the run and off the thread that drains the ring.
//!
//! It keeps a copy of the collector's stacks in which every id means the same. It holds a
//! program's file only while naming the update that brought it, and a perf map until its process
//! has gone.

mod binaries;
mod jit;
mod lookup;
#[cfg(test)]
mod tests;
mod thread;
mod update;

use std::time::{Duration, Instant};

use holdup_model::{LocationId, Loss, Stacks, Symbol};

use self::lookup::Lookup;
pub use self::thread::NamerThread;
pub use self::update::StackUpdate;
pub(crate) use self::update::{Files, NameFile};

/// How often perf maps are looked at again.
const RETRY: Duration = Duration::from_millis(250);

/// A name that came after its location had been handed out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LateName {
    /// If this is the namer's present epoch, its stacks have the name already.
    pub epoch: u32,
    pub location: LocationId,
    pub symbols: Vec<Symbol>,
}

/// What an update has changed, besides adding to the stacks.
#[derive(Default)]
pub struct Absorbed {
    /// The stacks of the epoch before, if the update began a new one.
    pub ended_epoch: Option<Stacks>,
    pub late: Vec<LateName>,
}

#[derive(Default)]
pub struct Namer {
    stacks: Stacks,
    lookup: Lookup,
    retried: Option<Instant>,
}

impl Namer {
    /// Adds and names an update's frames. Its events' ids are then valid in `stacks`.
    pub fn absorb(&mut self, update: StackUpdate) -> Absorbed {
        let ended_epoch = update.begins_epoch().then(|| std::mem::take(&mut self.stacks));
        if let Some(ended) = &ended_epoch {
            self.lookup.end_epoch(ended);
        }
        let first = self.stacks.locations().len();
        self.stacks.extend(update.additions);
        self.lookup.name(&mut self.stacks, first, update.files.open);
        update.files.ended_jits.iter().for_each(|module| self.lookup.end_jit(module));
        if self.retried.is_none_or(|then| then.elapsed() >= RETRY) {
            self.retried = Some(Instant::now());
            self.lookup.retry();
        }
        Absorbed { ended_epoch, late: self.apply_late_names() }
    }

    /// Within an epoch it only grows.
    pub fn stacks(&self) -> &Stacks {
        &self.stacks
    }

    /// Epochs count from 0.
    pub fn epoch(&self) -> u32 {
        self.lookup.epoch
    }

    /// Looks for late names at once, however short a time ago that was last done.
    pub fn last_try(&mut self) -> Vec<LateName> {
        self.lookup.retry();
        self.apply_late_names()
    }

    /// Why some frames have no names.
    pub fn loss(&self) -> Loss {
        self.lookup.loss()
    }

    /// The stacks of the last epoch, after a last try.
    pub fn finish(mut self) -> (Stacks, Loss) {
        self.last_try();
        (self.stacks, self.lookup.loss())
    }

    fn apply_late_names(&mut self) -> Vec<LateName> {
        let late = std::mem::take(&mut self.lookup.late);
        for name in late.iter().filter(|name| name.epoch == self.lookup.epoch) {
            self.stacks.set_symbols(name.location, name.symbols.clone());
        }
        late
    }
}

/// The same names for stacks that are complete, as those of a file are.
pub(crate) fn name_at_once(stacks: &mut Stacks, files: Files) -> Loss {
    let mut lookup = Lookup::default();
    lookup.is_last = true;
    lookup.name(stacks, 0, files.open);
    lookup.loss()
}
