//! The threads of a trace and the ways in which their waits ended, each under a small id.
//!
//! A tid that is used again is a new thread.

use holdup_model::{LockId, Name, Pid, StackId, Stacks, Tid, Timestamp, WakeContext};
use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use crate::waker::Source;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ThreadId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct NameId(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct WakeId(pub u32);

impl ThreadId {
    /// The idle tasks of all CPUs. It is never traced.
    pub const IDLE: Self = Self(0);

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

pub(crate) struct Thread {
    pub tid: Tid,
    pub pid: Option<Pid>,
    /// Each from its time on. Never empty; the first also holds before its time.
    names: Vec<(Timestamp, NameId)>,
    /// The only name so far is a stand-in, or the parent's.
    unnamed: bool,
    pub command: Option<Name>,
    /// Who forked it, and when.
    pub birth: Option<(ThreadId, Timestamp)>,
}

impl Thread {
    /// Which of its names it had just after `time`.
    pub fn name_at(&self, time: Timestamp) -> NameId {
        let later = self.names.partition_point(|&(since, _)| since <= time);
        self.names[later.saturating_sub(1)].1
    }

    pub fn last_name(&self) -> NameId {
        self.name_at(Timestamp(u64::MAX))
    }

    /// Whether it changed its name in the trace, as a process does at exec.
    pub fn was_renamed(&self) -> bool {
        self.names.len() > 1
    }

    pub fn names(&self) -> impl Iterator<Item = NameId> {
        self.names.iter().map(|&(_, name)| name)
    }
}

/// How a wait ended.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Wake {
    /// It outlasted the trace.
    Pending,
    /// The thread ran again, but the trace does not show why.
    Unseen,
    By {
        thread: ThreadId,
        context: WakeContext,
        stack: StackId,
        lock: Option<LockId>,
    },
}

/// A `Wake`, with bystanders told from wakers.
#[derive(Clone, Debug)]
pub(crate) enum Origin {
    Pending,
    Unseen,
    Thread { thread: ThreadId, stack: StackId },
    Interrupt { source: Source, label: Name },
}

pub(crate) struct Roster {
    pub threads: Vec<Thread>,
    names: IndexSet<Name, FxBuildHasher>,
    wakes: IndexSet<Wake, FxBuildHasher>,
}

impl Default for Roster {
    fn default() -> Self {
        let mut roster =
            Self { threads: Vec::new(), names: IndexSet::default(), wakes: IndexSet::default() };
        let idle = roster.add(Tid::IDLE);
        roster.rename(idle, Timestamp(0), &"[idle]".into());
        roster
    }
}

impl Roster {
    pub fn add(&mut self, tid: Tid) -> ThreadId {
        let names = vec![(Timestamp(0), self.intern(&format!("[tid {tid}]").into()))];
        self.threads.push(Thread {
            tid,
            pid: None,
            names,
            unnamed: true,
            command: None,
            birth: None,
        });
        ThreadId(self.threads.len() as u32 - 1)
    }

    pub fn forked(&mut self, child: ThreadId, parent: ThreadId, time: Timestamp) {
        let name = self.thread(parent).last_name();
        let child = &mut self.threads[child.index()];
        child.birth = Some((parent, time));
        if child.unnamed {
            child.names[0].1 = name;
        }
        child.unnamed = child.names == [(Timestamp(0), name)];
    }

    /// The name that a new thread gives itself holds from its birth. Returns whether the name is new.
    pub fn rename(&mut self, id: ThreadId, time: Timestamp, name: &Name) -> bool {
        let name = self.intern(name);
        let thread = &mut self.threads[id.index()];
        if thread.last_name() == name {
            return false;
        }
        if std::mem::take(&mut thread.unnamed) {
            thread.names[0].1 = name;
        } else {
            thread.names.push((time, name));
        }
        true
    }

    fn intern(&mut self, name: &Name) -> NameId {
        let known = self.names.get_index_of(name);
        NameId(known.unwrap_or_else(|| self.names.insert_full(name.clone()).0) as u32)
    }

    pub fn add_wake(&mut self, wake: Wake) -> WakeId {
        WakeId(self.wakes.insert_full(wake).0 as u32)
    }

    pub fn thread(&self, id: ThreadId) -> &Thread {
        &self.threads[id.index()]
    }

    pub fn ids(&self) -> impl Iterator<Item = ThreadId> + use<> {
        (1..self.threads.len() as u32).map(ThreadId)
    }

    pub fn name(&self, id: NameId) -> &Name {
        &self.names[id.0 as usize]
    }

    pub fn wake(&self, id: WakeId) -> &Wake {
        &self.wakes[id.0 as usize]
    }

    /// The lock that the woken thread waited for.
    pub fn lock(&self, id: WakeId) -> Option<LockId> {
        match *self.wake(id) {
            Wake::By { lock, .. } => lock,
            _ => None,
        }
    }

    /// In the order of the wakes' ids.
    pub fn origins(&self, stacks: &Stacks) -> Vec<Origin> {
        let origin = |wake: &Wake| match *wake {
            Wake::Pending => Origin::Pending,
            Wake::Unseen => Origin::Unseen,
            Wake::By { thread, ref context, stack, .. } => {
                let comm = self.name(self.thread(thread).last_name());
                let source = match Source::of(stacks, stack, context, comm) {
                    // An idle CPU wakes nobody of its own accord.
                    Source::Thread if thread == ThreadId::IDLE => Source::Irq(Name::default()),
                    source => source,
                };
                match source.label() {
                    Some(label) => Origin::Interrupt { source, label },
                    None => Origin::Thread { thread, stack },
                }
            }
        };
        self.wakes.iter().map(origin).collect()
    }
}
