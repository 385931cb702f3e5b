//! One side of a comparison, from a fresh report or from one that was saved as JSON.
//!
//! Everything is keyed by name, since addresses and thread ids differ between runs.

use std::collections::BTreeMap;

use holdup_model::{FileNote, Loss, Name, Nanos, ReportNote, Unit};
use serde::Deserialize;
use serde_json::Value;

use super::saved;
use crate::folded::{self, WAKER_MARK};
use crate::{Column, FunctionsReport, Report, Weighted};

/// A function's value in each column that it has.
pub(super) type Row = BTreeMap<Column, u64>;

pub struct Side {
    pub(super) functions: Option<BTreeMap<Name, Row>>,
    pub(super) stacks: Option<Folded>,
    pub(super) loss: Loss,
}

pub(super) struct Folded {
    pub title: String,
    pub unit: Unit,
    /// A folded line's fields, and its value.
    pub lines: Vec<(Vec<Name>, u64)>,
}

impl Folded {
    pub fn of(weighted: Weighted<'_>) -> Self {
        let Weighted { title, stacks, profile, .. } = weighted;
        let names = |row| folded::Folding::default().parts(stacks, row).into_iter().map(|p| p.name);
        let lines = profile.rows.iter().map(|row| (names(row).collect(), row.value)).collect();
        Self { title: title.to_owned(), unit: profile.unit, lines }
    }

    fn of_saved_stacks(saved: saved::Stacks) -> Self {
        let scale = Nanos::parse(&format!("1{}", saved.unit), None).ok();
        let side = |comm: String, stack: Vec<saved::Frame>| {
            [comm].into_iter().chain(stack.into_iter().map(|frame| frame.function)).map(Name::from)
        };
        let line = |row: saved::StackRow| {
            let mut names: Vec<_> = side(row.comm, row.stack).collect();
            if let Some(waker) = row.waker {
                names.push(WAKER_MARK.into());
                names.extend(side(waker.comm, waker.stack).rev());
            }
            (names, row.value.saturating_mul(scale.map_or(1, |scale| scale.0)))
        };
        let unit = if scale.is_some() { Unit::Nanoseconds } else { Unit::Count };
        Self { title: "Stacks".into(), unit, lines: saved.stacks.into_iter().map(line).collect() }
    }

    fn of_saved_tree(tree: Vec<saved::TreeLine>) -> Self {
        let mut names = vec![Name::from(crate::functions::ALL_THREADS)];
        let line = |line: saved::TreeLine| {
            names.truncate(line.depth.saturating_add(1));
            names.push(line.name.into());
            (names.clone(), line.self_ns)
        };
        let lines = tree.into_iter().map(line).collect();
        Self { title: "Time in functions".into(), unit: Unit::Nanoseconds, lines }
    }
}

fn row(value: impl Fn(Column) -> Option<u64>) -> Row {
    Column::numeric().filter_map(|column| Some((column, value(column)?))).collect()
}

impl Side {
    pub fn of_stacks(report: &dyn Report) -> Self {
        Self {
            functions: None,
            stacks: report.weighted().map(Folded::of),
            loss: report.loss().clone(),
        }
    }

    pub fn of_functions(report: &FunctionsReport) -> Self {
        let rows = report.table().rows.iter();
        let rows = rows.map(|(name, tally)| (name.clone(), row(|column| column.value(tally))));
        Self { functions: Some(rows.collect()), ..Self::of_stacks(report) }
    }

    /// `None` unless the document is a whole `functions` or `stacks` report.
    pub fn of_saved(document: &Value) -> Option<Self> {
        let saved::Document { lost, notes, kind } = Deserialize::deserialize(document).ok()?;
        let notes = notes.into_iter().map(|note| FileNote::Saved { sentence: note.into() }.into());
        let mut loss = Loss { events: lost, notes: notes.collect() };
        match kind {
            saved::Kind::Stacks => {
                let stacks = Folded::of_saved_stacks(Deserialize::deserialize(document).ok()?);
                Some(Self { functions: None, stacks: Some(stacks), loss })
            }
            saved::Kind::Functions => {
                let saved::Functions { functions, function_count, tree } =
                    Deserialize::deserialize(document).ok()?;
                if function_count > Some(functions.len()) {
                    loss.note(ReportNote::SavedWithTop);
                }
                let rows = functions.into_iter().map(|saved::Function { name, rest }| {
                    (name.into(), row(|column| rest.get(column.key())?.as_u64()))
                });
                Some(Self {
                    functions: Some(rows.collect()),
                    stacks: tree.map(Folded::of_saved_tree),
                    loss,
                })
            }
        }
    }
}
