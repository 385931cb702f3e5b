//! The guest lab: tests and commands on emulated kernels that may be traced freely.

mod kernel;
mod machine;

use std::time::Duration;

use anyhow::{Result, ensure};

pub use kernel::Flavour;
pub use machine::{Ending, Job};

use crate::cargo;
use crate::shell::{command, root, run};
use machine::quoted;

#[derive(clap::Args)]
pub struct GuestArgs {
    kernel: Flavour,

    /// CPUs online at the start. Two take turns on one host thread, so measure latencies on one
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=4))]
    cpus: u32,

    /// Run the end-to-end tests whose names contain this. May be repeated
    #[arg(long, value_name = "FILTER")]
    test: Vec<String>,

    /// Stop the guest after this long
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    timeout: u64,

    /// Use the programs as they were last built
    #[arg(long, requires = "shell")]
    no_build: bool,

    /// A command for bash, with holdup and the workloads on its path
    #[arg(last = true, value_name = "SHELL COMMAND", conflicts_with = "test")]
    shell: Vec<String>,
}

impl GuestArgs {
    pub fn run(self) -> Result<()> {
        let script = if self.shell.is_empty() {
            guest_script(&self.test)?
        } else {
            if !self.no_build {
                run(&mut command("cargo build --release"))?;
            }
            self.shell.join(" ")
        };
        let timeout = Duration::from_secs(self.timeout);
        let job = Job { flavour: self.kernel, cpus: self.cpus, script, timeout, bare: None };
        let ending = job.run()?;
        ensure!(ending == Ending::Passed, "{} guest: {ending}", self.kernel.name());
        Ok(())
    }
}

/// Builds the end-to-end tests and returns the command that runs them with these arguments.
pub fn test_script(arguments: &[String]) -> Result<String> {
    let program = cargo::executable("test --release --test e2e --no-run", "e2e")?;
    let [folder, runner, program] =
        [root().join("crates/holdup"), root().join("guest/run-tests.sh"), program]
            .map(|path| quoted(&path.to_string_lossy()).to_string());
    let arguments: Vec<_> = arguments.iter().map(|argument| quoted(argument)).collect();
    Ok(format!("cd {folder} && {runner} {program} {}", arguments.join(" ")))
}

/// Tests run one at a time in a guest, since they share the kernel's tracing state.
pub fn guest_script(filters: &[String]) -> Result<String> {
    test_script(&[filters, &["--test-threads=1".into()]].concat())
}
