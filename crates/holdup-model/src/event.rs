//! Scheduler events: what live runs, recordings and other tools' traces all become.

use crate::{Cpu, Name, Nanos, Pid, StackId, Stacks, TaskState, Tid, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub time: Timestamp,
    pub cpu: Cpu,
    /// The thread that was on the CPU.
    pub tid: Tid,
    pub kind: EventKind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EventKind {
    /// `tid` left the CPU to `next`. The stack is `tid`'s.
    Switch { next: Tid, state: TaskState, stack: StackId },
    /// `tid`, or an interrupt that landed on it, began to wake `target`.
    /// This can come just before the target's own switch-out.
    Waking { target: Tid, context: WakeContext, stack: StackId },
    /// `tid` made a thread or process, which is runnable from now on.
    Fork { child: Tid },
    /// What `tid` is called from now on. Sent before its first event, and on every change.
    Named { pid: Option<Pid>, comm: Name },
    /// `tid` was running here, which stands for `period` of CPU time.
    Sample { stack: StackId, period: Nanos },
    /// Events are missing before this one, so nothing may be paired across it.
    Lost { count: u64 },
}

/// Where a wakeup came from, as far as the source says. The waker's stack may say more.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum WakeContext {
    /// Not an interrupt, or the source cannot tell.
    Task,
    /// A hardware interrupt, with its handler's name where known.
    Irq(Option<Name>),
    /// A softirq, with its name (`NET_RX`, `TIMER`) where known.
    Softirq(Option<Name>),
}

/// Takes events in time order.
///
/// In a live run, user frames get their names only after the last event, so keep the `StackId`
/// and look at it when finishing. Kernel frames are named from the start.
pub trait Sink {
    fn event(&mut self, event: &Event, stacks: &Stacks);
}

impl Sink for Vec<Event> {
    fn event(&mut self, event: &Event, _: &Stacks) {
        self.push(event.clone());
    }
}
