//! `holdup record`: save scheduling, wakeups and samples now, and analyse them later or elsewhere.

use std::path::PathBuf;

use anyhow::{Result, bail};
use holdup_analysis::why::{Fired, Focus, Query, RequestQuery};
use holdup_model::{Nanos, Pid};
use holdup_pipeline::live::Session;
use holdup_pipeline::sched::{Keep, Traced, Tracing, TracingOptions};
use holdup_render::Format;
use indicatif::DecimalBytes;

use crate::exit::{Outcome, Usage, notice};
use crate::live::{self, StopArgs, TargetArgs, TracingArgs};
use crate::output::Destination;
use crate::question::focus;

const EXAMPLES: &str = "Examples:
  sudo holdup record -o build.holdup -- make -j4     a command, with its children
  sudo holdup record -o db.holdup -p 1234 --for 30s  a running process
  sudo holdup record -o stall.holdup -p 1234 --last 10s --trigger 200ms --within handle_request
                                                     the ten seconds up to a slow request
  sudo holdup record -o slow.holdup -p 1234 --requests --last 10s --trigger 200ms
                                                     the same, without a function's name
  holdup report db.holdup                            read one, without root";

/// Save scheduling, wakeups and samples to a file, for holdup report
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The recording to write
    #[arg(short, long, value_name = "FILE.holdup")]
    output: PathBuf,

    /// Also save each system call: its name, length, error and stack, but not its arguments
    #[arg(long)]
    syscalls: bool,

    /// Also save what holdup report --view requests needs, and trace the target's children. With
    /// --trigger, a stall is then a request, unless another flag says what it is
    #[arg(long)]
    requests: bool,

    #[command(flatten)]
    stop: StopArgs,

    /// Keep only this much of the latest, in memory, and save it at the end
    #[arg(long, value_name = "DURATION", help_heading = "Flight recorder")]
    last: Option<Nanos>,

    /// End when a stall is longer than this
    #[arg(long, value_name = "DURATION", requires = "last", help_heading = "Flight recorder")]
    trigger: Option<Nanos>,

    /// Only stalls of this thread count [default: the target's main thread]
    #[arg(long, value_name = "NAME|TID", requires = "trigger", help_heading = "Flight recorder")]
    thread: Option<String>,

    /// A stall is a stay under this function, in any thread. Otherwise it is any stay off the CPU
    #[arg(long, value_name = "FUNCTION", requires = "trigger", help_heading = "Flight recorder")]
    within: Option<String>,

    /// A stall is a stretch of work between two waits for new work, in any thread
    #[arg(long, requires = "trigger", conflicts_with_all = ["within", "late"], help_heading = "Flight recorder")]
    busy: bool,

    /// A stall is the time from when a timer was due until its thread ran
    #[arg(long, requires = "trigger", conflicts_with = "within", help_heading = "Flight recorder")]
    late: bool,

    /// Only requests to these TCP ports count; 0 stands for unix sockets
    #[arg(long, value_name = "PORT[,PORT]", value_delimiter = ',', requires_all = ["trigger", "requests"],
        conflicts_with_all = ["thread", "within", "busy", "late"], help_heading = "Flight recorder")]
    port: Vec<u16>,

    #[command(flatten)]
    target: TargetArgs,

    #[command(flatten)]
    tracing: TracingArgs,
}

impl Args {
    fn keep(&self) -> Result<Keep> {
        let Some(last) = self.last else { return Ok(Keep::All) };
        if last <= self.trigger.unwrap_or_default() {
            bail!(Usage(
                "--last must be longer than --trigger and than zero, or it cannot hold a stall"
                    .into()
            ));
        }
        let (thread, focus) =
            (self.thread.clone(), focus(self.within.as_ref(), self.busy, self.late));
        let focus = match focus {
            Focus::All if self.requests && thread.is_none() => {
                Focus::Requests(RequestQuery { ports: self.port.clone(), slow: None })
            }
            focus => focus,
        };
        Ok(Keep::Last(
            last,
            self.trigger.map(|min| Query { thread, focus, min, ..Query::default() }),
        ))
    }
}

pub fn run(args: &Args) -> Result<Outcome> {
    let ((tracee, beside), keep, path) =
        (args.target.with_others()?, args.keep()?, args.output.display());
    if Format::of(&args.output) != Format::Text {
        bail!(Usage(format!(
            "record writes only .holdup files; holdup why or holdup report writes {path}"
        )));
    }
    let to = Destination::check(&args.output)?;
    live::run(tracee, args.stop.limit, |session| record(args, (to, keep), beside, session))
}

fn record(
    args: &Args,
    recording: (Destination, Keep),
    beside: Vec<Pid>,
    session: &mut Session,
) -> Result<Outcome> {
    let (path, outcome) = (args.output.display(), Outcome::default());
    let waits_for_request =
        matches!(recording.1, Keep::Last(_, Some(Query { focus: Focus::Requests(_), .. })));
    let mut options = TracingOptions {
        recording: Some(recording),
        ..args.tracing.options(session.target(), beside)
    };
    options.scheduler.syscalls = args.syscalls;
    if args.requests {
        options = options.with_requests();
    }
    let mut tracing = Tracing::start(session.target(), options)?;
    session.run(&mut tracing)?;
    let Traced { recorded, loss, .. } = tracing.finish();
    let Some(recorded) = recorded.transpose()? else { return Ok(outcome) };

    loss.notes.iter().map(holdup_render::notes::words).for_each(notice);
    match (recorded.stall, args.trigger) {
        (Some(Fired { comm, tid, length, .. }), _) if waits_for_request => {
            notice(format_args!("a request to {comm} (tid {tid}) had taken {length}"))
        }
        (None, _) if waits_for_request && !recorded.has_matched => notice(
            "no request was seen, so the trigger could not fire; check the target and --port",
        ),
        (Some(Fired { comm, tid, length, .. }), _) => {
            notice(format_args!("{comm} (tid {tid}) stalled for {length}"))
        }
        (None, _) if !recorded.has_matched && (args.thread.is_some() || args.within.is_some()) => {
            notice(
                "no stay matched --thread or --within, so the trigger could not fire; check the name",
            )
        }
        (None, Some(trigger)) => notice(format_args!("no stall was longer than {trigger}")),
        (None, None) => {}
    }
    let what = match args.last.filter(|&last| last < recorded.length) {
        Some(last) => format!("the last {last} of {}", recorded.length),
        None => format!("{} switches in {}", recorded.switches, recorded.length),
    };
    let (size, lost) = (DecimalBytes(recorded.bytes), loss.events);
    notice(format_args!("saved {what} to {path} ({size}); {lost} events lost"));
    Ok(outcome)
}
