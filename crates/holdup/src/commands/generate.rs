//! `holdup generate`: man pages and shell completions, from the definitions that `--help` uses.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use crate::Cli;
use crate::exit::Outcome;

const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "holdup"),
    (Shell::Zsh, "zsh/site-functions", "_holdup"),
    (Shell::Fish, "fish/vendor_completions.d", "holdup.fish"),
];

/// Write the man pages and the shell completions
#[derive(clap::Args)]
#[command(hide = true, after_help = "Examples:\n  holdup generate ~/.local/share")]
pub struct Args {
    /// A `share` folder, such as /usr/local/share
    share: PathBuf,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let write = || -> Result<()> {
        let folder = |path| {
            let folder = args.share.join(path);
            fs::create_dir_all(&folder).map(|()| folder)
        };
        clap_mangen::generate_to(Cli::command(), folder("man/man1")?)?;
        for (shell, path, name) in COMPLETIONS {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "holdup", &mut script);
            fs::write(folder(path)?.join(name), script)?;
        }
        Ok(())
    };
    write().with_context(|| format!("cannot write under {}", args.share.display()))?;
    Ok(Outcome::default())
}
