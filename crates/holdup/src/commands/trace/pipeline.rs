//! From the ring to the printer: putting lines in time order, and dropping them if the output is too slow.

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use anyhow::Result;
use holdup_analysis::syscalls::SyscallSummary;
use holdup_capture::trace::Trace;
use holdup_model::{Happening, Loss, Nanos, Occurrence, Pointee, ReportNote, Timestamp};
use holdup_pipeline::live::{Collector, Stop};

use super::printer::{Batch, Printer};

/// Lines that wait for the output may take this much memory. Then they are dropped, and counted.
const MAX_BACKLOG: u64 = 128 << 20;
/// Lines that wait for an earlier call to end may take this much. Then that call loses its place.
const MAX_HELD: u64 = 32 << 20;

pub struct Pipeline {
    trace: Trace,
    printer: Printer,
    summary: SyscallSummary,
    /// How long later lines wait for a call in progress.
    patience: Nanos,
    held: VecDeque<Occurrence>,
    /// Calls arrive as they end, so they are often in order already.
    is_in_order: bool,
    held_weight: u64,
    /// How many more events are wanted.
    wanted: u64,
    dropped: u64,
    /// Dropped, and not yet marked in the output.
    unmarked: u64,
    /// What the trace lost, once it has stopped.
    loss: Loss,
}

/// About how many bytes it takes.
fn weight(occurrence: &Occurrence) -> u64 {
    let size = |pointee: &Pointee| {
        64 + if let Pointee::Bytes { bytes, .. } = pointee { bytes.len() } else { 0 }
    };
    let extra = match &occurrence.what {
        Happening::Call(call) => {
            call.memory.iter().map(|item| size(&item.1)).sum::<usize>()
                + call.blocked.as_ref().map_or(0, |_| 128)
        }
        Happening::Tracepoint(_, data) => data.len(),
        _ => 0,
    };
    (size_of::<Occurrence>() + extra) as u64
}

impl Pipeline {
    pub fn new(trace: Trace, printer: Printer, patience: Nanos, max_events: Option<u64>) -> Self {
        let (summary, held, held_weight, dropped, unmarked) = Default::default();
        let wanted = max_events.unwrap_or(u64::MAX);
        Self {
            trace,
            printer,
            summary,
            patience,
            held,
            is_in_order: true,
            held_weight,
            wanted,
            dropped,
            unmarked,
            loss: Loss::default(),
        }
    }

    fn take_in(&mut self) {
        self.trace.sums().for_each(|(name, sum)| self.summary.add(name, sum));
        let room = MAX_BACKLOG.saturating_sub(self.printer.backlog());
        for occurrence in self.trace.occurrences() {
            let is_event = !matches!(occurrence.what, Happening::Lost(_));
            if self.wanted == 0 {
                break;
            }
            self.wanted -= u64::from(is_event);
            if is_event && self.held_weight >= room {
                self.dropped += 1;
                self.unmarked += 1;
                continue;
            }
            self.is_in_order &= self.held.back().is_none_or(|last| last.time <= occurrence.time);
            self.held.extend(marker(&mut self.unmarked, occurrence.time));
            self.held_weight += weight(&occurrence);
            self.held.push_back(occurrence);
        }
    }

    fn release(&mut self, until: Timestamp) {
        if !std::mem::replace(&mut self.is_in_order, true) {
            self.held.make_contiguous().sort_by_key(|occurrence| occurrence.time);
        }
        let settled = self.held.partition_point(|occurrence| occurrence.time < until);
        let occurrences: Vec<_> = self.held.drain(..settled).collect();
        let weight = occurrences.iter().map(weight).sum();
        self.held_weight = self.held_weight.saturating_sub(weight);
        let stacks = self.trace.stack_update();
        if stacks.ends_epoch() {
            for stack in self.held.iter_mut().flat_map(Occurrence::stacks_mut) {
                *stack = self.trace.carry_over(*stack);
            }
        }
        self.printer.send(Batch { stacks, occurrences, weight });
    }

    /// Detaches the hooks. The printer may still have work to do.
    pub fn finish(mut self) -> (Printer, SyscallSummary, Loss) {
        let mut loss = std::mem::take(&mut self.loss);
        self.take_in();
        self.held.extend(marker(&mut self.unmarked, holdup_capture::now()));
        self.release(Timestamp(u64::MAX));
        if self.dropped > 0 {
            loss.events += self.dropped;
            loss.note(ReportNote::OutputTooSlow { lines: self.dropped });
        }
        (self.printer, self.summary, loss)
    }
}

fn marker(unmarked: &mut u64, time: Timestamp) -> Option<Occurrence> {
    (*unmarked > 0).then(|| Occurrence::lost(std::mem::take(unmarked), time))
}

impl Collector for Pipeline {
    fn wait_for(&self) -> (Option<BorrowedFd<'_>>, Duration) {
        let (source, tick) = self.trace.pause();
        (Some(source), tick)
    }

    fn collect(&mut self) -> Result<Option<Stop>> {
        self.trace.drain();
        self.take_in();
        self.release(self.trace.settled(if self.held_weight > MAX_HELD {
            Nanos::ZERO
        } else {
            self.patience
        }));
        Ok(if self.printer.has_failed() {
            Some(Stop::Failed)
        } else if self.wanted == 0 {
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
