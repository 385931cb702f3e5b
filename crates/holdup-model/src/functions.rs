//! A function profile, whichever back end or file it came from.

use std::collections::BTreeMap;

use crate::{Cpu, Loss, Name, Nanos, Space, StackId, Stacks, Tally, Tid};

/// Functions of the same name are one row. Every row has at least one hit.
pub type Rows = BTreeMap<Name, Tally>;

#[derive(Clone, Debug, Default)]
pub struct FunctionTable {
    /// All CPUs and threads together.
    pub rows: Rows,
    /// The same calls apart, as far as a [`Detail`] asked for it.
    pub parts: BTreeMap<Scope, Rows>,
    /// Calls of which only one end was seen. They are in no row. The key is empty for those
    /// whose function is not known.
    pub cut: BTreeMap<Name, Cut>,
    /// Callers come before their callees.
    pub tree: Vec<CallPath>,
    /// Each function's slowest calls, slowest first.
    pub slowest: BTreeMap<Name, Vec<SlowCall>>,
    /// Hits by function and then by caller, from sources that name the caller.
    pub callers: BTreeMap<Name, BTreeMap<Name, u64>>,
    /// Hits of the probes on exits that no profiled call was passing. They only cost time.
    pub stray_hits: u64,
    pub stacks: Stacks,
    pub loss: Loss,
}

/// What to gather beyond the rows. Each costs time and memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Detail {
    pub split: Option<Split>,
    pub tree: bool,
    pub slowest: bool,
}

impl Detail {
    /// How many of each function's slowest calls are kept.
    pub const SLOWEST: usize = 3;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Split {
    /// By the CPU on which a call returned.
    Cpu,
    Thread,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Cpu(Cpu),
    Thread(Tid, Name),
    /// Lines that do not say which thread they are from.
    UnknownThread,
    /// One of several trace_stat tables, counted from 1, that does not say which CPU it is from.
    Table(usize),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cut {
    pub calls: u64,
    /// The longest that one of them is known to have lasted.
    pub longest: Nanos,
}

impl Cut {
    pub fn add(&mut self, length: Nanos) {
        self.calls += 1;
        self.longest = self.longest.max(length);
    }
}

/// The calls of a function that were made through one chain of profiled callers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CallPath {
    /// An index into the tree.
    pub parent: Option<usize>,
    pub function: Name,
    pub space: Space,
    pub hits: u64,
    pub total: Nanos,
    pub own: Nanos,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SlowCall {
    pub length: Nanos,
    pub tid: Option<Tid>,
    pub comm: Name,
    pub stack: StackId,
}

impl FunctionTable {
    /// Adds calls to a function's row, and to its row in a part.
    pub fn add(&mut self, function: &Name, scope: Option<Scope>, tally: &Tally) {
        if tally.hits > 0 {
            let part = scope.map(|scope| self.parts.entry(scope).or_default());
            for rows in part.into_iter().chain([&mut self.rows]) {
                rows.entry(function.clone()).or_default().merge(tally);
            }
        }
    }

    /// For a function whose calls were not always on one thread, whose clocks then say nothing.
    pub fn forget_thread_clocks(&mut self, function: &Name) {
        let all = self.parts.values_mut().chain([&mut self.rows]);
        for tally in all.filter_map(|rows| rows.get_mut(function)) {
            (tally.off_cpu, tally.interrupts) = (None, None);
        }
    }

    /// The rows and parts of the calls that ended after `earlier`, a table of the same run.
    pub fn since(&self, earlier: &Self) -> Self {
        let less = |rows: &Rows, earlier: Option<&Rows>| -> Rows {
            let rest = rows.iter().map(|(name, tally)| match earlier.and_then(|e| e.get(name)) {
                Some(earlier) => (name.clone(), tally.since(earlier)),
                None => (name.clone(), tally.clone()),
            });
            rest.filter(|(_, tally)| tally.hits > 0).collect()
        };
        let parts = (self.parts.iter())
            .map(|(scope, rows)| (scope.clone(), less(rows, earlier.parts.get(scope))));
        let events = self.loss.events.saturating_sub(earlier.loss.events);
        Self {
            rows: less(&self.rows, Some(&earlier.rows)),
            parts: parts.filter(|(_, rows)| !rows.is_empty()).collect(),
            stray_hits: self.stray_hits.saturating_sub(earlier.stray_hits),
            loss: Loss { events, notes: Vec::new() },
            ..Self::default()
        }
    }

    /// The longest call, whole or cut, if the source times single calls.
    pub fn longest(&self) -> Option<Nanos> {
        self.rows.values().filter_map(Tally::max).chain(self.cut.values().map(|c| c.longest)).max()
    }
}

/// What profiling one call costs, measured on a function that does next to nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HitCost {
    pub added: Nanos,
    /// The part of `added` that lies between the two timestamps, and so shows in the call's own time.
    pub inside: Option<Nanos>,
}

impl HitCost {
    /// No hook is free. If one seemed to be, the machine changed its speed and the cost is unknown.
    pub fn measured(added: Nanos, inside: Option<Nanos>) -> Option<Self> {
        (added > Nanos::ZERO)
            .then(|| Self { added, inside: inside.map(|inside| inside.min(added)) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cost_is_positive_or_unknown() {
        assert_eq!(HitCost::measured(Nanos::ZERO, Some(Nanos(40))), None);
        let cost = HitCost::measured(Nanos(30), Some(Nanos(40)));
        assert_eq!(cost, Some(HitCost { added: Nanos(30), inside: Some(Nanos(30)) }));
    }
}
