//! The exit status, and the one line that an error becomes.

use std::fmt;
use std::io::{self, Write};
use std::process::ExitCode;

use holdup_model::{Loss, Name, Nanos};
use holdup_render::RenderError;

/// How a command that did its job ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// The launched command's status, as a shell would give it.
    pub command: u8,
    over_limit: bool,
}

impl Outcome {
    pub fn of_command(command: u8) -> Self {
        Self { command, over_limit: false }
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

    pub fn judge(self, worst: Nanos, outcome: Outcome) -> Outcome {
        let passed = self.fail_over.filter(|&limit| worst > limit);
        if let Some(limit) = passed {
            notice(format_args!("the worst latency, {worst}, is over the limit of {limit}"));
        }
        Outcome { over_limit: passed.is_some(), ..outcome }
    }
}

/// A mistake in the arguments that the parser cannot see. Exits with status 2.
#[derive(Debug)]
pub struct Usage(pub String);

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

/// One line on standard error. Unlike `eprintln!` it survives a closed pipe.
pub fn notice(message: impl fmt::Display) {
    let _ = writeln!(io::stderr(), "holdup: {}", Name::from(message.to_string()));
}

pub fn status(result: anyhow::Result<Outcome>) -> ExitCode {
    ExitCode::from(match result {
        Ok(Outcome { command: 0, over_limit: true }) => 3,
        Ok(Outcome { command, .. }) => command,
        Err(error) if is_closed_pipe(&error) => 0,
        Err(error) => {
            notice(format_args!("{error:#}"));
            if error.is::<Usage>() { 2 } else { 1 }
        }
    })
}

pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| {
        let io = match cause.downcast_ref() {
            Some(RenderError::Io(io)) => Some(io),
            _ => cause.downcast_ref::<io::Error>(),
        };
        io.is_some_and(|io| io.kind() == io::ErrorKind::BrokenPipe)
    })
}
