//! The `events` view, which any trace can give.

use anyhow::{Result, bail};
use holdup_analysis::EventCounts;
use holdup_formats::Record;
use holdup_model::Loss;
use holdup_pipeline::input::Input;
use holdup_render::EventsReport;

use super::Args;
use crate::exit::{Outcome, Usage};
use crate::output::Outputs;

pub fn run(args: &Args, inputs: Vec<Input>, outputs: &Outputs) -> Result<Outcome> {
    if args.gate.fail_over.is_some() {
        bail!(Usage("the events view has no latency for --fail-over to judge".into()));
    }
    let mut counts = EventCounts::default();
    let mut loss = Loss::default();
    for input in inputs {
        loss.merge(input.records(&mut |record: &Record<'_>| {
            for (system, name) in record.body.events() {
                counts.add(system, name, record.context.time);
            }
        })?);
    }
    outputs.write(&EventsReport::new(counts.finish(), loss))?;
    Ok(Outcome::default())
}
