//! `holdup why`: where a thread's wall time went, and the root cause of each wait.

use anyhow::Result;
use holdup_analysis::sched::Span;
use holdup_analysis::why::WhyError;
use holdup_model::{Pid, WhyNote};
use holdup_pipeline::live::Session;
use holdup_pipeline::sched::{Answers, Keep, Traced, Tracing, TracingOptions};

use crate::exit::{Gate, Outcome};
use crate::live::{self, StopArgs, TargetArgs, TracingArgs};
use crate::output::{Destination, OutputArgs, Outputs};
use crate::question::Question;

const EXAMPLES: &str = "Examples:
  sudo holdup why -- make -j4                        a command's critical path
  sudo holdup why -p 1234 --for 2s                   who holds up a hung process, or its deadlock
  sudo holdup why -p 1234 --within handle_request    a server's slow requests, until Ctrl-C
  sudo holdup why -p 1234 --busy                     what blocks an event loop
  sudo holdup why -p 1234 --children -- curl URL     one request to a server with workers
  sudo holdup why -p 1234 --late                     why a real-time thread wakes late
  sudo holdup why -p 1234 --thread audio --follow    one thread, and whoever wakes it
  sudo holdup why -o why.html -o why.holdup -- ./job a page to explore, and a recording";

/// Explain where a thread's wall time went, following each wait to its root cause
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    stop: StopArgs,

    #[command(flatten)]
    gate: Gate,

    #[command(flatten)]
    question: Question,

    /// How many causes, stalls and blocked threads the text shows; 0 is all
    #[arg(long, value_name = "N")]
    top: Option<usize>,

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
    let options = args.tracing.options(session.target(), beside);
    let recording = recording.map(|to| (to, Keep::All));
    let mut tracing =
        Tracing::start(session.target(), TracingOptions { explain: true, recording, ..options })?;
    session.run(&mut tracing)?;
    let provenance = tracing.provenance();
    let Traced { schedule, recorded, mut stacks, loss } = tracing.finish();
    let mut answers = Answers::new(args.question.query(Span::ALL), args.top);
    answers.describe_next(provenance, loss.events);
    if let Some(Err(error)) = schedule.map(|schedule| answers.add(schedule, &mut stacks)) {
        // The run cannot be repeated, so what it did show is not thrown away.
        let is_no_fault = matches!(error, WhyError::NoSuchTime(_));
        let note = if is_no_fault {
            WhyNote::NoSuchTime { why: error.to_string() }
        } else {
            WhyNote::NothingMatched
        };
        answers.write_unfiltered(&mut stacks, (loss, note), |report| outputs.write(report))?;
        recorded.transpose()?;
        return if is_no_fault { Ok(Outcome::default()) } else { Err(error.into()) };
    }
    args.gate.doubt(&loss);
    let longest = answers.write(&stacks, loss, |report| outputs.write(report))?;
    recorded.transpose()?;
    Ok(args.gate.judge_waits(longest, answers.deadlocks()))
}
