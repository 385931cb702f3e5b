//! Two sets of stacks side by side, and the differential flame graph.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use holdup_model::{Name, Nanos, Unit};
use inferno::flamegraph::Options;
use serde::Serialize;
use serde_json::Value;

use super::side::Folded;
use super::{difference, percent, signed};
use crate::folded::{self, Part};
use crate::style::{FAINT, STRONG};
use crate::{FunctionsLayout, Weighted, flame, json};

/// How many stacks the text shows unless the user says otherwise.
const DEFAULT_TOP: usize = 10;

/// Values are as printed: microseconds, or whatever the files count.
pub struct StackChanges {
    title: String,
    is_time: bool,
    /// What the flame graph says of its widths and colours, and its unit, unless it is of two runs.
    legend: Option<(&'static str, &'static str)>,
    /// A folded line's fields, and its value before and after. The largest change first.
    rows: Vec<(Vec<Name>, [u64; 2])>,
}

impl StackChanges {
    pub(super) fn new(before: Folded, after: Folded) -> Self {
        let mut sums = BTreeMap::<Vec<Name>, [u64; 2]>::new();
        for (side, lines) in [before.lines, after.lines].into_iter().enumerate() {
            for (names, value) in lines {
                let sum = &mut sums.entry(names).or_default()[side];
                *sum = sum.saturating_add(value);
            }
        }
        let units = [before.unit, after.unit];
        let shown = |values: [u64; 2]| [0, 1].map(|side| folded::shown(units[side], values[side]));
        let mut rows: Vec<_> = sums.into_iter().map(|(names, sums)| (names, shown(sums))).collect();
        rows.sort_by_key(|&(_, [before, after])| Reverse(before.abs_diff(after)));
        Self { title: after.title, is_time: units.contains(&Unit::Nanoseconds), legend: None, rows }
    }

    /// The mean of a slow request beside that of a typical one, in nanoseconds. Each has its count.
    pub(crate) fn of_requests(typical: (Weighted<'_>, u64), slow: (Weighted<'_>, u64)) -> Self {
        let [typical, slow] = [typical, slow].map(|(weighted, count)| {
            let mut folded = Folded { unit: Unit::Count, ..Folded::of(weighted) };
            folded.lines.iter_mut().for_each(|line| line.1 /= count.max(1));
            folded
        });
        let legend = "Width: a slow request. Red: more than in a typical one. Blue: less.";
        Self { legend: Some((legend, "ns")), ..Self::new(typical, slow) }
    }

    fn totals(&self) -> [u64; 2] {
        [0, 1].map(|side| self.rows.iter().fold(0u64, |sum, row| sum.saturating_add(row.1[side])))
    }

    fn summary(&self, [before, after]: [u64; 2]) -> String {
        let size = |value: u64| {
            if self.is_time { Nanos::from_micros(value).to_string() } else { value.to_string() }
        };
        let (change, percent) = (signed(before, after, size), percent(before, after));
        format!("{change} ({percent}): {} before, {} after", size(before), size(after))
    }

    pub(super) fn text(&self, layout: FunctionsLayout, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{STRONG}{}: {}{STRONG:#}", self.title, self.summary(self.totals()))?;
        let changed = self.rows.partition_point(|(_, [before, after])| before != after);
        let shown = changed.min(layout.limit(DEFAULT_TOP));
        for (names, values) in &self.rows[..shown] {
            writeln!(out, "\n{STRONG}{}{STRONG:#}", self.summary(*values))?;
            names.iter().rev().try_for_each(|name| writeln!(out, "    {name}"))?;
        }
        if shown < changed {
            writeln!(out, "\n{FAINT}{} more; --top 0 shows all.{FAINT:#}", changed - shown)?;
        }
        writeln!(out, "\nChanged: {changed} of {} stacks.", self.rows.len())
    }

    pub(super) fn json(&self, layout: FunctionsLayout) -> Value {
        let rows = self.rows.iter().take(layout.limit(0)).map(|&(ref names, [before, after])| {
            let frames = names.iter().map(Name::as_str).collect();
            ChangeJson { before, after, delta: difference(before, after), frames }
        });
        let [before_total, after_total] = self.totals();
        let unit = if self.is_time { "us" } else { "count" };
        json::value(ChangesJson {
            of: "stacks",
            unit,
            before_total,
            after_total,
            stacks: rows.collect(),
        })
    }

    fn lines(&self, field: impl Fn(&Name) -> String) -> impl Iterator<Item = String> {
        self.rows.iter().map(move |(names, [before, after])| {
            format!("{} {before} {after}", names.iter().map(&field).collect::<Vec<_>>().join(";"))
        })
    }

    /// Two values a line, as difffolded.pl writes them.
    pub(crate) fn folded(&self, out: &mut dyn Write) -> io::Result<()> {
        self.lines(folded::field).try_for_each(|line| writeln!(out, "{line}"))
    }

    pub(crate) fn flame_graph(&self, out: &mut dyn Write) -> io::Result<()> {
        if self.totals()[1] == 0 {
            return flame::nothing_to_draw(&self.title, out);
        }
        let field = |name: &Name| flame::annotated(&Part { name: name.clone(), of_waker: false });
        let lines: Vec<_> = self.lines(field).collect();
        let gone =
            self.rows.iter().filter(|(_, [before, after])| *before > 0 && *after == 0).count();
        let mut options = Options::default();
        options.title = format!("{}: what changed", self.title);
        options.subtitle = Some(format!(
            "Width: after. Red: grew. Blue: shrank. Stacks that are gone, and so not drawn: {gone}."
        ));
        if self.is_time {
            options.count_name = "us".to_owned();
        }
        if let Some((legend, unit)) = self.legend {
            (options.title, options.subtitle) = (self.title.clone(), Some(legend.to_owned()));
            options.count_name = unit.to_owned();
        }
        flame::draw(&mut options, &lines, out)
    }
}

#[derive(Serialize)]
struct ChangesJson<'a> {
    of: &'static str,
    unit: &'static str,
    before_total: u64,
    after_total: u64,
    stacks: Vec<ChangeJson<'a>>,
}

#[derive(Serialize)]
struct ChangeJson<'a> {
    before: u64,
    after: u64,
    delta: i64,
    frames: Vec<&'a str>,
}
