//! A run of `holdup trace`: lines while it lasts, and a summary at its end.
//!
//! The collector puts the kernel's events in order, and the printer names and writes them on a
//! thread of its own, so that a slow output never holds up the rings.

mod collector;
mod lines;
mod outputs;
mod printer;
mod reorder;
mod selection;

use anyhow::{Context, Result};
use holdup_capture::trace::{Trace, TraceOptions};
use holdup_formats::EventFormat;
use holdup_model::{Nanos, Timestamp};
use holdup_render::{FrameStyle, SyscallsLayout, SyscallsReport};

use self::collector::TraceCollector;
pub use self::outputs::{TraceOutputs, View};
use self::printer::{Printed, Printer};
pub use self::selection::EventSelection;
use crate::live::Session;
use crate::{is_closed_pipe, notice};

/// How long lines wait for an earlier call to end, when a person is watching.
const MAX_WAIT_ON_TERMINAL: Nanos = Nanos::from_millis(500);
const MAX_WAIT: Nanos = Nanos::from_millis(3_000);

pub struct TraceRun {
    pub options: TraceOptions,
    /// The formats of the options' tracepoints.
    pub tracepoints: Vec<EventFormat>,
    pub outputs: TraceOutputs,
    pub layout: SyscallsLayout,
    /// Whether lines have their stacks.
    pub shows_stacks: bool,
    /// Give times on the monotonic clock, and not from the start of the trace.
    pub monotonic_times: bool,
    pub max_events: Option<u64>,
}

impl TraceRun {
    /// Returns the length of the longest call.
    pub fn run(self, session: &mut Session) -> Result<Nanos> {
        let files = self.outputs.begin_line_files()?;
        let on_terminal = self.outputs.has_lines_on_terminal();
        if on_terminal {
            session.hide_status();
        }
        let mut trace = Trace::start(session.target(), &self.options)?;
        // Sums keep their stacks' ids until the end.
        if !self.options.sums {
            trace.use_epochs();
        }
        let origin = if self.monotonic_times { Timestamp(0) } else { trace.started() };
        let no_frames = FrameStyle { limit: Some(0), sources: false };
        let frames = if self.shows_stacks { self.layout.frames } else { no_frames };
        let writers = self.outputs.line_writers(&files, frames, origin)?;
        let printer = Printer::spawn(writers, self.tracepoints)?;
        let max_wait = if on_terminal { MAX_WAIT_ON_TERMINAL } else { MAX_WAIT };
        let mut collector = TraceCollector::new(trace, printer, max_wait, self.max_events);
        session.run(&mut collector)?;
        let (printer, summary, mut loss) = collector.finish();

        let printed = printer.finish().context("cannot write the lines");
        if printed.as_ref().is_err_and(is_closed_pipe) && !files.is_empty() {
            files.into_iter().try_for_each(|file| file.commit())?;
            notice("the output was closed, so the files end there too");
            return Ok(Nanos::ZERO);
        }
        let Printed { mut writers, totals, stacks, names_loss } = printed?;
        loss.merge(names_loss);
        if !self.options.sums {
            // Lines alone have no report to end with.
            let share = totals.whole_share().filter(|_| self.shows_stacks);
            let share = share.map(|share| (share, "lines"));
            let _ = holdup_render::write_loss(&loss, share, &mut anstream::stderr());
        }
        let report = SyscallsReport::new(summary, stacks, loss, self.layout);
        self.outputs.append_summary(&report, &mut writers)?;
        files.into_iter().try_for_each(|file| file.commit())?;
        if self.options.sums {
            self.outputs.summary.write(&report)?;
        }
        Ok(totals.longest_call.max(report.worst()))
    }
}
