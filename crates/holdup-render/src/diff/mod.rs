//! The `diff` report: what changed between two function tables or two sets of stacks.

mod functions;
mod stacks;

use std::io::{self, Write};

use holdup_model::Loss;
use serde_json::Value;

pub use stacks::StackChanges;

use crate::{FunctionsLayout, FunctionsReport, Report};
use functions::FunctionChanges;

pub struct DiffReport {
    functions: Option<FunctionChanges>,
    stacks: Option<StackChanges>,
    layout: FunctionsLayout,
    loss: Loss,
}

impl DiffReport {
    pub fn of_functions(
        before: &FunctionsReport,
        after: &FunctionsReport,
        layout: FunctionsLayout,
    ) -> Self {
        let functions = Some(FunctionChanges::new(before.table(), after.table(), layout.sort));
        Self { functions, ..Self::new(before, after, layout) }
    }

    /// `None` unless both have stacks.
    pub fn of_stacks(
        before: &dyn Report,
        after: &dyn Report,
        layout: FunctionsLayout,
    ) -> Option<Self> {
        Some(Self::new(before, after, layout)).filter(|diff| diff.stacks.is_some())
    }

    fn new(before: &dyn Report, after: &dyn Report, layout: FunctionsLayout) -> Self {
        let mut loss = Loss::default();
        for (side, report) in [("Before", before), ("After", after)] {
            let Loss { events, notes } = report.loss();
            let notes = notes.iter().map(|note| format!("{side}: {note}")).collect();
            loss.merge(Loss { events: *events, notes });
        }
        let sides = before.weighted().zip(after.weighted());
        if sides.as_ref().is_some_and(|(a, b)| a.profile.unit != b.profile.unit) {
            loss.note(
                "One side gives no unit. Its values are compared with the other's microseconds.",
            );
        }
        let stacks = sides.map(|(before, after)| StackChanges::new(&before, &after));
        Self { functions: None, stacks, layout, loss }
    }
}

impl Report for DiffReport {
    fn kind(&self) -> &'static str {
        "diff"
    }

    fn loss(&self) -> &Loss {
        &self.loss
    }

    fn text(&self, out: &mut dyn Write) -> io::Result<()> {
        match (&self.functions, &self.stacks) {
            (Some(functions), _) => functions.text(self.layout, out),
            (None, stacks) => stacks.iter().try_for_each(|stacks| stacks.text(self.layout, out)),
        }
    }

    fn json(&self) -> Value {
        match (&self.functions, &self.stacks) {
            (Some(functions), _) => functions.json(self.layout),
            (None, stacks) => stacks.as_ref().map(|stacks| stacks.json(self.layout)).into(),
        }
    }

    fn changes(&self) -> Option<&StackChanges> {
        self.stacks.as_ref()
    }
}

fn difference(before: u64, after: u64) -> i64 {
    after.checked_signed_diff(before).unwrap_or(if after > before { i64::MAX } else { i64::MIN })
}

/// `+1.50 ms`, with `size` to write the amount.
fn signed(before: u64, after: u64, size: impl Fn(u64) -> String) -> String {
    match after.cmp(&before) {
        std::cmp::Ordering::Equal => "0".into(),
        order => {
            format!("{}{}", if order.is_gt() { '+' } else { '-' }, size(after.abs_diff(before)))
        }
    }
}

fn percent(before: u64, after: u64) -> String {
    match (before, after) {
        _ if before == after => "0%".into(),
        (0, _) => "new".into(),
        (_, 0) => "gone".into(),
        _ => format!("{:+.1}%", (after as f64 / before as f64 - 1.0) * 100.0),
    }
}
