//! Which instructions to probe, so that each call of the profiled functions is seen to end.
//!
//! A call ends at a return of its function, or of the code that its tail calls lead to. But that
//! code may be as busy as `free`, whose callers would all pay, and the kernel single-steps a
//! return. So where all of a function's calls are known, instructions behind those may be probed
//! instead.

use std::collections::{BTreeMap, BTreeSet};

use holdup_capture::funcs::{JumpTarget, Owner, Site, SiteEntry, SiteExit, Timing};
use holdup_symbols::{Callers, Destination, Doubt, Entry, Jump};

use super::reach::{Reach, Spot};

/// From how many places a function may be called and still be timed there: if its own exits would
/// do as well, and if they would not.
const FEW_RETURN_SITES: usize = 64;
const MAX_RETURN_SITES: usize = 512;

#[derive(Clone, Copy)]
pub struct Chosen {
    /// In its file's list.
    pub index: u32,
    pub entry: Entry,
}

#[derive(Default)]
pub struct Plan {
    pub sites: BTreeMap<Spot, Site>,
    pub only_counted: BTreeMap<Spot, Doubt>,
}

/// Where a function's tail calls lead, and theirs.
struct Tail {
    /// Without profiled functions, whose exits are probed anyway.
    followed: Vec<Spot>,
    has_unknown_jumps: bool,
}

struct Planner<'a, 'b> {
    reach: &'a mut Reach<'b>,
    functions: &'a BTreeMap<Spot, Chosen>,
    plan: Plan,
    followed: BTreeSet<Spot>,
}

pub fn plan(reach: &mut Reach<'_>, functions: &BTreeMap<Spot, Chosen>) -> Plan {
    let files = reach.files.len();
    let mut planner =
        Planner { reach, functions, plan: Plan::default(), followed: BTreeSet::new() };
    for file in 0..files {
        let own = || functions.keys().filter(|function| function.file == file);
        let mut callers =
            planner.reach.files[file].code.callers(&own().map(|f| f.address).collect());
        for &function in own() {
            let callers = callers.remove(&function.address);
            planner.add_function(
                function,
                callers.filter(|callers| callers.return_sites.len() <= MAX_RETURN_SITES),
            );
        }
    }
    std::mem::take(&mut planner.followed)
        .into_iter()
        .for_each(|code| planner.add_exits(code, None));
    planner.plan
}

/// Whether probes behind the calls are as sure as probes on the function's own returns, and cheaper.
fn are_cheaper(Callers { return_sites: sites, .. }: &Callers) -> bool {
    sites.len() <= FEW_RETURN_SITES
        && sites.iter().any(|site| site.is_emulated)
        && !sites.iter().any(|site| site.is_shared)
}

impl Planner<'_, '_> {
    fn site(&mut self, spot: Spot) -> &mut Site {
        let is_go = self.reach.files[spot.file].code.is_go(spot.address);
        self.plan.sites.entry(spot).or_insert(Site { is_go, ..Site::default() })
    }

    fn add_function(&mut self, function: Spot, callers: Option<Callers>) {
        let Chosen { index, entry } = self.functions[&function];
        let (doubt, tail) = (self.reach.exits(function).err(), self.tail(function));
        let stands_alone = doubt.is_none() && !tail.has_unknown_jumps && tail.followed.is_empty();
        let complete =
            callers.as_ref().filter(|callers| callers.are_all && !callers.return_sites.is_empty());
        let timing = if complete.is_some_and(|callers| !stands_alone || are_cheaper(callers)) {
            Timing::ByCallers
        } else if let Some(doubt) = doubt {
            self.plan.only_counted.insert(function, doubt);
            Timing::OnlyCounted
        } else {
            self.add_exits(function, Some(index));
            self.followed.extend(tail.followed);
            Timing::ByExits
        };
        // Even some of the callers can end calls that would otherwise go out of sight.
        let callers = callers.filter(|_| timing == Timing::ByCallers || tail.has_unknown_jumps);
        for site in callers.into_iter().flat_map(|callers| callers.return_sites) {
            self.site(Spot { address: site.address, ..function }).after_call = Some(site);
            if let Some(address) = site.loop_entry {
                self.site(Spot { address, ..function }).bypasses_call = true;
            }
        }
        let skipped = (entry.address - function.address) as u8;
        self.site(Spot { address: entry.address, ..function }).entry =
            Some(SiteEntry { function: index, skipped, timing });
    }

    /// In code that is only followed, a jump needs a probe only if it leads to an entry or out of sight.
    fn add_exits(&mut self, from: Spot, owner: Option<u32>) {
        let Ok(exits) = self.reach.exits(from) else { return };
        let mut all: Vec<_> = exits.returns.iter().map(|&at| (at, SiteExit::Return)).collect();
        for jump in &exits.jumps {
            let target = self.target(from.file, jump);
            if owner.is_some() || !matches!(target, JumpTarget::OwnEntry | JumpTarget::Followed) {
                all.push((jump.address, SiteExit::Jump(jump.condition, target)));
            }
        }
        for (address, exit) in all {
            let site = self.site(Spot { address, ..from });
            site.exit.get_or_insert(exit);
            site.owner = match (site.owner, owner) {
                (known, None) => known,
                (Owner::Nobody, Some(index)) => Owner::Function(index),
                (_, Some(_)) => Owner::Several,
            };
        }
    }

    fn target(&mut self, file: usize, jump: &Jump) -> JumpTarget {
        match (&jump.to, self.reach.targets(file, &jump.to)) {
            (Destination::OwnEntry, _) => JumpTarget::OwnEntry,
            (&Destination::Computed(operand), _) => JumpTarget::Computed(operand),
            (_, None) => JumpTarget::Unknown,
            (_, Some(all)) if all.iter().any(|one| self.functions.contains_key(one)) => {
                JumpTarget::Profiled
            }
            (_, Some(_)) => JumpTarget::Followed,
        }
    }

    fn tail(&mut self, function: Spot) -> Tail {
        let (mut ahead, mut seen) = (vec![function], BTreeSet::from([function]));
        let mut has_unknown_jumps = false;
        while let Some(from) = ahead.pop() {
            let Ok(exits) = self.reach.exits(from) else { continue };
            for jump in &exits.jumps {
                let targets = self.reach.targets(from.file, &jump.to);
                has_unknown_jumps |= targets.is_none();
                ahead.extend(targets.into_iter().flatten().filter(|&target| seen.insert(target)));
            }
        }
        let followed = seen.into_iter().filter(|code| !self.functions.contains_key(code));
        Tail { followed: followed.collect(), has_unknown_jumps }
    }
}
