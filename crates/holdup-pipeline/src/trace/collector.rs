//! Carries events from the kernel to the printer, and sums to the summary, in bounded memory.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use anyhow::Result;
use holdup_analysis::syscalls::SyscallSummary;
use holdup_capture::trace::Trace;
use holdup_model::{Loss, Nanos, ReportNote, Timestamp, TraceEventKind};

use super::printer::{Batch, Printer};
use super::reorder::ReorderQueue;
use crate::live::{Collector, Stop};

/// Lines that wait for the output may take this much memory. Then they are dropped, and counted.
const MAX_BACKLOG: u64 = 128 << 20;
/// Lines that wait for an earlier call to end may take this much. Then that call loses its place.
const MAX_QUEUED: u64 = 32 << 20;

pub struct TraceCollector {
    trace: Trace,
    queue: ReorderQueue,
    printer: Printer,
    summary: SyscallSummary,
    /// How long later lines wait for a call in progress.
    max_wait: Nanos,
    events_left: u64,
    /// What the trace lost, once it has stopped.
    loss: Loss,
}

impl TraceCollector {
    pub fn new(trace: Trace, printer: Printer, max_wait: Nanos, max_events: Option<u64>) -> Self {
        Self {
            trace,
            queue: ReorderQueue::default(),
            printer,
            summary: SyscallSummary::default(),
            max_wait,
            events_left: max_events.unwrap_or(u64::MAX),
            loss: Loss::default(),
        }
    }

    fn enqueue(&mut self) {
        self.trace.sums().for_each(|(name, sum)| self.summary.add(name, sum));
        let room = MAX_BACKLOG.saturating_sub(self.printer.backlog());
        for event in self.trace.events() {
            // Marks of loss pass even beyond the last event, so that they add up to the total.
            if !matches!(event.kind, TraceEventKind::Lost(_)) {
                let Some(left) = self.events_left.checked_sub(1) else { continue };
                self.events_left = left;
            }
            self.queue.push(event, room);
        }
    }

    fn print_before(&mut self, time: Timestamp) {
        let (events, bytes) = self.queue.take_before(time);
        let stacks = self.trace.stack_update();
        if stacks.ends_epoch() {
            self.queue.stacks_mut().for_each(|stack| *stack = self.trace.carry_over(*stack));
        }
        self.printer.send(Batch { stacks, events, bytes });
    }

    /// Detaches the hooks. The printer may still have work to do.
    pub fn finish(mut self) -> (Printer, SyscallSummary, Loss) {
        self.enqueue();
        self.queue.mark_dropped(holdup_capture::now());
        self.print_before(Timestamp(u64::MAX));
        if let lines @ 1.. = self.queue.dropped {
            self.loss.events += lines;
            self.loss.note(ReportNote::OutputTooSlow { lines });
        }
        (self.printer, self.summary, self.loss)
    }
}

impl Collector for TraceCollector {
    fn wait_for(&self) -> (Option<BorrowedFd<'_>>, Duration) {
        let (source, tick) = self.trace.pause();
        (Some(source), tick)
    }

    fn collect(&mut self) -> Result<Option<Stop>> {
        self.trace.drain();
        self.enqueue();
        let max_wait = if self.queue.bytes > MAX_QUEUED { Nanos::ZERO } else { self.max_wait };
        self.print_before(self.trace.complete_before(max_wait));
        Ok(if self.printer.has_failed() {
            Some(Stop::Failed)
        } else if self.events_left == 0 {
            Some(Stop::Limit("--max-events was reached".into()))
        } else {
            self.trace.has_stopped().then(Stop::overhead)
        })
    }

    fn stop(&mut self) -> Result<()> {
        self.loss = self.trace.stop()?;
        Ok(())
    }

    fn progress(&self) -> String {
        self.trace.progress()
    }
}
