//! The `syscalls` view: recordings, system call events, and `perf trace`'s text.

use anyhow::Result;
use holdup_formats::Kind;
use holdup_model::{Loss, Stacks};
use holdup_pipeline::input::{Input, SyscallTotals};
use holdup_render::{SyscallsLayout, SyscallsReport};

use super::view::Contributions;
use super::{Args, View, schedule};
use crate::exit::Outcome;
use crate::output::Outputs;

pub fn run(args: &Args, inputs: Vec<Input>, outputs: &Outputs) -> Result<Outcome> {
    let (mut stacks, mut loss) = (Stacks::default(), Loss::default());
    let mut totals = SyscallTotals::new(args.input.window());
    let mut contributions = Contributions::default();
    for input in inputs {
        let name = input.name.clone();
        if input.kind == Kind::Recording {
            schedule::read(args, input, &mut stacks, &mut totals, &mut loss)?;
        } else {
            loss.merge(totals.add_trace(input)?);
        }
        contributions.add(name, totals.seen());
    }
    contributions.finish(View::Syscalls, &mut loss)?;
    let layout = SyscallsLayout { errors: true, ..SyscallsLayout::default() };
    let report = SyscallsReport::new(totals.summary, stacks, loss, layout);
    outputs.write(&report)?;
    Ok(args.gate.judge(report.worst(), Outcome::default()))
}
