//! One module a command: its arguments, and the wiring from a source to a report.

use crate::exit::Outcome;

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    pub fn run(self) -> anyhow::Result<Outcome> {
        match self {}
    }
}
