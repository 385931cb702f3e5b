//! The `requests` view, of a recording that was made for it.

use anyhow::{Result, bail, ensure};
use holdup_model::{Loss, Stacks};
use holdup_pipeline::input::Input;
use holdup_pipeline::sched::{self, write_requests};

use super::{Args, View, schedule};
use crate::exit::{Outcome, Usage};
use crate::output::Outputs;

pub fn run(args: &Args, inputs: Vec<Input>, outputs: &Outputs) -> Result<Outcome> {
    let Ok([input]) = <[Input; 1]>::try_from(inputs) else {
        bail!(Usage("the requests view takes one recording at a time".into()));
    };
    ensure!(input.kind == holdup_formats::Kind::Recording, View::Requests.lacking());
    let (mut stacks, mut loss) = (Stacks::default(), Loss::default());
    let mut history = sched::history(args.input.window().span());
    let provenance = schedule::read(args, input, &mut stacks, &mut history, &mut loss)?;
    let schedule = history.finish(&stacks);
    ensure!(schedule.has_traffic(), View::Requests.lacking());
    args.gate.doubt(&loss);
    let asked = (&args.requests.query(), args.table.top);
    let longest = write_requests((&schedule, &provenance), asked, &mut stacks, loss, |report| {
        outputs.write_from(report, &[(provenance.host.clone(), usize::MAX)])
    })?;
    Ok(args.gate.judge(longest, Outcome::default()))
}
