//! One module a command: its arguments, and the wiring from a source to a report.

mod doctor;
mod funcs;
mod generate;
mod irqsoff;
mod offwake;
mod print;
mod record;
mod report;
mod requests;
mod trace;
mod watch;
mod why;

use crate::exit::Outcome;

#[derive(clap::Subcommand)]
pub enum Command {
    Why(why::Args),
    Requests(requests::Args),
    Watch(watch::Args),
    Offwake(offwake::Args),
    Trace(trace::Args),
    Irqsoff(irqsoff::Args),
    Record(record::Args),
    Funcs(funcs::Args),
    Report(report::Args),
    Print(print::Args),
    Doctor(doctor::Args),
    Generate(generate::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<Outcome> {
        match self {
            Self::Why(args) => why::run(&args),
            Self::Watch(args) => watch::run(&args),
            Self::Requests(args) => requests::run(&args),
            Self::Offwake(args) => offwake::run(&args),
            Self::Trace(args) => trace::run(&args),
            Self::Irqsoff(args) => irqsoff::run(&args),
            Self::Print(args) => print::run(&args),
            Self::Record(args) => record::run(&args),
            Self::Funcs(args) => funcs::run(&args),
            Self::Report(args) => report::run(&args),
            Self::Doctor(args) => doctor::run(&args),
            Self::Generate(args) => generate::run(&args),
        }
    }
}
