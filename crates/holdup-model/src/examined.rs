//! What a look at a thread showed once the trace had ended: who can end the wait that it is in.

use std::sync::Arc;

use crate::{CommandLine, Name, Pid, StackId, TaskState, Tid, Timestamp, WaitObject};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Examined {
    pub pid: Pid,
    pub comm: Name,
    pub command: Option<CommandLine>,
    /// A thread on a CPU counts as runnable.
    pub state: TaskState,
    /// It is still in the wait that the trace saw begin then, so the trace has its stack.
    pub since: Option<Timestamp>,
    pub stack: StackId,
    pub object: Option<Arc<WaitObject>>,
    /// It ran between the first look and the last.
    pub has_moved: bool,
    pub blocker: Blocker,
}

/// What keeps a wait from ending.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Blocker {
    pub holders: Holders,
    pub evidence: Evidence,
    /// The lock was taken in this process, or in one that has gone if it is 0, and came here by a fork.
    pub inherited_from: Option<Pid>,
    pub can_time_out: bool,
    /// Others than the holders could end it too, as anyone can open a FIFO.
    pub is_open_to_others: bool,
    pub connection: Option<Connection>,
}

/// Any one of them can end the wait.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Holders {
    #[default]
    Unknown,
    Thread(Tid),
    /// Any thread of any of these.
    Processes(Vec<Pid>),
    /// Readers are not named. Their number is 0 where it is not known either.
    Readers(u32),
    /// The lock names this thread, by its id in the waiter's own PID namespace, and there is none.
    Absent(Tid),
    /// Two looks found different ones.
    Changing,
}

/// What the holders rest on. All but the first count only if the waiter's stack shows such a lock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Evidence {
    /// The kernel's own books, or several fields that agree.
    #[default]
    Certain,
    GlibcMutex,
    GlibcRwlock,
    KernelLock,
}

/// A TCP connection, from the waiter's side.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Connection {
    /// The kernel's number for it.
    pub state: u8,
    pub unsent: u32,
    pub unacknowledged: u32,
    pub retransmissions: u32,
    /// The server is on this machine, and has not accepted it yet.
    pub is_unaccepted: bool,
}

impl Connection {
    pub fn state_name(&self) -> &'static str {
        match self.state {
            1 => "established",
            2 => "syn_sent",
            3 => "syn_received",
            4 => "fin_wait_1",
            5 => "fin_wait_2",
            6 => "time_wait",
            7 => "closed",
            8 => "close_wait",
            9 => "last_ack",
            11 => "closing",
            _ => "unknown",
        }
    }
}
