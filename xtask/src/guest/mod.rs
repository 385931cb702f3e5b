//! The guest lab: tests and commands on emulated kernels that may be traced freely.

mod kernel;
mod machine;

use std::time::Duration;

use anyhow::{Result, ensure};

pub use kernel::Flavour;
pub use machine::{Ending, Job, quoted};

use crate::shell::{command, run};
use crate::{arm64, suite};

#[derive(clap::Args)]
pub struct GuestArgs {
    kernel: Flavour,

    /// CPUs online at the start. Two take turns on one host thread, so measure latencies on one
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=16))]
    cpus: u32,

    /// Run the end-to-end tests whose names contain this, or with `!` before it do not. May be repeated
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
        let timeout = Duration::from_secs(self.timeout);
        if self.shell.is_empty() {
            return suite::test_in_guest(self.kernel, self.cpus, &self.test, timeout);
        }
        if !self.no_build {
            match self.kernel {
                Flavour::Arm64 => drop(arm64::build()?),
                _ => run(&mut command("cargo build --release"))?,
            }
        }
        let script = self.shell.join(" ");
        let job = Job { flavour: self.kernel, cpus: self.cpus, script, timeout, bare: None };
        let ending = job.run()?;
        ensure!(ending == Ending::Passed, "{} guest: {ending}", self.kernel.name());
        Ok(())
    }
}
