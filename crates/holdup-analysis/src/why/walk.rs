//! The critical path: each blocked stretch is replaced by what its waker did meanwhile.
//!
//! Every step cuts a span into parts that cover it exactly, and charges or passes on each part.

use holdup_model::{FrameRole, ObjectKind, StackId, Stacks, Timestamp};

use super::frames::Marked;
use super::jobs::{self, Outlasted};
use super::ledger::{ChainId, Hop, Ledger, On, Reason};
use super::objects::Objects;
use crate::sched::{ObjectId, Origin, Schedule, Segment, Span, State, ThreadId, WakeId};

/// A step leaves the rest of its span for later when it has made this many others, so that one long
/// wait does not put millions on the list.
const STEPS_AT_ONCE: usize = 256;

/// Time that `waiters` spent on `thread`. It lies within the time that the thread was traced.
#[derive(Clone, Copy)]
struct Step {
    thread: ThreadId,
    span: Span,
    waiters: Option<ChainId>,
    /// Each thread of the chain is the child of the one before. Only then may a wait be passed to
    /// a job that did not end it, since that step alone does not lead back in time.
    descends: bool,
}

/// The last link of a chain, which waits.
#[derive(Clone, Copy)]
struct Waiter {
    chain: ChainId,
    thread: ThreadId,
    descends: bool,
}

pub(super) struct Walker<'a> {
    pub schedule: &'a Schedule,
    origins: Vec<Origin>,
    outlasted: Outlasted,
    pub objects: Objects<'a>,
    child_signals: Marked,
    pub disk_waits: Marked,
    pub sleeps: Marked,
}

impl<'a> Walker<'a> {
    pub fn new(schedule: &'a Schedule, stacks: &Stacks) -> Self {
        let origins = schedule.roster.origins(stacks);
        Self {
            schedule,
            outlasted: jobs::outlasted(schedule, &origins),
            objects: Objects::new(schedule, stacks),
            child_signals: Marked::new(stacks, |at| FrameRole::NotifiesParent.is_at(at)),
            origins,
            disk_waits: Marked::new(stacks, |at| FrameRole::DiskWait.is_at(at)),
            sleeps: Marked::new(stacks, |at| FrameRole::Sleep.is_at(at)),
        }
    }

    pub fn origin(&self, wake: WakeId) -> &Origin {
        &self.origins[wake.0 as usize]
    }

    pub fn walk(&self, subject: ThreadId, span: Span, ledger: &mut Ledger) {
        // A list of steps and not recursion, since a chain can pass through thousands of threads.
        let mut steps = vec![Step { thread: subject, span, waiters: None, descends: true }];
        while let Some(step) = steps.pop() {
            let earlier = steps.len();
            for (part, segment) in self.schedule.during(step.thread, step.span) {
                let done = self.segment(&step, part, &segment, ledger, &mut steps);
                if done < step.span.end && steps.len() >= earlier + STEPS_AT_ONCE || done < part.end
                {
                    steps.insert(earlier, Step { span: Span { start: done, ..step.span }, ..step });
                    break;
                }
            }
        }
    }

    /// Returns how far into the span it got.
    fn segment(
        &self,
        step: &Step,
        span: Span,
        segment: &Segment,
        ledger: &mut Ledger,
        steps: &mut Vec<Step>,
    ) -> Timestamp {
        let (roster, thread) = (&self.schedule.roster, step.thread);
        let stack = if segment.state == State::Running { StackId::EMPTY } else { segment.stack };
        let hop = Hop {
            parent: step.waiters,
            name: roster.thread(thread).name_at(span.start),
            stack,
            on: segment.object.map(On::Object),
            command: segment.command,
            unborn: false,
        };
        match segment.state {
            _ if segment.suspect => {
                let chain = ledger.extend(hop, thread);
                ledger.charge(chain, Reason::Lost, thread, span);
            }
            State::Running => {
                let chain = ledger.extend(hop, thread);
                ledger.charge(chain, Reason::Running, thread, span);
                let later = self.schedule.samples(thread, span.start);
                for (_, stack) in later.take_while(|sample| sample.0 <= span.end) {
                    *ledger.samples.entry((chain, stack)).or_default() += 1;
                }
            }
            State::Runnable(cpu) => {
                let chain = ledger.extend(hop, thread);
                self.schedule.turns(cpu, span, |turn, owner| {
                    let by = owner.map(|owner| roster.thread(owner).name_at(turn.start));
                    ledger.charge(chain, Reason::Runnable(by), thread, turn);
                });
            }
            State::Blocked(_, wake) if self.disk_waits.has(stack) => {
                let chain = ledger.extend(hop, thread);
                ledger.charge(chain, Reason::Woken(wake), thread, span);
            }
            State::Blocked(_, wake) => {
                let later = step.descends.then(|| self.outlasted.later_job(thread, span.start));
                let wake = later.flatten().unwrap_or(wake);
                let on = self.child_that_woke(segment, wake).map(On::Child).or(hop.on);
                let chain = ledger.extend(Hop { on, ..hop }, thread);
                let waiter = Waiter { chain, thread, descends: step.descends };
                match segment.object.filter(|&id| self.objects.kind(id, stack) == ObjectKind::Lock)
                {
                    Some(lock) if self.is_by_thread(wake) => {
                        return self.lock_wait(waiter, span, (lock, wake), ledger, steps);
                    }
                    _ => self.pass_on(waiter, span, wake, ledger, steps),
                }
            }
        }
        span.end
    }

