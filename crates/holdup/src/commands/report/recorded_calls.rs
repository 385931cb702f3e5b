//! The `syscalls` view of recordings.

use anyhow::{Result, ensure};
use holdup_analysis::syscalls::SyscallSummary;
use holdup_model::{EndedCall, Event, EventKind, Loss, Sink, Stacks, SyscallSum};
use holdup_render::{SyscallsLayout, SyscallsReport};

use super::{Args, schedule};
use crate::exit::Outcome;
use crate::input::{Input, Window};
use crate::output::Outputs;

struct Calls {
    window: Window,
    summary: SyscallSummary,
    seen: bool,
}

impl Sink for Calls {
    fn event(&mut self, event: &Event, _: &Stacks) {
        let EventKind::Syscall(call) = &event.kind else { return };
        self.seen = true;
        if self.window.holds(event.time) {
            let EndedCall { name, comm, length, error, partial, stack } = (**call).clone();
            let (tid, total, min, max) = (event.tid, length, length, length);
            self.summary.add(
                name,
                SyscallSum { comm, tid, stack, error, partial, count: 1, total, min, max },
            );
        }
    }
}

/// Counts the calls that ended in the window.
pub fn run(args: &Args, inputs: Vec<Input>, outputs: &Outputs) -> Result<Outcome> {
    let mut calls =
        Calls { window: args.input.window, summary: SyscallSummary::default(), seen: false };
    let (mut stacks, mut loss) = (Stacks::default(), Loss::default());
    for input in inputs {
        schedule::read(args, input, &mut stacks, &mut calls, &mut loss)?;
    }
    ensure!(calls.seen, "the recording has no system calls; make it with holdup record --syscalls");
    let layout = SyscallsLayout { errors: true, ..SyscallsLayout::default() };
    let report = SyscallsReport::new(calls.summary, stacks, loss, layout);
    outputs.write(&report)?;
    Ok(args.gate.judge(report.worst(), Outcome::default()))
}
