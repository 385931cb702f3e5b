//! What sort of wait a blocked thread is in, judged by that one wait.
//!
//! A hung process shows no loop, so unlike `why::idle` this cannot wait to see a wait repeat.

use holdup_model::{FrameRole, ObjectKind, Space, StackId, Stacks, TaskState};

use super::Activity;
use crate::why::WaitedOn;
use crate::why::frames::has_function;
use crate::why::idle::WaitSort;
use crate::why::walk::Walker;

/// HotSpot builds its monitors on condition variables.
const MONITORS: [&str; 2] = ["ObjectMonitor::enter", "ObjectMonitor::Enter"];

/// `leads_out` says whether a holder is in another process, if anything is known of them.
pub(super) fn activity(
    walker: &Walker<'_>,
    state: TaskState,
    on: Option<&WaitedOn>,
    leads_out: Option<bool>,
    stack: StackId,
    stacks: &Stacks,
) -> Activity {
    let (kind, locations) =
        (on.map(|on| on.kind), || stacks.walk(stack).map(|id| stacks.location(id)));
    let is_kernel_thread =
        || stack != StackId::EMPTY && locations().all(|at| at.space == Space::Kernel);
    let is_idle = || match walker.frames.sort(stack, kind.map(|kind| (kind, false))) {
        WaitSort::Accept | WaitSort::Parked | WaitSort::GoScheduler | WaitSort::Client => true,
        WaitSort::Epoll => kind != Some(ObjectKind::Socket) || leads_out != Some(true),
        WaitSort::Poll => kind == Some(ObjectKind::Client) || leads_out != Some(true),
        WaitSort::Queue => {
            kind == Some(ObjectKind::Condition)
                && !locations().any(|at| has_function(at, &MONITORS))
        }
        WaitSort::Supervising => locations().any(|at| FrameRole::SignalWait.is_at(at)),
        // A pipe that only its own process writes to is a queue.
        WaitSort::Other => leads_out == Some(false) && kind != Some(ObjectKind::File),
        WaitSort::Incidental => false,
    };
    match state {
        TaskState::Stopped => Activity::Stopped,
        TaskState::Uninterruptible => Activity::Uninterruptible,
        TaskState::Idle => Activity::Idle,
        _ if walker.sleeps.has(stack) => Activity::Sleeping,
        _ if is_idle() || on.is_none() && is_kernel_thread() => Activity::Idle,
        _ => Activity::Blocked,
    }
}
