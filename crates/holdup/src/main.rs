//! holdup: what held a thread up.

mod commands;
mod exit;
mod function_table;
mod input;
mod live;
mod output;
mod question;

use std::process::ExitCode;

use clap::Parser;

/// Tells you what held a thread up
#[derive(Parser)]
#[command(name = "holdup", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    exit::status(Cli::parse().command.run())
}
