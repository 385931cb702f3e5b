//! `holdup requests`: what is different about a server's slow requests.

use anyhow::{Context, Result};
use holdup_model::Pid;
use holdup_pipeline::live::Session;
use holdup_pipeline::sched::{Keep, Traced, Tracing, TracingOptions, write_requests};

use crate::exit::{Gate, Outcome};
use crate::live::{self, StopArgs, TargetArgs, TracingArgs};
use crate::output::{Destination, OutputArgs, Outputs};
use crate::question::RequestArgs;

const EXAMPLES: &str = "Examples:
  sudo holdup requests -p 1234 --for 30s               the worst 1% beside the typical ones
  sudo holdup requests -p 1234 --slow 50ms --port 443  one listener, with a limit of your own
  sudo holdup requests -p 1234,5678 --port 80          a proxy, and on into its upstream
  sudo holdup requests -p 1234 -- wrk -d 10 URL        for as long as a client runs
  sudo holdup requests -p 1234 -o r.html -o r.svg      a page, and a differential flame graph";

/// Find a server's requests, and show what the slow ones have more of
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    stop: StopArgs,

    #[command(flatten)]
    gate: Gate,

    /// How many causes and requests the text shows; 0 is all causes and 1,000 requests
    #[arg(long, value_name = "N")]
    top: Option<usize>,

    #[command(flatten)]
    requests: RequestArgs,

    #[command(flatten)]
    target: TargetArgs,

    #[command(flatten)]
    tracing: TracingArgs,

    #[command(flatten)]
    output: OutputArgs,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let (tracee, beside) = args.target.with_others()?;
    let (outputs, recording) = args.output.open_with_recording()?;
    live::run(tracee, args.stop.limit, |session| trace(args, &outputs, recording, beside, session))
}

fn trace(
    args: &Args,
    outputs: &Outputs,
    recording: Option<Destination>,
    beside: Vec<Pid>,
    session: &mut Session,
) -> Result<Outcome> {
    let options = args.tracing.options(session.target(), beside).with_requests();
    let recording = recording.map(|to| (to, Keep::All));
    let mut tracing =
        Tracing::start(session.target(), TracingOptions { explain: true, recording, ..options })?;
    session.run(&mut tracing)?;
    let provenance = tracing.provenance();
    let Traced { schedule, recorded, mut stacks, loss } = tracing.finish();
    let (schedule, query) = (schedule.context("the run left no schedule")?, args.requests.query());
    args.gate.doubt(&loss);
    let longest = write_requests(
        (&schedule, &provenance),
        (&query, args.top),
        &mut stacks,
        loss,
        |report| outputs.write(report),
    )?;
    recorded.transpose()?;
    Ok(args.gate.judge(longest, Outcome::default()))
}
