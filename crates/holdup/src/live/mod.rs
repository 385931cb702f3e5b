//! The flags that live commands share, and the exit status of a live run.

mod stacks;
mod target;
mod tracing;

use anyhow::Result;
use holdup_model::Nanos;
use holdup_pipeline::live::{Session, Tracee};

pub use stacks::{StackArgs, any_size, percent, size};
pub use target::TargetArgs;
pub use tracing::TracingArgs;

use crate::exit::Outcome;

#[derive(clap::Args, Clone, Copy)]
pub struct StopArgs {
    /// Stop after this long, such as 10s. Otherwise: when the target ends, or at Ctrl-C
    #[arg(long = "for", value_name = "DURATION")]
    pub limit: Option<Nanos>,
}

/// `work` starts a collector, runs it and writes the report. It owns the hooks, so however it
/// returns they are gone before holdup waits for a command that runs on.
pub fn run(
    tracee: Tracee,
    limit: Option<Nanos>,
    work: impl FnOnce(&mut Session) -> Result<Outcome>,
) -> Result<Outcome> {
    let mut session = Session::prepare(tracee, limit)?;
    let result = work(&mut session);
    let command = session.finish(result.as_ref().err());
    Ok(Outcome::of(&result).with_command(command))
}
