//! Folded stacks: one line a stack, frames between semicolons, the value last.

use std::io::{self, Write};

use holdup_model::{Name, Nanos, Space, StackId, Stacks, Unit, WeightedStack};
use rustc_hash::FxHashMap;

use crate::Weighted;

/// The separator between a sleeper's frames and its waker's.
pub(crate) const WAKER_MARK: &str = "--";
/// The separator between user and kernel frames.
pub(crate) const SPACE_MARK: &str = "-";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Folding {
    /// Put `-` between user and kernel frames.
    pub delimited: bool,
    /// Start each line at the waker and end it with the name of the thread that it woke.
    pub waker_first: bool,
}

/// One field of a line.
pub(crate) struct Part {
    pub name: Name,
    pub of_waker: bool,
}

impl Folding {
    /// A row's fields, in the order in which they are stacked.
    pub(crate) fn parts(self, stacks: &Stacks, row: &WeightedStack) -> Vec<Part> {
        let side = |comm: &Name, stack, of_waker| {
            let names = std::iter::once(comm.clone()).chain(self.names(stacks, stack));
            names.map(|name| Part { name, of_waker }).collect::<Vec<_>>()
        };
        let sleeper = side(&row.comm, row.stack, false);
        let Some(waker) = &row.waker else { return sleeper };
        let waker = side(&waker.comm, waker.stack, true);
        if self.waker_first {
            return waker.into_iter().chain(sleeper.into_iter().rev()).collect();
        }
        let mark = Part { name: WAKER_MARK.into(), of_waker: false };
        sleeper.into_iter().chain([mark]).chain(waker.into_iter().rev()).collect()
    }

    fn names(self, stacks: &Stacks, stack: StackId) -> Vec<Name> {
        let mut names = Vec::new();
        let mut previous = None;
        for frame in stacks.frames(stack) {
            let space = frame.location.space;
            if self.delimited && (previous, space) == (Some(Space::User), Space::Kernel) {
                names.push(SPACE_MARK.into());
            }
            previous = Some(space);
            names.push(frame.function().into_owned());
        }
        names
    }
}

/// A name as one field. The format has no escaping of its own.
pub(crate) fn field(name: &Name) -> String {
    name.to_string().replace(';', r"\x3b")
}

/// Lines with equal text summed, smallest first. Time is in microseconds.
pub(crate) fn lines(
    weighted: &Weighted<'_>,
    field: impl Fn(&Part) -> String,
) -> Vec<(u64, String)> {
    let mut sums = FxHashMap::<String, u64>::default();
    for row in &weighted.profile.rows {
        let parts = weighted.folding.parts(weighted.stacks, row);
        let sum = sums.entry(parts.iter().map(&field).collect::<Vec<_>>().join(";")).or_default();
        *sum = sum.saturating_add(row.value);
    }
    let mut lines: Vec<_> =
        sums.into_iter().map(|(line, sum)| (shown(weighted.profile.unit, sum), line)).collect();
    lines.sort_unstable();
    lines
}

/// A value as it is printed: time in microseconds, as bcc has it.
pub(crate) fn shown(unit: Unit, value: u64) -> u64 {
    match unit {
        Unit::Nanoseconds => Nanos(value).micros(),
        Unit::Count => value,
    }
}

pub(crate) fn write(weighted: &Weighted<'_>, out: &mut dyn Write) -> io::Result<()> {
    let lines = lines(weighted, |part| field(&part.name));
    lines.iter().try_for_each(|(value, line)| writeln!(out, "{line} {value}"))
}
