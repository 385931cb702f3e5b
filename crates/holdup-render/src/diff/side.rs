//! One side of a comparison, from a fresh report or from one that was saved as JSON.
//!
//! Everything is keyed by name, since addresses and thread ids differ between runs.

use std::collections::BTreeMap;

use holdup_model::{FileNote, Loss, Name, Nanos, ReportNote, Unit};
use serde_json::Value;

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
    fn of(weighted: Weighted<'_>) -> Self {
        let Weighted { title, stacks, profile, .. } = weighted;
        let names = |row| folded::Folding::default().parts(stacks, row).into_iter().map(|p| p.name);
        let lines = profile.rows.iter().map(|row| (names(row).collect(), row.value)).collect();
        Self { title: title.to_owned(), unit: profile.unit, lines }
    }

    fn of_saved_stacks(document: &Value) -> Option<Self> {
        let scale = Nanos::parse(&format!("1{}", document["unit"].as_str()?), None).ok();
        let side = |of: &Value| -> Option<Vec<Name>> {
            let frames = of["stack"].as_array()?.iter().map(|frame| &frame["function"]);
            [&of["comm"]]
                .into_iter()
                .chain(frames)
                .map(|name| name.as_str().map(Name::from))
                .collect()
        };
        let line = |row: &Value| {
            let mut names = side(row)?;
            if row["waker"].is_object() {
                names.push(WAKER_MARK.into());
                names.extend(side(&row["waker"])?.into_iter().rev());
            }
            Some((names, row["value"].as_u64()?.saturating_mul(scale.map_or(1, |scale| scale.0))))
        };
        let lines = document["stacks"].as_array()?.iter().map(line).collect::<Option<_>>()?;
        let unit = if scale.is_some() { Unit::Nanoseconds } else { Unit::Count };
        Some(Self { title: "Stacks".into(), unit, lines })
    }

    fn of_saved_tree(document: &Value) -> Option<Self> {
        let mut names = vec![Name::from(crate::functions::ALL_THREADS)];
        let line = |row: &Value| {
            names.truncate(usize::try_from(row["depth"].as_u64()?).ok()?.saturating_add(1));
            names.push(row["name"].as_str()?.into());
            Some((names.clone(), row["self_ns"].as_u64()?))
        };
        let lines = document["tree"].as_array()?.iter().map(line).collect::<Option<_>>()?;
        Some(Self { title: "Time in functions".into(), unit: Unit::Nanoseconds, lines })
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
        let notes = document["notes"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let notes = notes.map(|note| FileNote::Saved { sentence: note.into() }.into()).collect();
        let mut loss = Loss { events: document["lost"].as_u64()?, notes };
        match document["kind"].as_str()? {
            "stacks" => Some(Self {
                functions: None,
                stacks: Some(Folded::of_saved_stacks(document)?),
                loss,
            }),
            "functions" => {
                let named = |saved: &Value| {
                    Some((
                        saved["name"].as_str()?.into(),
                        row(|column| saved[column.key()].as_u64()),
                    ))
                };
                let saved = document["functions"].as_array()?;
                if document["function_count"].as_u64() > Some(saved.len() as u64) {
                    loss.note(ReportNote::SavedWithTop);
                }
                let rows = saved.iter().map(named).collect::<Option<_>>()?;
                Some(Self { functions: Some(rows), stacks: Folded::of_saved_tree(document), loss })
            }
            _ => None,
        }
    }
}
