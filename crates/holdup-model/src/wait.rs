//! Time off the CPU, and what ended it.

use crate::{Name, Nanos, StackId, Tid, WakeContext, Waker};

/// A sum of waits that are alike.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Waits {
    pub time: Nanos,
    pub count: u64,
    pub comm: Name,
    pub tid: Option<Tid>,
    pub stack: StackId,
    pub end: WaitEnd,
    /// They were under way when the trace began, so they were longer than their time says.
    pub began_before: bool,
}

impl Waits {
    /// The innermost frame of a wait that began before the trace.
    pub const BEGAN_BEFORE: &str = "[began before the trace]";
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum WaitEnd {
    /// By this thread, or by an interrupt that landed on it.
    Woken(Waker, WakeContext),
    /// It was runnable all along.
    Preempted,
    /// It was still waiting when the trace ended.
    Open,
    /// The wakeup was not seen.
    Unseen,
}

impl WaitEnd {
    /// The names that stand in for a waker.
    pub const PREEMPTED: &str = "[preempted]";
    pub const OPEN: &str = "[waiting]";
    pub const UNSEEN: &str = "[unknown]";
}
