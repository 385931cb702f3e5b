//! The `stacks` report: weighted stacks in bcc's layouts, smallest first.

mod json;

use std::borrow::Cow;
use std::fmt::Write as _;
use std::io::{self, Write};

use holdup_analysis::waits::Totals;
use holdup_model::{Frame, Loss, Name, Nanos, Profile, StackId, Stacks, Tid, Unit, WeightedStack};
use serde_json::Value;

use crate::folded::{SPACE_MARK, WAKER_MARK, sum_by_text};
use crate::style::STRONG;
use crate::{Folding, Report, Weighted};

pub struct StacksReport<'a> {
    /// What the weight is, such as "Off-CPU time".
    pub title: &'a str,
    pub stacks: &'a Stacks,
    pub profile: &'a Profile,
    pub loss: &'a Loss,
    pub folding: Folding,
    /// For a live run: how long it was, and what it saw.
    pub run: Option<(Nanos, Totals)>,
}

impl StacksReport<'_> {
    /// One record, without its value: offwaketime's, or wakeuptime's, or without a waker offcputime's.
    fn record(&self, row: &WeightedStack) -> String {
        let mut lines = Vec::new();
        let sleeper = self.frames(row.stack).into_iter().rev();
        let thread = |role: &str, comm: &Name, tid: Option<Tid>| {
            format!("{role:<16} {comm}{}", tid.map(|tid| format!(" {tid}")).unwrap_or_default())
        };
        match &row.waker {
            Some(waker) if self.folding.waker_first => {
                lines.push(thread("target:", &row.comm, row.tid));
                lines.extend(self.frames(waker.stack).into_iter().rev());
                lines.push(thread("waker:", &waker.comm, waker.tid));
            }
            Some(waker) => {
                lines.push(thread("waker:", &waker.comm, waker.tid));
                lines.extend(self.frames(waker.stack));
                lines.push(format!("{WAKER_MARK:<16} {WAKER_MARK}"));
                lines.extend(sleeper);
                lines.push(thread("target:", &row.comm, row.tid));
            }
            None => {
                lines.extend(sleeper);
                lines.push(
                    thread("-", &row.comm, None)
                        + &row.tid.map(|tid| format!(" ({tid})")).unwrap_or_default(),
                );
            }
        }
        lines.iter().fold(String::new(), |text, line| text + "    " + line + "\n")
    }

    /// A line for each frame, outermost first.
    fn frames(&self, stack: StackId) -> Vec<String> {
        let line = |frame: Option<Frame<'_>>| {
            let Some(frame) = frame else { return SPACE_MARK.to_owned() };
            let mut line = frame
                .location
                .address
                .map(|address| format!("{address:<16x} "))
                .unwrap_or_default();
            let _ = write!(line, "{}{}", frame.function(), frame.mark());
            line
        };
        self.folding.frames(self.stacks, stack).into_iter().map(line).collect()
    }
}

impl Report for StacksReport<'_> {
    fn kind(&self) -> &'static str {
        "stacks"
    }

    fn loss(&self) -> &Loss {
        self.loss
    }

    fn text(&self, out: &mut dyn Write) -> io::Result<()> {
        for (value, record) in sum_by_text(self.profile, |row| self.record(row)) {
            writeln!(out, "{record}        {STRONG}{value}{STRONG:#}\n")?;
        }
        let (title, total) = (self.title, self.profile.total());
        match (self.profile.unit, self.run) {
            (_, Some((duration, Totals { waits: 0, .. }))) => {
                writeln!(
                    out,
                    "No traced thread left its CPU in {duration}, or none passed the filters."
                )
            }
            (_, Some((duration, Totals { blocked, preempted, waits }))) => writeln!(
                out,
                "{title} in us. {waits} waits in {duration}: {blocked} blocked and {preempted} preempted."
            ),
            (Unit::Nanoseconds, None) => writeln!(out, "{title} in us: {} in all.", Nanos(total)),
            (Unit::Count, None) => writeln!(out, "{title}: {total} in all."),
        }
    }

    fn json(&self) -> Value {
        crate::json::value(json::Document::of(self))
    }

    fn weighted(&self) -> Option<Weighted<'_>> {
        let profile = Cow::Borrowed(self.profile);
        Some(Weighted { title: self.title, stacks: self.stacks, profile, folding: self.folding })
    }
}
