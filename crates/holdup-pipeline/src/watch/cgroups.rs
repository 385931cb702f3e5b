//! The cgroup of each traced thread, which must be known even if the thread is gone by the period's end.

use holdup_model::{Event, EventKind, Name, TaskState, Tid};
use rustc_hash::FxHashMap;

struct Member {
    cgroup: Option<Name>,
    is_dead: bool,
}

#[derive(Default)]
pub struct Cgroups(FxHashMap<Tid, Member>);

/// The path in the v2 hierarchy.
fn read(tid: Tid) -> Option<Name> {
    let lines = std::fs::read(format!("/proc/{tid}/cgroup")).ok()?;
    let path = lines.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(b"0::"))?;
    Some(Name::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)))
}

impl Cgroups {
    pub fn event(&mut self, event: &Event) {
        match event.kind {
            EventKind::Traced { .. } => {
                let cgroup = read(event.tid).or_else(|| self.known(event.tid));
                self.0.insert(event.tid, Member { cgroup, is_dead: false });
            }
            EventKind::Fork { child } => {
                let cgroup = read(child).or_else(|| self.known(event.tid));
                self.0.insert(child, Member { cgroup, is_dead: false });
            }
            // A launcher moves a process and then calls exec.
            EventKind::Named { .. } => _ = self.of(event.tid),
            EventKind::Switch { state: TaskState::Dead, .. } => {
                self.0.entry(event.tid).and_modify(|member| member.is_dead = true);
            }
            _ => {}
        }
    }

    fn known(&self, tid: Tid) -> Option<Name> {
        self.0.get(&tid)?.cgroup.clone()
    }

    /// Where the thread is now, or where it was last seen.
    pub fn of(&mut self, tid: Tid) -> Option<Name> {
        let member = self.0.get_mut(&tid)?;
        if !member.is_dead {
            member.cgroup = read(tid).or(member.cgroup.take());
        }
        member.cgroup.clone()
    }

    /// For when all of their time has been charged.
    pub fn forget_dead(&mut self) {
        self.0.retain(|_, member| !member.is_dead);
    }
}
