//! Causes below the thread: what its kernel stack says about memory, and what delayed its timer.

use holdup_model::{FrameRole, Space, StackId, Stacks, Waker};

use super::Detail;
use super::frames::Marked;
use crate::latency::{culprit, interrupted};
use crate::sched::{Delay, Schedule, ThreadId, Wake, WakeId};

/// The first that fits holds: a cgroup's limit is met by reclaim, and a fault may need either.
const ROLES: [(FrameRole, Detail); 5] = [
    (FrameRole::MemoryLimit, Detail::MemoryLimit),
    (FrameRole::Compaction, Detail::Compaction),
    (FrameRole::Reclaim, Detail::Reclaim),
    (FrameRole::DirtyThrottle, Detail::DirtyPages),
    (FrameRole::PageFault, Detail::PageFault),
];

pub(super) struct Details([Marked; ROLES.len()]);

impl Details {
    pub fn new(stacks: &Stacks) -> Self {
        Self(ROLES.map(|(role, _)| Marked::new(stacks, |at| role.is_at(at))))
    }

    pub fn of_wait(&self, stack: StackId) -> Option<Detail> {
        self.0.iter().position(|marked| marked.has(stack)).map(|at| ROLES[at].1)
    }

    /// A fault that needs no wait is a minor one, and a part of the code that made it.
    pub fn of_running(&self, stack: StackId) -> Option<Detail> {
        self.of_wait(stack).filter(|&detail| detail != Detail::PageFault)
    }

    /// Whether the kernel is holding the thread back, so that whoever ends the wait is not its cause.
    pub fn ends_chain(&self, stack: StackId) -> bool {
        self.of_running(stack).is_some()
    }
}

/// What delayed a timer. Code is blamed only if the interrupt landed in the kernel, on a busy CPU.
pub(super) fn delayer(schedule: &Schedule, wake: WakeId, stacks: &Stacks) -> Waker {
    let label = |text: &str| Waker { comm: text.into(), tid: None, stack: StackId::EMPTY };
    let Wake::By { thread, name, delay: Delay { stack, behind_timer }, .. } =
        *schedule.roster.wake(wake)
    else {
        return label("[timer interrupt]");
    };
    let is_kernel = |beneath: &StackId| {
        stacks.walk(*beneath).next().is_some_and(|at| stacks.location(at).space == Space::Kernel)
    };
    match interrupted(stacks, stack) {
        _ if behind_timer => label("[another timer's handler]"),
        _ if stack == StackId::EMPTY || stacks.gap(stack).is_some() => label("[timer interrupt]"),
        // On PREEMPT_RT most timers run in a thread.
        None => label(&format!("[{}]", schedule.roster.name(name).as_str())),
        Some(_) if thread == ThreadId::IDLE => label("[idle exit, firmware or hypervisor]"),
        Some(beneath) => {
            match Some(beneath).filter(is_kernel).and_then(|beneath| culprit(stacks, beneath)) {
                Some(function) => Waker {
                    comm: function,
                    tid: Some(schedule.roster.thread(thread).tid),
                    stack: beneath,
                },
                None => label("[firmware or hypervisor]"),
            }
        }
    }
}
