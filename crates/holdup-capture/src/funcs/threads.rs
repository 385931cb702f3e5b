//! What /proc says about a process's threads.

use std::fs;

use holdup_model::{Pid, Tid};

fn status_field(id: u32, name: &str) -> Option<String> {
    let status = fs::read(format!("/proc/{id}/status")).ok()?;
    let value = |line: &str| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().to_owned());
    String::from_utf8_lossy(&status).lines().find_map(value)
}

pub(super) fn process_of(tid: Tid) -> Option<Pid> {
    status_field(tid.0, "Tgid")?.parse().ok().map(Pid)
}

/// A thread gives up its address space as it exits.
pub(super) fn has_address_space(tid: Tid) -> bool {
    status_field(tid.0, "VmSize").is_some()
}

/// The main thread, or if that has exited, the oldest that has not. Only such a thread's folder in
/// /proc shows the process's program, mappings and root.
pub fn live_thread(pid: Pid) -> Option<Tid> {
    let others = std::iter::once_with(|| fs::read_dir(format!("/proc/{pid}/task")));
    let others = others.flatten().flatten().flatten();
    let others = others.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    std::iter::once(pid.0).chain(others).map(Tid).find(|&tid| has_address_space(tid))
}
