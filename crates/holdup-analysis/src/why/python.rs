//! Who had CPython's GIL during a wait that only timed out, so that no wakeup says.
//!
//! A waiter that times out asks the holder to let go. If the holder does so before the waiter has gone
//! back to sleep, nobody is woken.

use holdup_model::{Holders, Nanos, ObjectKind, Timestamp};

use super::walk::{Ending, Walker};
use crate::sched::{ObjectId, Origin, Segment, Span, State, ThreadId};

/// The last slice may have timed out this long before the end, while the waiter has no CPU.
const LAST_SLICE: Nanos = Nanos::from_millis(50);
/// A waiter that has run for longer has got the GIL.
const MOST_WORK: Nanos = Nanos::from_millis(1);
const LOOK_AHEAD: usize = 64;
/// Of more threads than this, the one that was awake is not looked for.
const MOST_THREADS: usize = 4096;

impl Walker<'_> {
    /// The thread that had the GIL throughout `span`.
    pub fn gil_holder(&self, waiter: ThreadId, span: Span, ending: &Ending) -> Option<ThreadId> {
        let schedule = self.schedule;
        let gil = ending
            .object
            .filter(|&id| schedule.roster.object(id).object.kind == ObjectKind::Gil)?;
        let mut handoffs = schedule.handoffs(gil, span.start).take_while(|it| it.0 < ending.time);
        if handoffs.any(|handoff| self.is_by_thread(handoff.1)) {
            return None;
        }
        let holder = match self.next_waker(waiter, gil, ending.time) {
            Ok(Some(waker)) => waker,
            Ok(None) => self.only_one_awake(waiter, span)?,
            Err(StillWaiting) => self.holder_at_the_end(waiter, gil, ending.time)?,
        };
        (schedule.life(holder)?.overlap(span) == Some(span)).then_some(holder)
    }

    /// Who ended the waits for the GIL that the waiter went straight on to. `None` if it got the GIL without.
    fn next_waker(
        &self,
        waiter: ThreadId,
        gil: ObjectId,
        time: Timestamp,
    ) -> Result<Option<ThreadId>, StillWaiting> {
        let mut work = Nanos::ZERO;
        for (span, segment) in
            self.schedule.during(waiter, Span { start: time, ..Span::ALL }).take(LOOK_AHEAD)
        {
            match segment.state {
                _ if segment.suspect => break,
                State::Running => work += span.length(),
                State::Runnable(_) => {}
                State::Blocked(..) if segment.object != Some(gil) => return Ok(None),
                State::Blocked(_, wake) => match *self.origin(wake) {
                    Origin::Thread { thread, .. } => return Ok(Some(thread)),
                    _ => work = Nanos::ZERO,
                },
            }
            if work > MOST_WORK {
                return Ok(None);
            }
        }
        Err(StillWaiting)
    }

    /// A holder that lets go at once was running Python all along.
    fn only_one_awake(&self, waiter: ThreadId, span: Span) -> Option<ThreadId> {
        let (schedule, roster) = (self.schedule, &self.schedule.roster);
        let pid = roster.thread(waiter).pid.filter(|_| roster.threads.len() <= MOST_THREADS)?;
        let is_awake = |(_, it): (Span, Segment)| !matches!(it.state, State::Blocked(..));
        let mut awake = roster.ids().filter(|&id| {
            id != waiter
                && roster.thread(id).pid == Some(pid)
                && schedule.life(id).and_then(|life| life.overlap(span)).is_some()
                && schedule.during(id, span).all(is_awake)
        });
        awake.next().filter(|_| awake.next().is_none())
    }

    /// The last look at the threads shows it.
    fn holder_at_the_end(
        &self,
        waiter: ThreadId,
        gil: ObjectId,
        time: Timestamp,
    ) -> Option<ThreadId> {
        let schedule = self.schedule;
        (time + LAST_SLICE >= schedule.span?.end).then_some(())?;
        let (_, seen) = schedule.examined.iter().find(|it| it.0 == waiter)?;
        let Holders::Thread(tid) = seen.blocker.holders else { return None };
        let is_kept = seen.object.as_ref()?.key == schedule.roster.object(gil).object.key
            && !schedule.handoffs(gil, time).any(|handoff| self.is_by_thread(handoff.1));
        let mut threads = schedule.examined.iter().map(|it| it.0);
        threads.find(|&id| is_kept && schedule.roster.thread(id).tid == tid)
    }
}

struct StillWaiting;
