//! `holdup offwake`: where threads waited, and who woke them.

use anyhow::Result;
use holdup_analysis::waits::{self, Sides, Totals};
use holdup_capture::offwake::{OffCpu, Offwake, OffwakeOptions, Threads};
use holdup_capture::{EngineOptions, Target};
use holdup_model::{Nanos, ParseDurationError};
use holdup_pipeline::live::{Session, Tracee};
use holdup_render::{Folding, Format, StacksReport};

use crate::exit::{Outcome, Usage};
use crate::live::{self, StackArgs, StopArgs, TargetArgs};
use crate::output::{OutputArgs, Outputs};

const EXAMPLES: &str = "Examples:
  sudo holdup offwake -- make -j4               a command, with its children
  sudo holdup offwake -p 1234 10                a running process, for 10 seconds
  sudo holdup offwake -p 1234 -o waits.svg      a flame graph, until Ctrl-C
  sudo holdup offwake -f -m 1000 --state 2 30   the whole system's uninterruptible waits of 1 ms or more";

/// Show where threads block and who wakes them, with whole stacks on both sides
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Stop after this many seconds
    #[arg(value_parser = seconds, conflicts_with = "limit")]
    seconds: Option<Nanos>,

    #[command(flatten)]
    stop: StopArgs,

    /// Leave out kernel threads
    #[arg(short, long, visible_alias = "useronly", conflicts_with = "kernel_threads_only")]
    user_threads_only: bool,

    /// Leave out user threads
    #[arg(short, long)]
    kernel_threads_only: bool,

    /// Leave out kernel frames
    #[arg(short = 'U', long, conflicts_with = "kernel_stacks_only")]
    user_stacks_only: bool,

    /// Leave out user frames
    #[arg(short = 'K', long)]
    kernel_stacks_only: bool,

    /// Put "-" between user and kernel frames
    #[arg(short, long)]
    delimited: bool,

    /// One line a stack, for flame graph tools
    #[arg(short, long, conflicts_with = "json")]
    folded: bool,

    /// Show each frame's address
    #[arg(short, long)]
    verbose: bool,

    /// Leave out shorter waits. A bare number is microseconds
    #[arg(short, long, value_name = "DURATION", value_parser = micros, default_value = "1")]
    min_block_time: Nanos,

    /// Leave out longer waits. A bare number is microseconds
    #[arg(short = 'M', long, value_name = "DURATION", value_parser = micros)]
    max_block_time: Option<Nanos>,

    /// Only waits in these task states: 1 interruptible, 2 uninterruptible, or 0 for preempted
    #[arg(long, value_name = "MASK")]
    state: Option<u16>,

    /// How many sums the kernel keeps. More than that cost time, but are not lost
    #[arg(long, value_name = "N", default_value_t = 16384, value_parser = clap::value_parser!(u32).range(1..=1 << 22))]
    stack_storage_size: u32,

    /// Only the sleeper's stack, as offcputime gives it
    #[arg(long, conflicts_with = "by_waker")]
    no_waker: bool,

    /// Only the waker's stack, as wakeuptime gives it
    #[arg(long)]
    by_waker: bool,

    #[command(flatten)]
    target: TargetArgs,

    #[command(flatten)]
    stacks: StackArgs,

    #[command(flatten)]
    output: OutputArgs,
}

fn seconds(text: &str) -> Result<Nanos, ParseDurationError> {
    Nanos::parse(text, Some(Nanos::from_millis(1_000)))
}

fn micros(text: &str) -> Result<Nanos, ParseDurationError> {
    Nanos::parse(text, Some(Nanos::from_micros(1)))
}

impl Args {
    fn options(&self, tracee: &Tracee) -> Result<OffwakeOptions> {
        let longest = self.max_block_time.unwrap_or(Nanos(u64::MAX));
        if longest < self.min_block_time {
            return Err(Usage(format!(
                "no wait is both over {} (-m) and under {longest} (-M)",
                self.min_block_time
            ))
            .into());
        }
        Ok(OffwakeOptions {
            engine: EngineOptions {
                user_stacks: !self.kernel_stacks_only,
                keep_addresses: self.verbose,
                follow_children: matches!(tracee, Tracee::Command(_)),
                ..self.stacks.options()
            },
            threads: match (self.user_threads_only, self.kernel_threads_only) {
                (true, _) => Threads::User,
                (_, true) => Threads::Kernel,
                _ => Threads::All,
            },
            kernel_stacks: !self.user_stacks_only,
            wakers: !self.no_waker,
            shortest: self.min_block_time,
            longest,
            state: self.state,
            table_size: self.stack_storage_size,
        })
    }

    fn sides(&self) -> Sides {
        match (self.no_waker, self.by_waker) {
            (true, _) => Sides::Sleeper,
            (_, true) => Sides::Waker,
            _ => Sides::Both,
        }
    }
}

pub fn run(args: &Args) -> Result<Outcome> {
    let tracee = args.target.tracee()?.unwrap_or(Tracee::Running(Target::All));
    let options = args.options(&tracee)?;
    let mut outputs = args.output.open()?.without_timeline()?;
    if args.folded {
        outputs.instead_of_text(Format::Folded);
    }
    let limit = args.seconds.or(args.stop.limit);
    live::run(tracee, limit, |session| trace(args, options, &outputs, session))
}

fn trace(
    args: &Args,
    options: OffwakeOptions,
    outputs: &Outputs,
    session: &mut Session,
) -> Result<Outcome> {
    let mut offwake = Offwake::start(session.target(), options)?;
    session.run(&mut offwake)?;
    let OffCpu { waits, mut stacks, loss, duration } = offwake.finish()?;

    let run = Some((duration, Totals::of(&waits)));
    let profile = waits::profile(waits, args.sides(), !args.user_stacks_only, &mut stacks);
    let folding = Folding { delimited: args.delimited, waker_first: args.by_waker };
    outputs.write(&StacksReport {
        title: "Off-CPU time",
        stacks: &stacks,
        profile: &profile,
        loss: &loss,
        folding,
        run,
    })?;
    Ok(Outcome::default())
}
