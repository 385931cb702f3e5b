//! What there is to say about the threads that are blocked at the end.

use std::cmp::Reverse;
use std::sync::Arc;

use holdup_model::{CommandLine, Connection, Name, Nanos, Pid, StackId, TaskState, Tid};

use crate::why::WaitedOn;

/// A thread that is still blocked at the end.
#[derive(Clone, Debug)]
pub struct Hang {
    pub comm: Name,
    pub tid: Tid,
    pub pid: Option<Pid>,
    pub state: TaskState,
    pub length: Nanos,
    /// It was never seen to run, so the wait is longer than `length`.
    pub throughout: bool,
    pub command: Option<CommandLine>,
    pub on: Option<WaitedOn>,
    pub stack: StackId,
    pub suspicion: Suspicion,
    pub is_subject: bool,
    /// It is in a subject's process or chain, or the user chose no subject.
    pub is_related: bool,
    /// Some of the threads that can end the wait, the most suspect first.
    pub holders: Vec<Arc<Party>>,
    /// Itself, its first holder, that one's, and so on. It is empty if the thread was not examined.
    pub chain: Vec<Arc<Party>>,
    /// The chain's last thread is held up by this earlier one.
    pub comes_back_to: Option<Arc<Party>>,
}

impl Hang {
    pub(in crate::why) fn rank(&self) -> impl Ord + use<> {
        (!self.is_related, self.suspicion, !self.is_subject, Reverse(self.length), self.tid)
    }
}

/// How likely a wait is to be the trouble, from most to least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Suspicion {
    Deadlocked,
    /// Only threads that are deadlocked, or behind a deadlock themselves, could end it.
    BehindDeadlock,
    /// Its chain ends at a lock whose taker has gone, or is in another process since a fork.
    Abandoned,
    /// Its chain ends at a thread that is stopped.
    Stopped,
    Uninterruptible,
    Lock,
    /// It waits for somebody in particular.
    Held,
    Other,
    Idle,
}

/// An examined thread: a waiter, a holder or both.
#[derive(Debug)]
pub struct Party {
    pub comm: Name,
    pub tid: Tid,
    pub pid: Pid,
    pub command: Option<CommandLine>,
    pub activity: Activity,
    pub on: Option<WaitedOn>,
    pub stack: StackId,
    pub held: Held,
    /// Its lock was taken in this process, or in one that has gone if it is 0, and came by a fork.
    pub inherited_from: Option<Pid>,
    pub connection: Option<Connection>,
    pub can_time_out: bool,
    pub is_deadlocked: bool,
}

/// From the most suspect to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
    Stopped,
    /// On a disk, or for a lock of the kernel's.
    Uninterruptible,
    Running,
    /// On a timer.
    Sleeping,
    Blocked,
    /// In a wait that is usually for new work.
    Idle,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Held {
    Unknown,
    /// Any of this many threads can end the wait.
    By(usize),
    /// The object does not store one.
    NoOwner,
    /// Their number is 0 where it is not known.
    Readers(u32),
    /// By a thread that does not exist, which had this id in the waiter's own PID namespace.
    Absent(Tid),
    Changing,
}

/// Each thread waits for the next, and the last for the first.
#[derive(Clone, Debug)]
pub struct Deadlock(pub Vec<Arc<Party>>);
