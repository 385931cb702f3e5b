//! The `diff` report: what changed between two function tables or two sets of stacks.

mod functions;
mod saved;
mod side;
mod stacks;

use std::io::{self, Write};

use holdup_model::{Loss, ReportNote};
use serde_json::Value;

pub use side::Side;
pub use stacks::StackChanges;

use crate::{FunctionsLayout, Report};
use functions::FunctionChanges;

pub struct DiffReport {
    functions: Option<FunctionChanges>,
    stacks: Option<StackChanges>,
    layout: FunctionsLayout,
    loss: Loss,
}

impl DiffReport {
    /// `None` unless both sides have functions, or both have only stacks.
    pub fn new(before: Side, after: Side, layout: FunctionsLayout) -> Option<Self> {
        let mut loss = Loss::default();
        for (side, Loss { events, notes }) in [("Before", before.loss), ("After", after.loss)] {
            let notes = notes
                .into_iter()
                .map(|note| ReportNote::OfSide { side, note: Box::new(note) }.into())
                .collect();
            loss.merge(Loss { events, notes });
        }
        let stacks = before.stacks.zip(after.stacks);
        let functions = match (before.functions, after.functions, &stacks) {
            (Some(before), Some(after), _) => {
                Some(FunctionChanges::new(before, after, layout.sort))
            }
            (None, None, Some((before, after))) => {
                if before.unit != after.unit {
                    loss.note(ReportNote::UnitAssumed);
                }
                None
            }
            _ => return None,
        };
        let stacks = stacks.map(|(before, after)| StackChanges::new(before, after));
        Some(Self { functions, stacks, layout, loss })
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
