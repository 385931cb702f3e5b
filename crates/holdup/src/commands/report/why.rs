//! The `why` view, of recordings and of other tools' scheduler traces.

use anyhow::{Result, anyhow};
use holdup_analysis::why::WhyError;
use holdup_model::{Loss, Stacks, WhyNote};
use holdup_pipeline::input::Input;
use holdup_pipeline::sched::{self, Answers};

use super::{Args, View, schedule};
use crate::exit::Outcome;
use crate::output::Outputs;

pub fn run(args: &Args, inputs: Vec<Input>, outputs: &Outputs) -> Result<Outcome> {
    let (mut stacks, mut loss, mut hosts) = (Stacks::default(), Loss::default(), Vec::new());
    let mut answers = Answers::new(args.question.query(args.input.window().span()), args.table.top);
    let mut refusal = None;
    for input in inputs {
        let (name, mut history) = (input.name.clone(), sched::history(args.input.window().span()));
        let lost_before = loss.events;
        let provenance = schedule::read(args, input, &mut stacks, &mut history, &mut loss)?;
        let host = provenance.host.clone();
        answers.describe_next(provenance, loss.events - lost_before);
        let schedule = history.finish(&stacks);
        let span = schedule
            .span()
            .filter(|_| schedule.has_threads())
            .ok_or_else(|| View::Why.lacking())?;
        match answers.add(schedule, &mut stacks) {
            Ok(rows) => hosts.push((host, rows)),
            Err(error) => {
                loss.note(WhyNote::FileLeftOut { name: name.clone(), error: error.to_string() });
                refusal.get_or_insert(match error {
                    WhyError::Empty => {
                        anyhow!("{error}; the trace runs from {} to {}", span.start, span.end)
                    }
                    error => error.into(),
                });
            }
        }
    }
    if let Some(error) = refusal.filter(|_| answers.is_empty()) {
        return Err(error);
    }
    args.gate.doubt(&loss);
    let longest = answers.write(&stacks, loss, |report| outputs.write_from(report, &hosts))?;
    Ok(args.gate.judge_waits(longest, answers.deadlocks()))
}
