//! An event loop in the middle of a chain.
//!
//! While a client waits, the loop is woken by many others. What the client waited for is the one that
//! made the loop reply: its last wakeup, from when the loop asked for that. But a reply that reaches a
//! loop which is awake makes no wakeup, so the last one is believed only if its descriptor is all that
//! the loop took in. Otherwise the loop's waits are ambiguous, and nobody is blamed.

use holdup_model::{Intake, StackId, Timestamp};

use super::walk::{Ending, Walker};
use crate::sched::{ObjectId, Origin, Segment, Span, State, ThreadId, WakeId};

/// How many segments are looked at, on the way back to the loop's last wait.
const LOOK_BACK: usize = 1024;

/// The moment at which a loop acted for the chain, by waking its waiter or by sending to an upstream.
#[derive(Clone, Copy)]
pub(super) struct Reply {
    pub time: Timestamp,
    pub intake: Intake,
}

/// How to take a loop's waits at one stack.
#[derive(Clone, Copy)]
pub(super) struct LoopWaits {
    pub stack: StackId,
    /// How the last one ended, if that can be believed.
    pub last: Option<(WakeId, Option<ObjectId>)>,
}

/// What a loop's time before a reply comes to.
pub(super) enum Plan {
    /// It had asked at `asked.time` for what ended this wait. What came before depends on why it asked.
    Upstream { asked: Reply, wait: Span, segment: Segment, ending: Ending },
    /// Its waits until then are to be judged one by one.
    Waits { until: Timestamp, waits: LoopWaits },
}

/// What one of a loop's waits stands for.
pub(super) enum Verdict {
    ItsOwnWaker,
    /// The thread that ended the last one was at work meanwhile.
    LastWaker(WakeId),
    Ambiguous,
}

impl Walker<'_> {
    /// `None` if the thread did not wait as an event loop between `start` and the reply.
    pub fn plan(&self, thread: ThreadId, start: Timestamp, reply: Reply) -> Option<Plan> {
        if reply.intake == Intake::Unknown {
            return None;
        }
        let is_known = reply.time <= self.schedule.window.end;
        let first = self.schedule.before(thread, reply.time.min(self.schedule.window.end));
        let back =
            std::iter::successors(first, |(span, _)| self.schedule.before(thread, span.start));
        let (mut wait, segment, wake) = back
            .take(LOOK_BACK)
            .take_while(|(span, _)| span.end > start)
            .find_map(|(span, segment)| {
                let State::Blocked(_, wake) = segment.state else { return None };
                self.frames.polls(segment.stack).then_some((span, segment, wake))
            })?;
        if segment.late {
            wait.start =
                self.schedule.before(thread, wait.start).map_or(wait.start, |(span, _)| span.start);
        }
        let ending = self.ending(thread, wait, &segment, wake);
        let by_timer = self.origin(ending.wake).is_timer() && ending.object.is_none();
        let is_believed = is_known
            && !segment.suspect
            && match reply.intake {
                Intake::Nothing => true,
                Intake::OneDescriptor => !by_timer,
                Intake::More | Intake::Unknown => false,
            };
        let asked = self
            .schedule
            .asked(thread, wait.start)
            .filter(|&(time, _)| is_believed && time <= wait.start);
        Some(match asked {
            Some((time, intake)) => {
                Plan::Upstream { asked: Reply { time, intake }, wait, segment, ending }
            }
            None => {
                let last = is_believed.then_some((ending.wake, ending.object));
                Plan::Waits { until: wait.end, waits: LoopWaits { stack: segment.stack, last } }
            }
        })
    }

    pub fn judge(&self, waits: LoopWaits, ending: &Ending) -> Verdict {
        let Some((last, object)) = waits.last else { return Verdict::Ambiguous };
        match (self.origin(last), self.origin(ending.wake)) {
            _ if last == ending.wake && object == ending.object => Verdict::ItsOwnWaker,
            _ if object.is_some() && object == ending.object => Verdict::ItsOwnWaker,
            (Origin::Thread { thread: last, .. }, Origin::Thread { thread, .. })
                if last == thread =>
            {
                Verdict::ItsOwnWaker
            }
            (last, this) if last.is_timer() && this.is_timer() => Verdict::ItsOwnWaker,
            (&Origin::Thread { thread, .. }, _) if self.schedule.life(thread).is_some() => {
                Verdict::LastWaker(last)
            }
            _ => Verdict::Ambiguous,
        }
    }
}
