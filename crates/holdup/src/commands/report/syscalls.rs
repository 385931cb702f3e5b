//! The `syscalls` view: system call events, and `perf trace`'s text.

use anyhow::{Result, ensure};
use holdup_analysis::syscalls::SyscallSummary;
use holdup_formats::SyscallPairs;
use holdup_model::{Loss, Stacks};
use holdup_render::{SyscallsLayout, SyscallsReport};

use super::{Args, View};
use crate::exit::Outcome;
use crate::input::Input;
use crate::output::Outputs;

pub fn run(args: &Args, inputs: Vec<Input>, outputs: &Outputs) -> Result<Outcome> {
    let (mut summary, mut loss, mut has_calls) =
        (SyscallSummary::default(), Loss::default(), false);
    for input in inputs {
        let mut pairs = SyscallPairs::new(|call, sum| {
            has_calls |= !sum.partial;
            summary.add(call, sum);
        });
        loss.merge(input.records(&mut pairs)?);
        loss.merge(pairs.finish());
    }
    ensure!(has_calls, View::Syscalls.lacking());
    let layout = SyscallsLayout { errors: true, ..SyscallsLayout::default() };
    let report = SyscallsReport::new(summary, Stacks::default(), loss, layout);
    outputs.write(&report)?;
    Ok(args.gate.judge(report.worst(), Outcome::default()))
}
