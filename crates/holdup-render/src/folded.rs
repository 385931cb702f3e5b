//! Folded stacks: one line a stack, frames between semicolons, the value last.

use std::io::{self, Write};

use holdup_model::{Frame, Name, Nanos, Profile, Space, StackId, Stacks, Unit, WeightedStack};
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

    fn names(self, stacks: &Stacks, stack: StackId) -> impl Iterator<Item = Name> {
        let name = |frame: Option<Frame<'_>>| {
            frame.map_or(SPACE_MARK.into(), |frame| frame.function().into_owned())
        };
        self.frames(stacks, stack).into_iter().map(name)
    }

    /// A stack's frames, outermost first, with `None` where the delimiter goes.
    pub(crate) fn frames(self, stacks: &Stacks, stack: StackId) -> Vec<Option<Frame<'_>>> {
        let mut frames: Vec<_> = stacks.frames(stack).map(Some).collect();
        let kernel =
            frames.iter().flatten().position(|frame| frame.location.space == Space::Kernel);
        if let Some(kernel @ 1..) = kernel.filter(|_| self.delimited) {
            frames.insert(kernel, None);
        }
        frames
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
    sum_by_text(&weighted.profile, |row| {
        let parts = weighted.folding.parts(weighted.stacks, row);
        parts.iter().map(&field).collect::<Vec<_>>().join(";")
    })
}

/// Rows that print alike as one, with the value as it is printed, smallest first.
pub(crate) fn sum_by_text(
    profile: &Profile,
    text: impl Fn(&WeightedStack) -> String,
) -> Vec<(u64, String)> {
    let mut sums = FxHashMap::<String, u64>::default();
    for row in &profile.rows {
        let sum = sums.entry(text(row)).or_default();
        *sum = sum.saturating_add(row.value);
    }
    let mut lines: Vec<_> =
        sums.into_iter().map(|(line, sum)| (shown(profile.unit, sum), line)).collect();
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
