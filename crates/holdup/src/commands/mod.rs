//! One module a command: its arguments, and the wiring from a source to a report.

mod doctor;
mod funcs;
mod offwake;
mod report;

use crate::exit::Outcome;

#[derive(clap::Subcommand)]
pub enum Command {
    Offwake(offwake::Args),
    Report(report::Args),
    Doctor(doctor::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<Outcome> {
        match self {
            Self::Offwake(args) => offwake::run(&args),
            Self::Report(args) => report::run(&args),
            Self::Doctor(args) => doctor::run(&args),
        }
    }
}
