//! `holdup trace`: system calls as lines, as a summary, or both.

mod args;

use anyhow::Result;
use holdup_pipeline::trace::{TraceOutputs, TraceRun};

pub use self::args::Args;
use crate::exit::Outcome;
use crate::live;

pub fn run(args: &Args) -> Result<Outcome> {
    let (tracee, events) = (args.tracee()?, args.events()?);
    let outputs = TraceOutputs::new(args.output.open()?.without_timeline()?, args.view());
    let trace = TraceRun {
        options: args.options(&events, &outputs)?,
        tracepoints: events.tracepoints,
        outputs,
        layout: args.layout(),
        shows_stacks: args.wants_stacks(),
        monotonic_times: args.time,
        max_events: args.max_events,
    };
    live::run(tracee, args.stop.limit, |session| {
        Ok(args.gate.judge(trace.run(session)?, Outcome::default()))
    })
}