    fn is_by_thread(&self, wake: WakeId) -> bool {
        matches!(self.origin(wake), Origin::Thread { .. })
    }

    /// A wait for any child, or for a signal, was for the child that ended it.
    fn child_that_woke(&self, segment: &Segment, wake: WakeId) -> Option<ThreadId> {
        let Origin::Thread { thread, stack, .. } = *self.origin(wake) else { return None };
        let for_child = |id| self.objects.kind(id, segment.stack) == ObjectKind::Child;
        (self.child_signals.has(stack) && segment.object.is_none_or(for_child)).then_some(thread)
    }

    /// Whoever wakes a lock's waiter held the lock until then, so each such wakeup ends one part.
    /// Returns how far into the span it got.
    fn lock_wait(
        &self,
        waiter: Waiter,
        mut span: Span,
        (lock, mut wake): (ObjectId, WakeId),
        ledger: &mut Ledger,
        steps: &mut Vec<Step>,
    ) -> Timestamp {
        let handoffs = self.schedule.handoffs(lock, span.start);
        for (count, (end, handoff)) in
            handoffs.filter(|handoff| self.is_by_thread(handoff.1)).enumerate()
        {
            if end >= span.end {
                // The span may stop short of the wait's end, in an earlier holder's turn.
                wake = handoff;
                break;
            }
            self.pass_on(waiter, Span { start: span.start, end }, handoff, ledger, steps);
            span.start = end;
            if count >= STEPS_AT_ONCE {
                return end;
            }
        }
        self.pass_on(waiter, span, wake, ledger, steps);
        span.end
    }

    fn pass_on(
        &self,
        mut waiter: Waiter,
        mut span: Span,
        wake: WakeId,
        ledger: &mut Ledger,
        steps: &mut Vec<Step>,
    ) {
        let mut reason = Reason::Woken(wake);
        let mut next = match *self.origin(wake) {
            Origin::Thread { thread, .. } => Some(thread),
            _ => None,
        };
        while let Some(thread) = next.take() {
            let Some(life) = self.schedule.life(thread) else { break };
            let known = self.schedule.roster.thread(thread);
            if let Some(part) = life.overlap(span).filter(|part| part.end == span.end) {
                let descends =
                    waiter.descends && known.birth.is_some_and(|birth| birth.0 == waiter.thread);
                steps.push(Step { thread, span: part, waiters: Some(waiter.chain), descends });
                span.end = part.start;
            }
            // Before the waker was born, the wait was for its parent to get round to that.
            if let Some((parent, born)) = known.birth
                && span.start < span.end
                && span.end <= born
            {
                let (name, stack) = (known.name_at(born), StackId::EMPTY);
                let hop = Hop {
                    parent: Some(waiter.chain),
                    name,
                    stack,
                    on: None,
                    command: None,
                    unborn: true,
                };
                waiter = Waiter { chain: ledger.extend(hop, thread), thread, descends: false };
                (reason, next) = (Reason::Unborn(parent), Some(parent));
            }
        }
        if span.start < span.end {
            ledger.charge(waiter.chain, reason, waiter.thread, span);
        }
    }
}
