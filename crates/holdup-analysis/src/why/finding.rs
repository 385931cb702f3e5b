//! What `why` finds.

use holdup_model::{CommandLine, Cpu, Name, Nanos, ObjectKind, Pid, Profile, StackId, Tid, Waker};

use super::{Deadlock, Hang, Query};
use crate::sched::{Span, ThreadId};

#[derive(Clone, Debug)]
pub struct Why {
    pub query: Query,
    /// The whole trace.
    pub traced: Span,
    /// The part that was asked about.
    pub span: Span,
    /// Subjects first, then longest first. There is at least one subject.
    pub threads: Vec<ThreadTimes>,
    /// Neither the user nor the trace named a subject.
    pub guessed: bool,
    /// Largest first. They add up to the subjects' wall time.
    pub causes: Vec<Cause>,
    /// The same time in full detail: each stack runs from the subject through the whole chain.
    pub profile: Profile,
    /// The worst, longest first.
    pub stalls: Vec<Stall>,
    /// All that are as long as the query's minimum.
    pub stall_count: u64,
    /// The most suspect first.
    pub hangs: Vec<Hang>,
    pub deadlocks: Vec<Deadlock>,
    /// There were too many distinct chains, so some lack their middle.
    pub shortened: bool,
    /// There were too many objects or command lines, so some links lack theirs.
    pub lacks_details: bool,
    /// How many events turned out to be missing, besides those that the trace counts itself.
    pub uncounted: u64,
    /// How many traces were merged into it.
    pub traces: usize,
    /// With `--busy`: how many threads were left out, because they have no wait for new work and mostly sleep.
    pub sleepers: usize,
    /// The longest stall, however short. A wait for new work counts too, though it is not listed.
    pub longest: Nanos,
    pub(super) subjects: Vec<(ThreadId, Vec<Span>)>,
}

impl Why {
    pub fn subjects(&self) -> &[ThreadTimes] {
        &self.threads[..self.threads.partition_point(|thread| thread.is_subject)]
    }

    /// The part of the total in which the subjects waited for new work.
    pub fn idle(&self) -> Nanos {
        self.causes.iter().filter(|cause| cause.idle).map(|cause| cause.time).sum()
    }

    pub fn total(&self) -> Nanos {
        self.subjects().iter().map(ThreadTimes::wall).sum()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ThreadTimes {
    pub comm: Name,
    pub tid: Tid,
    pub pid: Option<Pid>,
    pub command: Option<CommandLine>,
    pub is_subject: bool,
    pub running: Nanos,
    pub runnable: Nanos,
    pub blocked: Nanos,
}

impl ThreadTimes {
    pub fn wall(&self) -> Nanos {
        self.running + self.runnable + self.blocked
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CauseKind {
    Running,
    Runnable,
    Timer,
    Disk,
    Net,
    Irq,
    /// A waker that was not traced.
    Outside,
    Unknown(Unknown),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Unknown {
    /// The wait outlasted the trace.
    StillBlocked,
    /// The trace lacks the wakeup.
    NoWakeup,
    /// Events were lost meanwhile.
    Lost,
    /// An event loop waited for several things, and the trace cannot say which of them mattered.
    Ambiguous,
}

/// What more there is to say than a cause's kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Detail {
    Timeout,
    Late,
    Throttled,
    PageFault,
    Reclaim,
    Compaction,
    MemoryLimit,
    DirtyPages,
    Gc,
}

impl Detail {
    /// As in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Timeout => "timeout",
            Self::Late => "late",
            Self::Throttled => "throttled",
            Self::PageFault => "page_fault",
            Self::Reclaim => "reclaim",
            Self::Compaction => "compaction",
            Self::MemoryLimit => "memory_limit",
            Self::DirtyPages => "dirty_pages",
            Self::Gc => "gc",
        }
    }
}

impl CauseKind {
    /// As in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Runnable => "runnable",
            Self::Timer => "timer",
            Self::Disk => "disk",
            Self::Net => "net",
            Self::Irq => "irq",
            Self::Outside => "outside",
            Self::Unknown(_) => "unknown",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cause {
    pub time: Nanos,
    pub kind: CauseKind,
    pub detail: Option<Detail>,
    /// The subject was waiting for new work.
    pub idle: bool,
    /// The subject was at work on another request than the one that is explained.
    pub for_other: bool,
    /// A rule, and not a wakeup, led to it or to a part of it.
    pub inferred: bool,
    /// How often the wait timed out.
    pub timeouts: u64,
    /// How many runs of a program it sums, where that is many.
    pub runs: Option<usize>,
    /// The process of a waker that was not traced.
    pub by_pid: Option<Pid>,
    /// From the subject to the thread that ran or waited. Never empty. Where a cause sums several
    /// stacks, these are the ones with the most time.
    pub chain: Vec<Link>,
    /// Who had the CPU, what delayed the timer, or the waker where the chain ends at one.
    pub by: Option<Waker>,
    /// For running code, the innermost functions of its samples, largest first.
    pub hottest: Vec<(Name, Nanos)>,
}

impl Cause {
    /// As in JSON.
    pub fn detail_name(&self) -> Option<&'static str> {
        if self.for_other { Some("other_request") } else { self.detail.map(Detail::name) }
    }

    pub fn end(&self) -> &Link {
        self.chain.last().expect("a chain starts with its subject")
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Link {
    pub comm: Name,
    /// Unless the link stands for several threads of that name.
    pub tid: Option<Tid>,
    pub command: Option<CommandLine>,
    pub on: Option<WaitedOn>,
    pub stack: StackId,
    /// It did not exist yet: the next link is the thread that went on to start it.
    pub unborn: bool,
}

/// The object of a wait. Where waits on several are summed, it is the one with the most time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WaitedOn {
    pub kind: ObjectKind,
    pub name: Name,
    /// Its part of the time, unless that is all of it.
    pub part: Option<Nanos>,
    /// How many other objects there were.
    pub others: usize,
}

impl WaitedOn {
    pub(super) fn whole(kind: ObjectKind, name: Name) -> Self {
        Self { kind, name, part: None, others: 0 }
    }

    /// Whether the name means something to the user, and is not just a number of this run.
    pub fn has_lasting_name(&self) -> bool {
        super::objects::has_lasting_name(self.kind, &self.name)
    }
}

#[derive(Clone, Debug)]
pub struct Stall {
    pub comm: Name,
    pub tid: Tid,
    pub span: Span,
    /// Largest first. They add up to the stall's length.
    pub causes: Vec<Cause>,
    /// The sections that overlap it, longest first.
    pub irqs_off: Vec<IrqsOff>,
}

#[derive(Clone, Debug)]
pub struct IrqsOff {
    pub span: Span,
    pub cpu: Cpu,
    pub comm: Name,
    pub stack: StackId,
}
