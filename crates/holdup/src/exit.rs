//! The exit status, and the one line that an error becomes.

use std::process::ExitCode;

use holdup_model::{Loss, Nanos};
pub use holdup_pipeline::{Usage, is_closed_pipe, notice};

/// The exit status. The default is success.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outcome(u8);

impl Outcome {
    const ERROR: Self = Self(1);
    const USAGE: Self = Self(2);
    const OVER_LIMIT: Self = Self(3);

    pub fn of(result: &anyhow::Result<Self>) -> Self {
        match result {
            Ok(outcome) => *outcome,
            Err(error) if is_closed_pipe(error) => Self::default(),
            Err(error) if error.is::<Usage>() => Self::USAGE,
            Err(_) => Self::ERROR,
        }
    }

    /// A launched command's failure comes before anything of holdup's.
    pub fn with_command(self, status: u8) -> Self {
        if status == 0 { self } else { Self(status) }
    }
}

#[derive(clap::Args, Clone, Copy)]
pub struct Gate {
    /// Exit with status 3 if the worst latency found is longer than this
    #[arg(long, value_name = "DURATION")]
    pub fail_over: Option<Nanos>,
}

impl Gate {
    /// For a view that leaves out the time around a loss.
    pub fn doubt(self, loss: &Loss) {
        if self.fail_over.is_some() && loss.events > 0 {
            notice("events were lost, and --fail-over cannot judge the stalls that they fell in");
        }
    }

    /// A deadlock never ends, so it is over any limit.
    pub fn judge_waits(self, worst: Nanos, deadlocks: usize) -> Outcome {
        if self.fail_over.is_none() || deadlocks == 0 {
            return self.judge(worst, Outcome::default());
        }
        notice("there is a deadlock, which is over any limit");
        Outcome::OVER_LIMIT
    }

    pub fn judge(self, worst: Nanos, outcome: Outcome) -> Outcome {
        let Some(limit) = self.fail_over.filter(|&limit| worst > limit) else { return outcome };
        notice(format_args!("the worst latency, {worst}, is over the limit of {limit}"));
        Outcome::OVER_LIMIT.with_command(outcome.0)
    }
}

pub fn status(result: anyhow::Result<Outcome>) -> ExitCode {
    if let Some(error) = result.as_ref().err().filter(|error| !is_closed_pipe(error)) {
        notice(format_args!("{error:#}"));
    }
    ExitCode::from(Outcome::of(&result).0)
}
