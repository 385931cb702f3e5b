//! TARGET on the command line.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, bail};
use holdup_capture::Target;
use holdup_model::Pid;
use holdup_pipeline::Usage;
use holdup_pipeline::live::{Tracee, process};

#[derive(clap::Args)]
#[command(next_help_heading = "Target")]
#[command(group = clap::ArgGroup::new("target").args(["pid", "tid", "cgroup", "all"]))]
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
    #[arg(last = true, value_name = "CMD", conflicts_with_all = ["tid", "cgroup", "all"])]
    pub command: Vec<OsString>,
}

impl TargetArgs {
    /// `None` if no target was given.
    pub fn tracee(&self) -> Result<Option<Tracee>> {
        if !self.command.is_empty() && !self.pid.is_empty() {
            bail!(Usage(
                "-p cannot be used with a command here; only why, requests and record trace both"
                    .into()
            ));
        }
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

    /// The target, and the processes to trace beside it if it is a command.
    pub fn with_others(&self) -> Result<(Tracee, Vec<Pid>)> {
        if self.command.is_empty() {
            return Ok((self.required()?, Vec::new()));
        }
        Ok((
            Tracee::Command(self.command.clone()),
            self.pid.iter().map(|&id| process(id)).collect::<Result<_>>()?,
        ))
    }

    pub fn required(&self) -> Result<Tracee> {
        let usage =
            || Usage("say what to trace: -p PID, -t TID, --cgroup PATH, -a, or -- COMMAND".into());
        Ok(self.tracee()?.ok_or_else(usage)?)
    }
}
