//! A wait for CPython's GIL that outlasts the trace. No wakeup says who held it, but the last look does.

use holdup_model::{Holders, Nanos, ObjectKind};

use super::walk::Ending;
use crate::sched::{Schedule, Span, ThreadId, WakeId};

/// The last slice may have timed out this long before the end, while the waiter has no CPU.
const LAST_SLICE: Nanos = Nanos::from_millis(50);

/// The thread that had the GIL throughout `span`, for a wait that only timed out.
pub(super) fn gil_keeper(
    schedule: &Schedule,
    waiter: ThreadId,
    span: Span,
    ending: &Ending,
    is_by_thread: impl Fn(WakeId) -> bool,
) -> Option<ThreadId> {
    let gil =
        ending.object.filter(|&id| schedule.roster.object(id).object.kind == ObjectKind::Gil)?;
    (ending.time + LAST_SLICE >= schedule.span?.end).then_some(())?;
    let (_, seen) = schedule.examined.iter().find(|it| it.0 == waiter)?;
    let Holders::Thread(tid) = seen.blocker.holders else { return None };
    let mut threads = schedule.examined.iter().map(|it| it.0);
    let holder = threads.find(|&id| schedule.roster.thread(id).tid == tid)?;
    let is_kept = seen.object.as_ref()?.key == schedule.roster.object(gil).object.key
        && !schedule.handoffs(gil, span.start).any(|handoff| is_by_thread(handoff.1));
    (is_kept && schedule.life(holder)?.overlap(span) == Some(span)).then_some(holder)
}
