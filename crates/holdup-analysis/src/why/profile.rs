//! A ledger's time as stacks for a flame graph.

use holdup_model::{Location, Name, Nanos, Profile, Space, StackId, Stacks, Unit, WeightedStack};
use indexmap::IndexMap;

use super::entries::Entry;
use super::ledger::Ledger;
use super::walk::Walker;
use super::{CauseKind, frames};

/// Each waker's stack stands on the stack of the thread that waited for it.
pub(super) fn of(
    walker: &Walker<'_>,
    ledger: &Ledger,
    entries: &[Entry],
    stacks: &mut Stacks,
) -> Profile {
    let roster = &walker.schedule.roster;
    let mark = |stacks: &mut Stacks, under, text: String| {
        let location = stacks.add_location(Location::named(Space::User, text.into()));
        stacks.push(under, location)
    };
    // For each chain: its subject's name, and all that lies under its last thread's frames.
    let mut bases: Vec<(&Name, StackId)> = Vec::new();
    for hop in ledger.hops() {
        let name = roster.name(hop.name);
        bases.push(hop.parent.map_or((name, StackId::EMPTY), |parent| {
            let (subject, base) = bases[parent.0 as usize];
            let waits_in = frames::own_part(stacks, ledger.hop(parent).0.stack);
            let under = stacks.join(base, waits_in);
            (subject, mark(stacks, under, format!("-> {}", name.as_str())))
        }));
    }
    let mut sums = IndexMap::<(&Name, StackId), Nanos>::new();
    for entry in entries {
        let (subject, base) = bases[entry.chain.0 as usize];
        let stack = stacks.join(base, entry.stack);
        let stack = match (entry.kind, &entry.by) {
            (CauseKind::Running, _) if entry.stack != StackId::EMPTY => stack,
            (kind, None) => mark(stacks, stack, format!("[{}]", kind.name())),
            (kind, Some(by)) => {
                mark(stacks, stack, format!("[{}: {}]", kind.name(), by.comm.as_str()))
            }
        };
        *sums.entry((subject, stack)).or_default() += entry.time;
    }
    let row = |((comm, stack), time): ((&Name, StackId), Nanos)| WeightedStack {
        value: time.0,
        count: None,
        comm: comm.clone(),
        tid: None,
        stack,
        waker: None,
    };
    Profile { unit: Unit::Nanoseconds, rows: sums.into_iter().map(row).collect() }
}
