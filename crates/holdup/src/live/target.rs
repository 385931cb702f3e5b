//! TARGET on the command line, checked before anything is traced.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use holdup_capture::Target;
use holdup_model::{Pid, Tid};

use crate::exit::Usage;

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

pub enum Subject {
    Running(Target),
    Command(Vec<OsString>),
}

impl TargetArgs {
    /// `None` if no target was given.
    pub fn subject(&self) -> Result<Option<Subject>> {
        let target = if !self.command.is_empty() {
            return Ok(Some(Subject::Command(self.command.clone())));
        } else if !self.pid.is_empty() {
            Target::Processes(self.pid.iter().map(|&id| process(id)).collect::<Result<_>>()?)
        } else if !self.tid.is_empty() {
            let thread = |&id| owner(id, "thread").map(|_| Tid(id));
            Target::Threads(self.tid.iter().map(thread).collect::<Result<_>>()?)
        } else if let Some(path) = &self.cgroup {
            Target::Cgroup(cgroup(path)?)
        } else if self.all {
            Target::All
        } else {
            return Ok(None);
        };
        Ok(Some(Subject::Running(target)))
    }

    pub fn required(&self) -> Result<Subject> {
        let usage =
            || Usage("say what to trace: -p PID, -t TID, --cgroup PATH, -a, or -- COMMAND".into());
        Ok(self.subject()?.ok_or_else(usage)?)
    }
}

fn process(id: u32) -> Result<Pid> {
    let owner = owner(id, "process")?;
    ensure!(
        owner == id,
        "{id} is a thread of process {owner}; use -t {id} for the thread or -p {owner} for the process"
    );
    Ok(Pid(id))
}

/// The process that a live thread belongs to.
fn owner(id: u32, noun: &str) -> Result<u32> {
    let status =
        Status::of(id).with_context(|| format!("there is no {noun} {id}; it may have exited"))?;
    let only_a_zombie =
        status.is_dead() && (noun == "thread" || status.field("Threads") == Some("1"));
    ensure!(!only_a_zombie, "{noun} {id} has exited");
    let owner = status.field("Tgid").and_then(|id| id.parse().ok());
    owner.with_context(|| format!("/proc/{id}/status names no process"))
}

pub(super) struct Status(String);

impl Status {
    pub fn of(id: u32) -> Option<Self> {
        let bytes = fs::read(format!("/proc/{id}/status")).ok()?;
        Some(Self(String::from_utf8_lossy(&bytes).into_owned()))
    }

    fn field(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
    }

    pub fn is_dead(&self) -> bool {
        self.field("State").is_some_and(|state| state.starts_with(['Z', 'X']))
    }
}

/// Takes a folder, or a cgroup's name as /proc/PID/cgroup gives it.
fn cgroup(path: &Path) -> Result<PathBuf> {
    let name = path.strip_prefix("/").unwrap_or(path);
    let roots = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"].map(|root| Path::new(root).join(name));
    let is_v2 = |folder: &PathBuf| folder.join("cgroup.controllers").exists();
    match [path.to_owned()].into_iter().chain(roots).find(is_v2) {
        Some(folder) => Ok(folder),
        None if path.join("tasks").exists() => {
            bail!(
                "{} is a cgroup v1 folder; give the folder of the v2 hierarchy, or use -p",
                path.display()
            )
        }
        None => bail!(
            "there is no cgroup {}; /proc/PID/cgroup names a process's cgroup",
            path.display()
        ),
    }
}
