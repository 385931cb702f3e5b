//! Scheduler events: what live runs, recordings and other tools' traces all become.

use std::sync::Arc;

use crate::{
    CommandLine, Cpu, Examined, Name, Nanos, Pid, StackId, Stacks, TaskState, Tid, Timestamp,
    Traffic, WaitObject,
};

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
    /// `tid` left the CPU to `next`. The stack is `tid`'s, and the object is what it waits on.
    /// It is `quiet` if it is known to have sent and written nothing since its last wait.
    Switch {
        next: Tid,
        state: TaskState,
        stack: StackId,
        object: Option<Arc<WaitObject>>,
        quiet: bool,
    },
    /// `tid`, or an interrupt that landed on it, began to wake `target`.
    /// This can come just before the target's own switch-out.
    Waking { target: Tid, context: WakeContext, stack: StackId, intake: Intake },
    /// The timer that is about to wake `tid` was due then. After a long delay, the stack is that of
    /// the timer's interrupt with the code beneath it, unless another timer's handler took the time.
    TimerDue { due: Timestamp, stack: StackId, behind_timer: bool },
    /// When `tid` last sent on the descriptor that ends its open or latest wait, and its intake then.
    Asked { at: Timestamp, intake: Intake },
    /// `tid` is about to get a CPU. Its cgroup's quota held it back for this time, or a part of it.
    Throttled { from: Timestamp, to: Timestamp, cgroup: Arc<WaitObject> },
    /// `tid` made a thread or process, which is runnable from now on.
    Fork { child: Tid },
    /// What `tid` is called from now on. Sent before its first event, and on every change.
    /// A live run repeats it every second for a thread that is not traced, so those can be forgotten.
    Named { pid: Option<Pid>, comm: Name },
    /// `tid` was running here, which stands for `period` of CPU time.
    Sample { stack: StackId, period: Nanos },
    /// Events are missing before this one, so nothing may be paired across it.
    Lost { count: u64 },
    /// The first event of a source that traces chosen threads: those that are announced as
    /// `Traced`, and those that they `Fork`. Without it, every thread counts as traced.
    Begin { subject: Option<Tid> },
    /// `tid` is traced from now on. It was found in this state, or on a CPU if there is none.
    Traced { state: Option<TaskState>, stack: StackId, object: Option<Arc<WaitObject>> },
    /// What `tid`'s open or latest wait turned out to be on, such as the descriptor that ended a poll.
    WaitedOn { object: Arc<WaitObject> },
    /// `tid` has been on this CPU since then, but the kernel did not report that switch.
    Resumed { since: Timestamp },
    /// The command line or title of `tid`'s process, from now on.
    Command(CommandLine),
    /// `tid`, which is not traced, had the CPU from `from` to `to`. These come late, but in order
    /// and before the CPU's next `Switch`.
    Ran { from: Timestamp, to: Timestamp },
    /// Interrupts were off on this CPU for `length`, until now. The stack shows where that ended.
    IrqsOff { length: Nanos, stack: StackId },
    /// A system call of `tid` has ended. In older recordings, these are in order only among themselves.
    Syscall(Box<EndedCall>),
    /// System calls are missing. The scheduler's events are not affected. Only older recordings have this.
    LostCalls { count: u64 },
    /// `tid` was looked at after the last of the scheduler's events. It need not be traced.
    Examined(Box<Examined>),
    /// Only where requests were asked for.
    Traffic(Traffic),
    /// Tracing stopped.
    End,
}

impl EventKind {
    pub fn stack_mut(&mut self) -> Option<&mut StackId> {
        match self {
            Self::Switch { stack, .. }
            | Self::Waking { stack, .. }
            | Self::TimerDue { stack, .. }
            | Self::Sample { stack, .. }
            | Self::Traced { stack, .. }
            | Self::IrqsOff { stack, .. } => Some(stack),
            Self::Syscall(call) => Some(&mut call.stack),
            Self::Examined(thread) => Some(&mut thread.stack),
            _ => None,
        }
    }
}

/// A system call without its arguments, which may hold secrets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EndedCall {
    pub name: Name,
    pub comm: Name,
    pub length: Nanos,
    /// The error's name, if it failed.
    pub error: Option<Name>,
    /// Cut by an end of the trace.
    pub partial: bool,
    pub stack: StackId,
}

/// What an event loop has taken in since it last slept. It shows whether that wakeup can be the
/// reason for what the loop does now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Intake {
    /// The thread is no event loop, or the source does not say.
    #[default]
    Unknown,
    Nothing,
    OneDescriptor,
    /// It has read from several descriptors, or has answered the one that it read from.
    More,
}

impl Intake {
    /// In the order of their numbers in the hooks and in recordings.
    pub const ALL: [Self; 4] = [Self::Unknown, Self::Nothing, Self::OneDescriptor, Self::More];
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
/// A user frame may get its name after the event that uses it. Kernel frames are named from the start.
pub trait Sink {
    fn event(&mut self, event: &Event, stacks: &Stacks);
}

impl Sink for Vec<Event> {
    fn event(&mut self, event: &Event, _: &Stacks) {
        self.push(event.clone());
    }
}
