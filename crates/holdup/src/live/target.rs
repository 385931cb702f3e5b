//! TARGET on the command line.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use holdup_capture::Target;
use holdup_pipeline::Usage;
use holdup_pipeline::live::Tracee;

#[derive(clap::Args)]
#[command(next_help_heading = "Target")]
#[group(id = "target", multiple = false)]
pub struct TargetArgs {
    /// Trace these running processes, with all their threads
    #[arg(short, long, value_name = "PID[,PID]", value_delimiter = ',')]
    pub pid: Vec<u32>,

    /// Trace these running threads
    #[arg(short, long, value_name = "TID[,TID]", value_delimiter = ',')]
    pub tid: Vec<u32>,

    /// Trace a cgroup (v2) and those below it
    #[arg(long, value_name = "PATH")]
    pub cgroup: Option<PathBuf>,

    /// Trace the whole system
    #[arg(short, long)]
    pub all: bool,

    /// Run this command and trace it, with its threads and children
    #[arg(last = true, value_name = "CMD")]
    pub command: Vec<OsString>,
}

impl TargetArgs {
    /// `None` if no target was given.
    pub fn tracee(&self) -> Result<Option<Tracee>> {
        Ok(Some(if !self.command.is_empty() {
            Tracee::Command(self.command.clone())
        } else if !self.pid.is_empty() {
            Tracee::processes(&self.pid)?
        } else if !self.tid.is_empty() {
            Tracee::threads(&self.tid)?
        } else if let Some(path) = &self.cgroup {
            Tracee::cgroup(path)?
        } else if self.all {
            Tracee::Running(Target::All)
        } else {
            return Ok(None);
        }))
    }

    pub fn required(&self) -> Result<Tracee> {
        let usage =
            || Usage("say what to trace: -p PID, -t TID, --cgroup PATH, -a, or -- COMMAND".into());
        Ok(self.tracee()?.ok_or_else(usage)?)
    }
}
