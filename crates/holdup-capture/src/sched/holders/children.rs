//! Which children a parent waits for.

use std::fs;

use holdup_model::{Blocker, Holders, Pid};

use super::calls::Children;
use super::look::Threads;
use super::wire::ThreadSight;
use super::{Awaited, Finding, processes};

pub fn resolve(waiter: &ThreadSight, wanted: Children, threads: &Threads) -> Finding {
    let own_groups = || groups(waiter.process());
    let group = match wanted {
        Children::Group(0) => own_groups().last().copied(),
        Children::Group(group) => Some(group),
        _ => None,
    };
    // The waiter's number for a group is the one at the depth of its own PID namespace.
    let depth = group.map_or(0, |_| own_groups().len().saturating_sub(1));
    let is_wanted = |child: &&ThreadSight| match wanted {
        Children::Any => true,
        Children::One(id) => child.parents_id == id,
        Children::Group(_) => groups(child.process()).get(depth).copied() == group,
    };
    let holders = processes(threads.below(waiter.process()).filter(is_wanted).map(|it| it.pid));
    let only = match &holders {
        Holders::Processes(pids) if matches!(wanted, Children::One(_)) => Some(pids[0]),
        _ => None,
    };
    // Another thread of the parent could start one more.
    let is_open_to_others =
        !matches!(wanted, Children::One(_)) && threads.of_process(waiter.process()).len() > 1;
    let blocker = Blocker { holders, is_open_to_others, ..Blocker::default() };
    Finding { blocker, awaited: Awaited::Child(only) }
}

/// A process's group in each PID namespace that it is in, from ours inwards.
fn groups(pid: Pid) -> Vec<u32> {
    let status = fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let line = status.lines().find_map(|line| line.strip_prefix("NSpgid:")).unwrap_or_default();
    line.split_whitespace().filter_map(|number| number.parse().ok()).collect()
}
