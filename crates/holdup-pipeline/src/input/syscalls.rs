//! The system calls of any number of files, of any kinds, in one summary.

use anyhow::Result;
use holdup_analysis::syscalls::SyscallSummary;
use holdup_formats::SyscallPairs;
use holdup_model::{EndedCall, Event, EventKind, Loss, Sink, Stacks, SyscallSum};

use super::{Input, Window};

/// A recording's events go to it as a [`Sink`].
pub struct SyscallTotals {
    pub summary: SyscallSummary,
    window: Window,
    seen: u64,
}

impl SyscallTotals {
    pub fn new(window: Window) -> Self {
        Self { summary: SyscallSummary::default(), window, seen: 0 }
    }

    /// It grows with every file that has calls to offer.
    pub fn seen(&self) -> u64 {
        self.seen
    }

    /// Adds another tool's trace, whose entries and exits have yet to be paired.
    pub fn add_trace(&mut self, input: Input) -> Result<Loss> {
        let mut pairs = SyscallPairs::new(|call, sum| {
            self.seen += u64::from(!sum.partial);
            self.summary.add(call, sum);
        });
        let mut loss = input.records(&mut pairs)?;
        loss.merge(pairs.finish());
        Ok(loss)
    }
}

impl Sink for SyscallTotals {
    /// Counts the calls that ended in the window.
    fn event(&mut self, event: &Event, _: &Stacks) {
        let EventKind::Syscall(call) = &event.kind else { return };
        self.seen += 1;
        if self.window.holds(event.time) {
            let EndedCall { name, comm, length, error, partial, stack } = (**call).clone();
            let (tid, total, min, max) = (event.tid, length, length, length);
            let sum = SyscallSum { comm, tid, stack, error, partial, count: 1, total, min, max };
            self.summary.add(name, sum);
        }
    }
}
