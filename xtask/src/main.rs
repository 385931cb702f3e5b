//! The project's own chores. Run them with `cargo xtask`.

mod shell;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {}

fn main() -> anyhow::Result<()> {
    match Task::parse() {}
}
