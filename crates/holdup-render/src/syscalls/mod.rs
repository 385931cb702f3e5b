//! The `syscalls` report: perf trace's summary, with percentiles and call sites.

mod json;

use std::borrow::Cow;
use std::io::{self, Write};

use holdup_analysis::syscalls::{Calls, SyscallSummary};
use holdup_model::{Location, Loss, Name, Nanos, Profile, ReportNote, Space, StackId, Stacks};
use serde_json::Value;

use crate::lines::{FrameStyle, frame_lines};
use crate::style::STRONG;
use crate::{Folding, Report, Weighted, grid};

/// How many call sites the text shows. JSON has them all.
const SITES: usize = 10;

#[derive(Clone, Copy, Default)]
pub struct SyscallsLayout {
    pub per_thread: bool,
    /// List each call's errors by name.
    pub errors: bool,
    pub frames: FrameStyle,
}

pub struct SyscallsReport {
    summary: SyscallSummary,
    stacks: Stacks,
    profile: Profile,
    loss: Loss,
    layout: SyscallsLayout,
}

impl SyscallsReport {
    pub fn new(
        summary: SyscallSummary,
        mut stacks: Stacks,
        mut loss: Loss,
        layout: SyscallsLayout,
    ) -> Self {
        if let (count @ 1.., time) = summary.partial {
            loss.note(ReportNote::CallsInProgress { count, time });
        }
        let profile = summary.profile(|stack, call| {
            let frame = stacks.add_location(Location::named(
                Space::Kernel,
                format!("{}()", call.as_str()).into(),
            ));
            stacks.push(stack, frame)
        });
        Self { summary, stacks, profile, loss, layout }
    }

    /// The longest call, finished or not.
    pub fn worst(&self) -> Nanos {
        self.summary.longest
    }

    fn table<'a>(
        &self,
        rows: impl Iterator<Item = (&'a Name, &'a Calls)>,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let headings = ["syscall", "calls", "errors", "total", "min", "avg", "p50", "p99", "max"];
        let mut table = vec![headings.map(String::from).to_vec()];
        for (name, calls) in rows {
            let tally = &calls.tally;
            let times = [
                tally.total,
                tally.min(),
                tally.average(),
                tally.percentile(50),
                tally.percentile(99),
                tally.max(),
            ];
            let counts = [name.to_string(), tally.hits.to_string(), calls.failed().to_string()];
            table.push(
                counts
                    .into_iter()
                    .chain(times.map(|time| time.unwrap_or_default().to_string()))
                    .collect(),
            );
            for (error, count) in calls.errors.iter().filter(|_| self.layout.errors) {
                let mut row = vec![format!("  {error}"), String::new(), count.to_string()];
                row.resize(headings.len(), String::new());
                table.push(row);
            }
        }
        grid::write(&table, out)?;
        writeln!(out)
    }

    fn sites(&self) -> Vec<((Name, StackId), Calls)> {
        let has_stacks = self.summary.has_stacks();
        let mut sites = self.summary.by(|origin| (origin.call.clone(), origin.stack));
        sites.retain(|_| has_stacks);
        sites
    }
}

impl Report for SyscallsReport {
    fn kind(&self) -> &'static str {
        "syscalls"
    }

    fn loss(&self) -> &Loss {
        &self.loss
    }

    fn text(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "\n {STRONG}Summary of events:{STRONG:#}\n")?;
        self.table(
            self.summary.by(|origin| origin.call.clone()).iter().map(|row| (&row.0, &row.1)),
            out,
        )?;
        if self.layout.per_thread {
            let rows =
                self.summary.by(|origin| ((origin.tid, origin.comm.clone()), origin.call.clone()));
            for (thread, all) in self.summary.by(|origin| (origin.tid, origin.comm.clone())) {
                let tid = thread.0.map_or("other threads".to_owned(), |tid| tid.to_string());
                writeln!(
                    out,
                    " {STRONG}{} ({tid}){STRONG:#}, {} calls\n",
                    thread.1, all.tally.hits
                )?;
                self.table(
                    rows.iter().filter(|row| row.0.0 == thread).map(|row| (&row.0.1, &row.1)),
                    out,
                )?;
            }
        }
        let sites = self.sites();
        if !sites.is_empty() {
            writeln!(
                out,
                " {STRONG}Call sites, by time ({} of {}):{STRONG:#}\n",
                SITES.min(sites.len()),
                sites.len()
            )?;
        }
        for ((name, stack), calls) in sites.iter().take(SITES) {
            let (hits, max) = (calls.tally.hits, calls.tally.max().unwrap_or_default());
            writeln!(
                out,
                "  {STRONG}{name}{STRONG:#}: {} in {hits} calls, {} failed, longest {max}",
                calls.total(),
                calls.failed()
            )?;
            writeln!(out, "{}", frame_lines(&self.stacks, *stack, 6, self.layout.frames))?;
        }
        Ok(())
    }

    fn json(&self) -> Value {
        crate::json::value(json::Document::of(self))
    }

    fn weighted(&self) -> Option<Weighted<'_>> {
        let profile = Cow::Borrowed(&self.profile);
        self.summary.has_stacks().then_some(Weighted {
            title: "Time in system calls",
            stacks: &self.stacks,
            profile,
            folding: Folding::default(),
        })
    }
}
