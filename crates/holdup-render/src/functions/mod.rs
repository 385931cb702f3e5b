//! The `functions` report.

mod column;
mod json;
mod text;
mod tree;

use std::borrow::Cow;
use std::cmp::Reverse;
use std::io::{self, Write};

use holdup_model::{FunctionTable, HitCost, Loss, Name, Nanos, Profile, Rows, Stacks, Tally};
use serde_json::Value;

pub use column::Column;
pub(crate) use column::micros;
pub(crate) use tree::ALL_THREADS;

use crate::{Folding, Report, Weighted};

/// How many rows a text table has unless the user says otherwise. JSON has all.
pub(crate) const DEFAULT_TOP: usize = 50;

#[derive(Clone, Copy, Debug, Default)]
pub struct FunctionsLayout {
    pub sort: Column,
    /// 0 is all.
    pub top: Option<usize>,
    pub histograms: bool,
    pub tree: bool,
    pub callers: bool,
}

impl FunctionsLayout {
    pub(crate) fn limit(self, default: usize) -> usize {
        Some(self.top.unwrap_or(default)).filter(|&top| top > 0).unwrap_or(usize::MAX)
    }

    /// Largest first. Equal rows, and those that lack the column, go by time, hits and name.
    fn sorted(self, rows: &Rows) -> Vec<(&Name, &Tally)> {
        let mut rows: Vec<_> = rows.iter().collect();
        if self.sort != Column::Name {
            rows.sort_by_cached_key(|(_, row)| {
                Reverse((self.sort.value(row), row.total, row.hits))
            });
        }
        rows
    }
}

/// How a live run was made.
#[derive(Clone, Debug)]
pub struct FunctionsRun {
    /// As `--method` spells it.
    pub method: &'static str,
    pub description: String,
    pub functions: usize,
    pub length: Nanos,
    pub cost: Option<HitCost>,
    /// Which `--interval` this is, from 1. `None` for the whole run.
    pub interval: Option<u64>,
}

pub struct FunctionsReport {
    table: FunctionTable,
    layout: FunctionsLayout,
    run: Option<FunctionsRun>,
    weights: Option<(&'static str, Stacks, Profile)>,
}

impl FunctionsReport {
    pub fn new(table: FunctionTable, layout: FunctionsLayout, run: Option<FunctionsRun>) -> Self {
        Self { weights: tree::weights(&table), table, layout, run }
    }

    pub(crate) fn table(&self) -> &FunctionTable {
        &self.table
    }
}

impl Report for FunctionsReport {
    fn kind(&self) -> &'static str {
        "functions"
    }

    fn loss(&self) -> &Loss {
        &self.table.loss
    }

    fn text(&self, out: &mut dyn Write) -> io::Result<()> {
        text::write(self, out)
    }

    fn json(&self) -> Value {
        crate::json::value(json::Document::of(self))
    }

    fn weighted(&self) -> Option<Weighted<'_>> {
        let (title, stacks, profile) = self.weights.as_ref()?;
        Some(Weighted {
            title,
            stacks,
            profile: Cow::Borrowed(profile),
            folding: Folding::default(),
        })
    }
}
