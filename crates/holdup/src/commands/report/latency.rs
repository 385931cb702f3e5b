//! The `latency` view: latency tracers' traces, preemptirq events, timerlat, osnoise and hwlat.

use anyhow::{Result, bail};
use holdup_analysis::latency::Sections;
use holdup_formats::LatencySteps;
use holdup_model::{Hold, LatencySink, Loss};
use holdup_render::LatencyReport;

use super::{Args, View};
use crate::exit::Outcome;
use crate::input::Input;
use crate::output::Outputs;

pub fn run(args: &Args, inputs: Vec<Input>, outputs: &Outputs) -> Result<Outcome> {
    let tracer = inputs[0].survey.header.as_ref().and_then(|header| header.tracer.clone());
    let (mut sections, mut loss) = (Sections::default(), Loss::default());
    for input in inputs {
        sections.begin(None);
        loss.merge(input.records(&mut LatencySteps::new(&mut sections))?);
    }
    let mut latency = sections.finish();
    if latency.worst.is_none() && latency.apart.is_empty() {
        match tracer.filter(|tracer| Hold::of_tracer(tracer.as_str()).is_some()) {
            Some(tracer) => bail!(
                "the {tracer} trace is cut: its header lacks the `latency:` or the `task:` line; \
                 save the whole of the tracer's `trace` file"
            ),
            None => return Err(View::Latency.lacking()),
        }
    }
    latency.loss.merge(loss);
    let report = LatencyReport { latency, run: None };
    outputs.write(&report)?;
    Ok(args.gate.judge(report.worst(), Outcome::default()))
}
