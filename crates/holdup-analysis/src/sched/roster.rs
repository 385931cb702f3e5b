//! The threads of a trace, what they waited on and how their waits ended, each under a small id.
//!
//! A tid that is used again is a new thread.

use std::num::NonZeroU32;
use std::sync::Arc;

use holdup_model::{
    CommandLine, Intake, Name, ObjectKind, Pid, StackId, Stacks, Tid, Timestamp, WaitObject,
    WakeContext,
};
use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::segment::COMMAND_BITS;
use crate::waker::Source;

/// A server can go through any number of connections. Past this many objects, or as many command
/// lines, new ones are left out.
const MAX_DETAILS: usize = 250_000;
const _: () = assert!(MAX_DETAILS < 1 << COMMAND_BITS);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ThreadId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct NameId(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct WakeId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ObjectId(pub NonZeroU32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct CommandId(pub NonZeroU32);

/// An object, with the thread that it stands for if it is a child or a thread that the trace knows.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Waited {
    pub object: Arc<WaitObject>,
    pub thread: Option<ThreadId>,
}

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
    /// Its latest.
    pub command: Option<CommandId>,
    /// Who forked it, and when.
    pub birth: Option<(ThreadId, Timestamp)>,
}

impl Thread {
    /// Which of its names it had just after `time`.
    pub fn name_at(&self, time: Timestamp) -> NameId {
        let later = self.names.partition_point(|&(since, _)| since <= time);
        self.names[later.saturating_sub(1)].1
    }

    /// Whether it is its process's first thread, as far as the trace says.
    pub fn is_main(&self) -> bool {
        self.pid.is_none_or(|pid| pid.0 == self.tid.0)
    }

    pub fn last_name(&self) -> NameId {
        self.names[self.names.len() - 1].1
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
        /// What it was called then.
        name: NameId,
        context: WakeContext,
        stack: StackId,
        intake: Intake,
        delay: Delay,
    },
}

/// What is known about a timer's long delay, as `EventKind::TimerDue` has it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Delay {
    pub stack: StackId,
    pub behind_timer: bool,
}

/// A `Wake`, with bystanders told from wakers.
#[derive(Clone, Debug)]
pub(crate) enum Origin {
    Pending,
    Unseen,
    Thread { thread: ThreadId, name: NameId, stack: StackId },
    Interrupt { source: Source, label: Name },
}

impl Origin {
    pub fn is_timer(&self) -> bool {
        matches!(self, Self::Interrupt { source: Source::Timer, .. })
    }
}

pub(crate) struct Roster {
    pub threads: Vec<Thread>,
    names: IndexSet<Name, FxBuildHasher>,
    wakes: IndexSet<Wake, FxBuildHasher>,
    objects: IndexSet<Waited, FxBuildHasher>,
    commands: IndexSet<CommandLine, FxBuildHasher>,
    renames: usize,
    /// Objects or command lines have been left out.
    pub lacks_details: bool,
}

impl Default for Roster {
    fn default() -> Self {
        let mut roster = Self {
            threads: Vec::new(),
            names: IndexSet::default(),
            wakes: IndexSet::default(),
            objects: IndexSet::default(),
            commands: IndexSet::default(),
            renames: 0,
            lacks_details: false,
        };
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
        let (name, command) = (self.thread(parent).last_name(), self.thread(parent).command);
        let child = &mut self.threads[child.index()];
        child.command = command;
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
            self.renames += 1;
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

    pub fn add_object(&mut self, waited: Waited) -> Option<ObjectId> {
        let id = add_detail(&mut self.objects, waited).map(ObjectId);
        self.lacks_details |= id.is_none();
        id
    }

    pub fn object(&self, id: ObjectId) -> &Waited {
        &self.objects[id.0.get() as usize - 1]
    }

    pub fn is_futex(&self, id: ObjectId) -> bool {
        matches!(
            self.object(id).object.kind,
            ObjectKind::Futex | ObjectKind::Lock | ObjectKind::Gil
        )
    }

    pub fn set_command(&mut self, id: ThreadId, command: &CommandLine) {
        let command = add_detail(&mut self.commands, command.clone()).map(CommandId);
        self.lacks_details |= command.is_none();
        self.threads[id.index()].command = command;
    }

    pub fn command(&self, id: CommandId) -> &CommandLine {
        &self.commands[id.0.get() as usize - 1]
    }

    /// How many things it holds, none of which it ever lets go.
    pub fn size(&self) -> usize {
        self.threads.len()
            + self.names.len()
            + self.wakes.len()
            + self.objects.len()
            + self.commands.len()
            + self.renames
    }

    /// In the order of the wakes' ids.
    pub fn origins(&self, stacks: &Stacks) -> Vec<Origin> {
        (0..self.wakes.len() as u32).map(|id| self.origin(WakeId(id), stacks)).collect()
    }

    pub fn origin(&self, id: WakeId, stacks: &Stacks) -> Origin {
        match *self.wake(id) {
            Wake::Pending => Origin::Pending,
            Wake::Unseen => Origin::Unseen,
            Wake::By { thread, name, ref context, stack, .. } => {
                let source = match Source::of(stacks, stack, context, self.name(name)) {
                    // An idle CPU wakes nobody of its own accord.
                    Source::Thread if thread == ThreadId::IDLE => Source::Irq(Name::default()),
                    source => source,
                };
                match source.label() {
                    Some(label) => Origin::Interrupt { source, label },
                    None => Origin::Thread { thread, name, stack },
                }
            }
        }
    }
}

/// Ids count from 1.
fn add_detail<T: Eq + std::hash::Hash>(
    all: &mut IndexSet<T, FxBuildHasher>,
    one: T,
) -> Option<NonZeroU32> {
    let index =
        if all.len() < MAX_DETAILS { all.insert_full(one).0 } else { all.get_index_of(&one)? };
    NonZeroU32::new(index as u32 + 1)
}
