//! The call tree, in reading order and as weighted stacks.

use std::cmp::Reverse;

use holdup_model::{
    CallPath, FunctionTable, Location, Name, Nanos, Profile, Space, StackId, Stacks, Unit,
    WeightedStack,
};

/// Stands where other profiles have a thread's name. The tree is that of all threads.
pub(crate) const ALL_THREADS: &str = "[all]";

pub(super) struct Line<'a> {
    pub depth: usize,
    pub path: &'a CallPath,
    /// At least the sum of its callees, which may have ended in a call that was cut.
    pub total: Nanos,
}

/// Each caller followed by its callees, longest first.
pub(super) fn lines(tree: &[CallPath]) -> Vec<Line<'_>> {
    let root = tree.len();
    let mut totals = vec![Nanos::ZERO; root + 1];
    let mut callees = vec![Vec::new(); root + 1];
    for (index, path) in tree.iter().enumerate().rev() {
        let total = totals[index].max(path.total);
        totals[index] = total;
        if path.hits > 0 || !callees[index].is_empty() {
            totals[path.parent.unwrap_or(root)] += total;
            callees[path.parent.unwrap_or(root)].push(index);
        }
    }
    let (mut lines, mut ahead) = (Vec::new(), vec![(root, 0)]);
    while let Some((index, depth)) = ahead.pop() {
        lines.extend(tree.get(index).map(|path| Line {
            depth: depth - 1,
            path,
            total: totals[index],
        }));
        callees[index].sort_by_key(|&callee| (totals[callee], Reverse(&tree[callee].function)));
        ahead.extend(callees[index].iter().map(|&callee| (callee, depth + 1)));
    }
    lines
}

/// Self time by call path or, from a trace without times, hits by caller.
pub(super) fn weights(table: &FunctionTable) -> Option<(&'static str, Stacks, Profile)> {
    let (mut stacks, comm) = (Stacks::default(), Name::from(ALL_THREADS));
    let row = |value, hits, stack| WeightedStack {
        value,
        count: Some(hits),
        comm: comm.clone(),
        tid: None,
        stack,
        waker: None,
    };
    let mut rows = Vec::new();
    if !table.tree.is_empty() || table.rows.is_empty() {
        let mut ids: Vec<StackId> = Vec::with_capacity(table.tree.len());
        for path in &table.tree {
            let location = stacks.add_location(Location::named(path.space, path.function.clone()));
            let stack = stacks.push(path.parent.map_or(StackId::EMPTY, |at| ids[at]), location);
            ids.push(stack);
            rows.extend((path.hits > 0).then(|| row(path.own.0, path.hits, stack)));
        }
        return Some(("Time in functions", stacks, Profile { unit: Unit::Nanoseconds, rows }));
    }
    for (function, callers) in &table.callers {
        for (caller, &hits) in callers {
            let frames =
                [caller, function].map(|name| Location::named(Space::Kernel, name.clone()));
            rows.push(row(hits, hits, stacks.add(frames)));
        }
    }
    (!rows.is_empty()).then_some(("Calls", stacks, Profile { unit: Unit::Count, rows }))
}
