//! Weighted stacks: what flame graphs, folded text and pprof are made from.

use crate::{Name, StackId, Stacks, Tid};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Nanoseconds,
    /// Samples, calls, or a value whose unit the file does not give.
    Count,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Profile {
    pub unit: Unit,
    pub rows: Vec<WeightedStack>,
}

impl Profile {
    pub fn total(&self) -> u64 {
        self.rows.iter().fold(0, |sum, row| sum.saturating_add(row.value))
    }

    /// The share of the total whose stacks, the waker's too, have no gap. `None` if there is no total.
    pub fn whole_share(&self, stacks: &Stacks) -> Option<f64> {
        let (mut whole, mut total) = (0, 0);
        for row in &self.rows {
            let waker = row.waker.as_ref().map_or(StackId::EMPTY, |waker| waker.stack);
            total += u128::from(row.value);
            if stacks.gap(row.stack).or(stacks.gap(waker)).is_none() {
                whole += u128::from(row.value);
            }
        }
        (total > 0).then(|| whole as f64 / total as f64)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WeightedStack {
    pub value: u64,
    /// How many waits, calls or samples make up the value, where known.
    pub count: Option<u64>,
    pub comm: Name,
    pub tid: Option<Tid>,
    pub stack: StackId,
    pub waker: Option<Waker>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Waker {
    /// A thread's name, or a label such as `[timer]`.
    pub comm: Name,
    pub tid: Option<Tid>,
    pub stack: StackId,
}
