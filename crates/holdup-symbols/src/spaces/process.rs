//! One process's executable mappings.

use std::collections::BTreeMap;
use std::ops::Range;

use holdup_model::Pid;

use super::modules::{ModuleIndex, Modules};
use crate::Mapping;
use crate::hotspot::Attachment;
use crate::mapping::Backing;

/// How many ancestors are remembered. A container's first process is seldom further up.
const FAMILY: usize = 6;

#[derive(Clone)]
struct Region {
    mapping: Mapping,
    /// Found at the first frame in it.
    module: Option<ModuleIndex>,
}

pub(super) struct Process {
    /// Itself, then its ancestors.
    family: Vec<Pid>,
    /// By start address. They do not overlap.
    regions: BTreeMap<u64, Region>,
    /// Whether every mapping is known, because the exec was seen or the rest were seeded.
    complete: bool,
    pub has_called_exec: bool,
    pub jvm: Attachment,
}

impl Process {
    pub fn unseen(pid: Pid) -> Self {
        Self {
            family: vec![pid],
            regions: BTreeMap::new(),
            complete: false,
            jvm: Attachment::None,
            has_called_exec: false,
        }
    }

    pub fn fork(&self, child: Pid) -> Self {
        let family = [child].into_iter().chain(self.family.iter().copied()).take(FAMILY).collect();
        Self {
            family,
            regions: self.regions.clone(),
            complete: self.complete,
            jvm: self.jvm.clone(),
            has_called_exec: false,
        }
    }

    pub fn exec(&mut self) {
        self.regions.clear();
        self.jvm = Attachment::None;
        self.has_called_exec = true;
        self.complete = true;
    }

    pub fn seed_sources(&self) -> Option<Vec<Pid>> {
        (!self.complete).then(|| self.family.clone())
    }

    pub fn seed(&mut self, mappings: Vec<Mapping>) {
        let reported = std::mem::take(&mut self.regions);
        let all = mappings.into_iter().chain(reported.into_values().map(|region| region.mapping));
        all.for_each(|mapping| self.map(mapping));
        self.complete = true;
    }

    /// The kernel reports no unmapping, so a new mapping cuts away whatever it overlaps.
    pub fn map(&mut self, mapping: Mapping) {
        if mapping.start >= mapping.end {
            return;
        }
        self.jvm.notice(&mapping);
        let overlapping = self
            .regions
            .range(..mapping.end)
            .rev()
            .take_while(|(_, old)| old.mapping.end > mapping.start);
        let overlapping: Vec<_> = overlapping.map(|(&start, _)| start).collect();
        for old in
            overlapping.iter().filter_map(|start| self.regions.remove(start)).collect::<Vec<_>>()
        {
            if old.mapping.end > mapping.end {
                let mut tail = old.clone();
                tail.mapping.offset =
                    old.mapping.offset.wrapping_add(mapping.end - old.mapping.start);
                tail.mapping.start = mapping.end;
                self.regions.insert(mapping.end, tail);
            }
            if old.mapping.start < mapping.start {
                let mut head = old;
                head.mapping.end = mapping.start;
                self.regions.insert(head.mapping.start, head);
            }
        }
        self.regions.insert(mapping.start, Region { mapping, module: None });
    }

    pub fn is_generated_over_file(&self, new: &Mapping) -> bool {
        let below = self.regions.range(..new.end).rev().map(|(_, region)| region);
        let mut replaced = below.take_while(|old| old.mapping.end > new.start);
        new.backing() == Backing::Anonymous
            && replaced.any(|old| old.module.is_some() && old.mapping.backing() == Backing::File)
    }

    /// The mappings that a frame has landed in, each with the module that it keeps open.
    pub fn open_mappings(&self) -> impl Iterator<Item = (ModuleIndex, Range<u64>)> {
        let regions = self.regions.values();
        regions
            .filter_map(|Region { mapping, module }| Some(((*module)?, mapping.start..mapping.end)))
    }

    /// The starts of the mappings whose paths pass a test.
    pub fn mappings_named(&self, test: impl Fn(&str) -> bool) -> Vec<u64> {
        let mappings = self.regions.values().map(|region| &region.mapping);
        mappings.filter(|it| test(&it.path.to_string_lossy())).map(|it| it.start).collect()
    }

    /// Lets go of the module of the mapping at `start`. Another frame there would open it again.
    pub fn release(&mut self, start: u64) {
        if let Some(region) = self.regions.get_mut(&start) {
            region.module = None;
        }
    }

    /// The start of the nearest mapping that ends at or before `address`.
    pub fn mapping_below(&self, address: u64) -> Option<u64> {
        let mapping = &self.regions.range(..address).next_back()?.1.mapping;
        // A file that starts with its code is at first mapped whole, so that can seem to cover its data.
        (mapping.backing() != Backing::Anonymous).then_some(mapping.start)
    }

    /// The module at an address, and the address as that module knows it.
    pub fn resolve(&mut self, address: u64, modules: &mut Modules) -> Option<(ModuleIndex, u64)> {
        let (_, Region { mapping, module }) = self.regions.range_mut(..=address).next_back()?;
        (address < mapping.end).then_some(())?;
        let module = *module.get_or_insert_with(|| modules.find(mapping, &self.family));
        if modules.get(module).is_generated() {
            return Some((module, address));
        }
        Some((
            module,
            modules.get(module).address_of(mapping.offset.wrapping_add(address - mapping.start))?,
        ))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::Identity;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_latest_mapping_of_an_address_wins(ranges in prop::collection::vec((0..60u64, 0..20u64), 0..12)) {
            let mut process = Process::unseen(Pid(1));
            let mut truth = [None; 80];
            for (&(start, size), file) in ranges.iter().zip(1u64..) {
                let (path, offset) = ("/x".into(), file * 1000);
                process.map(Mapping { start, end: start + size, offset, path, identity: Identity::Unknown });
                (0..size).for_each(|into| truth[(start + into) as usize] = Some(offset + into));
            }
            for (address, truth) in (0..).zip(truth) {
                let regions = process.regions.values().map(|region| &region.mapping);
                let found = regions.filter(|m| (m.start..m.end).contains(&address)).map(|m| m.offset + address - m.start);
                prop_assert_eq!(found.collect::<Vec<_>>(), Vec::from_iter(truth));
            }
        }
    }
}
