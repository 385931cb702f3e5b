//! What is to be traced, checked before anything is.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use holdup_capture::Target;
use holdup_model::{Pid, Tid};
use rustc_hash::FxHashMap;

pub enum Tracee {
    Running(Target),
    /// A command that is yet to be launched.
    Command(Vec<OsString>),
}

impl Tracee {
    pub fn processes(ids: &[u32]) -> Result<Self> {
        let pids = ids.iter().map(|&id| process(id)).collect::<Result<_>>()?;
        Ok(Self::Running(Target::Processes(pids)))
    }

    pub fn threads(ids: &[u32]) -> Result<Self> {
        let tids = ids.iter().map(|&id| thread(id)).collect::<Result<_>>()?;
        Ok(Self::Running(Target::Threads(tids)))
    }

    /// Takes a folder, or a cgroup's name as /proc/PID/cgroup gives it.
    pub fn cgroup(path: &Path) -> Result<Self> {
        Ok(Self::Running(Target::Cgroup(cgroup_folder(path)?)))
    }
}

/// The processes below these, without holdup and what it has started.
pub fn descendants(ancestors: &[Pid]) -> Vec<Pid> {
    if ancestors.is_empty() {
        return Vec::new();
    }
    let mut children = FxHashMap::<u32, Vec<u32>>::default();
    for id in fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
    {
        let status = Status::of(id).filter(|status| {
            id != std::process::id() && (!status.is_dead() || status.has_siblings())
        });
        if let Some(parent) = status.and_then(|status| status.field("PPid")?.parse().ok()) {
            children.entry(parent).or_default().push(id);
        }
    }
    let (mut found, mut unvisited) = (Vec::new(), ancestors.to_vec());
    while let Some(parent) = unvisited.pop() {
        let below = children.remove(&parent.0).into_iter().flatten().map(Pid);
        let below: Vec<_> = below.filter(|pid| !ancestors.contains(pid)).collect();
        found.extend(&below);
        unvisited.extend(below);
    }
    found
}

/// Checks that the id is that of a running process.
pub fn process(id: u32) -> Result<Pid> {
    let status =
        Status::of(id).with_context(|| format!("there is no process {id}; it may have exited"))?;
    // A main thread that has exited stays a zombie for as long as other threads run.
    ensure!(!status.is_dead() || status.has_siblings(), "process {id} has exited");
    let owner = status.process().with_context(|| format!("/proc/{id}/status names no process"))?;
    ensure!(
        owner == id,
        "{id} is a thread of process {owner}; use -t {id} for the thread or -p {owner} for the process"
    );
    Ok(Pid(id))
}

fn thread(id: u32) -> Result<Tid> {
    let status =
        Status::of(id).with_context(|| format!("there is no thread {id}; it may have exited"))?;
    if status.is_dead() && status.has_siblings() && status.process() == Some(id) {
        bail!("thread {id} has exited; use -p {id} for the threads that its process still has");
    }
    ensure!(!status.is_dead(), "thread {id} has exited");
    Ok(Tid(id))
}

/// The kernel's `PF_` flags of a thread.
pub(super) fn task_flags(id: u32) -> Option<u64> {
    let stat = fs::read(format!("/proc/{id}/stat")).ok()?;
    // The name before the fields may hold anything, parentheses too.
    let fields = stat.rsplit(|&byte| byte == b')').next()?;
    str::from_utf8(fields).ok()?.split_whitespace().nth(6)?.parse().ok()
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

    fn process(&self) -> Option<u32> {
        self.field("Tgid")?.parse().ok()
    }

    fn has_siblings(&self) -> bool {
        self.field("Threads") != Some("1")
    }

    pub fn is_dead(&self) -> bool {
        self.field("State").is_some_and(|state| state.starts_with(['Z', 'X']))
    }
}

fn cgroup_folder(path: &Path) -> Result<PathBuf> {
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
