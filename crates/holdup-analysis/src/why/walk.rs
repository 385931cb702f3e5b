//! The critical path: each blocked stretch is replaced by what its waker did meanwhile.
//!
//! Every step cuts a span into parts that cover it exactly, and charges or passes on each part.

use holdup_model::{StackId, Stacks};

use super::frames::{self, Marked};
use super::jobs::{self, Outlasted};
use super::ledger::{ChainId, Hop, Ledger, Reason};
use crate::sched::{Origin, Schedule, Segment, Span, State, ThreadId, WakeId};

/// Time that `waiters` spent on `thread`. It lies within the time that the thread was traced.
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
    pub disk_waits: Marked,
    pub sleeps: Marked,
}

impl<'a> Walker<'a> {
    pub fn new(schedule: &'a Schedule, stacks: &Stacks) -> Self {
        let origins = schedule.roster.origins(stacks);
        Self {
            schedule,
            outlasted: jobs::outlasted(schedule, &origins, stacks),
            origins,
            disk_waits: Marked::new(stacks, frames::waits_for_disk),
            sleeps: Marked::new(stacks, frames::sleeps),
        }
    }

    pub fn origin(&self, wake: WakeId) -> &Origin {
        &self.origins[wake.0 as usize]
    }

    pub fn walk(&self, subject: ThreadId, span: Span, ledger: &mut Ledger) {
        // A list of steps and not recursion, since a chain can pass through thousands of threads.
        let mut steps = Vec::new();
        for (part, segment) in self.schedule.life(subject).during(span) {
            let step = Step { thread: subject, span: part, waiters: None, descends: true };
            self.segment(&step, part, segment, ledger, &mut steps);
            while let Some(step) = steps.pop() {
                for (part, segment) in self.schedule.life(step.thread).during(step.span) {
                    self.segment(&step, part, segment, ledger, &mut steps);
                }
            }
        }
    }

    fn segment(
        &self,
        step: &Step,
        span: Span,
        segment: &Segment,
        ledger: &mut Ledger,
        steps: &mut Vec<Step>,
    ) {
        let (roster, thread) = (&self.schedule.roster, step.thread);
        let stack = if segment.state == State::Running { StackId::EMPTY } else { segment.stack };
        let name = roster.thread(thread).name_at(span.start);
        let chain = ledger.extend(Hop { parent: step.waiters, name, stack, unborn: false }, thread);
        match segment.state {
            _ if segment.suspect => ledger.charge(chain, Reason::Lost, thread, span),
            State::Running => {
                ledger.charge(chain, Reason::Running, thread, span);
                let samples = &self.schedule.life(thread).samples;
                let later = &samples[samples.partition_point(|sample| sample.0 <= span.start)..];
                for &(_, stack) in later.iter().take_while(|sample| sample.0 <= span.end) {
                    *ledger.samples.entry((chain, stack)).or_default() += 1;
                }
            }
            State::Runnable(cpu) => self.schedule.turns(cpu, span, |turn, owner| {
                let by = owner.map(|owner| roster.thread(owner).name_at(turn.start));
                ledger.charge(chain, Reason::Runnable(by), thread, turn);
            }),
            State::Blocked(_, wake) if self.disk_waits.has(stack) => {
                ledger.charge(chain, Reason::Woken(wake), thread, span);
            }
            State::Blocked(_, wake) => {
                let later = step.descends.then(|| self.outlasted.get(&(thread, segment.start)));
                let waiter = Waiter { chain, thread, descends: step.descends };
                self.wait(waiter, span, later.flatten().map_or(wake, |&later| later), ledger, steps)
            }
        }
    }

    /// Whoever wakes a lock's waiter held the lock until then, so each such wakeup ends one part.
    fn wait(
        &self,
        waiter: Waiter,
        mut span: Span,
        mut wake: WakeId,
        ledger: &mut Ledger,
        steps: &mut Vec<Step>,
    ) {
        let by_thread = |wake| matches!(self.origin(wake), Origin::Thread { .. });
        if let Some(lock) = self.schedule.roster.lock(wake).filter(|_| by_thread(wake)) {
            let handoffs = self.schedule.handoffs(lock, span.start).iter();
            for &(end, handoff) in handoffs.filter(|handoff| by_thread(handoff.1)) {
                if end >= span.end {
                    // The span may stop short of the wait's end, in an earlier holder's turn.
                    wake = handoff;
                    break;
                }
                self.pass_on(waiter, Span { start: span.start, end }, handoff, ledger, steps);
                span.start = end;
            }
        }
        self.pass_on(waiter, span, wake, ledger, steps);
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
            let Some(life) = self.schedule.life(thread).span() else { break };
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
                let hop = Hop { parent: Some(waiter.chain), name, stack, unborn: true };
                waiter = Waiter { chain: ledger.extend(hop, thread), thread, descends: false };
                (reason, next) = (Reason::Unborn(parent), Some(parent));
            }
        }
        if span.start < span.end {
            ledger.charge(waiter.chain, reason, waiter.thread, span);
        }
    }
}
