//! One module a command: its arguments, and the wiring from a source to a report.

mod funcs;
mod report;

use crate::exit::Outcome;

#[derive(clap::Subcommand)]
pub enum Command {
    Report(report::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<Outcome> {
        match self {
            Self::Report(args) => report::run(&args),
        }
    }
}
