//! The `latency` view: latency tracers' traces, preemptirq events, timerlat, osnoise and hwlat.

use anyhow::{Result, bail};
use holdup_analysis::latency::Sections;
use holdup_formats::LatencySteps;
use holdup_model::{Hold, LatencySink, Loss};
use holdup_pipeline::input::Input;
use holdup_render::LatencyReport;

use super::view::Contributions;
use super::{Args, View};
use crate::exit::Outcome;
use crate::output::Outputs;

pub fn run(args: &Args, inputs: Vec<Input>, outputs: &Outputs) -> Result<Outcome> {
    let tracers = inputs.iter().filter_map(|input| input.survey.header.as_ref()?.tracer.clone());
    let tracer = tracers.filter(|tracer| Hold::of_tracer(tracer.as_str()).is_some()).min();
    let (mut sections, mut loss) = (Sections::default(), Loss::default());
    let mut contributions = Contributions::default();
    for input in inputs {
        let name = input.name.clone();
        loss.merge(input.records(&mut LatencySteps::new(&mut sections))?);
        // This ends the file's last trace, so that nothing is paired with the next file.
        sections.begin(None);
        contributions.add(name, sections.counted());
    }
    if let Some(tracer) = tracer.filter(|_| sections.counted() == 0) {
        bail!(
            "the {tracer} trace is cut: its header lacks the `latency:` or the `task:` line; \
             save the whole of the tracer's `trace` file"
        );
    }
    contributions.finish(View::Latency, &mut loss)?;
    let mut latency = sections.finish();
    latency.loss.merge(loss);
    let report = LatencyReport { latency, run: None };
    outputs.write(&report)?;
    Ok(args.gate.judge(report.worst(), Outcome::default()))
}
