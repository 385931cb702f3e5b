//! The critical path: each blocked stretch is replaced by what its waker did meanwhile.
//!
//! Every step cuts a span into parts that cover it exactly, and charges or passes on each part.

use holdup_model::{StackId, Stacks};

use super::frames::{self, Marked};
use super::ledger::{ChainId, Hop, Ledger, Reason};
use crate::sched::{Origin, Schedule, Segment, Span, State, ThreadId, WakeId};

/// Time that `waiters` spent on `thread`. It lies within the time that the thread was traced.
struct Job {
    thread: ThreadId,
    span: Span,
    waiters: Option<ChainId>,
}

/// The last link of a chain, which waits.
#[derive(Clone, Copy)]
struct Waiter {
    chain: ChainId,
    thread: ThreadId,
}

pub(super) struct Walker<'a> {
    pub schedule: &'a Schedule,
    origins: Vec<Origin>,
    pub disk_waits: Marked,
    pub sleeps: Marked,
}

impl<'a> Walker<'a> {
    pub fn new(schedule: &'a Schedule, stacks: &Stacks) -> Self {
        Self {
            schedule,
            origins: schedule.roster.origins(stacks),
            disk_waits: Marked::new(stacks, frames::waits_for_disk),
            sleeps: Marked::new(stacks, frames::sleeps),
        }
    }

    pub fn origin(&self, wake: WakeId) -> &Origin {
        &self.origins[wake.0 as usize]
    }

    pub fn walk(&self, subject: ThreadId, span: Span, ledger: &mut Ledger) {
        // A list of jobs and not recursion, since a chain can pass through thousands of threads.
        let mut jobs = Vec::new();
        for (part, segment) in self.schedule.life(subject).during(span) {
            let job = Job { thread: subject, span: part, waiters: None };
            self.segment(&job, part, segment, ledger, &mut jobs);
            while let Some(job) = jobs.pop() {
                for (part, segment) in self.schedule.life(job.thread).during(job.span) {
                    self.segment(&job, part, segment, ledger, &mut jobs);
                }
            }
        }
    }

    fn segment(
        &self,
        job: &Job,
        span: Span,
        segment: &Segment,
        ledger: &mut Ledger,
        jobs: &mut Vec<Job>,
    ) {
        let (roster, thread) = (&self.schedule.roster, job.thread);
        let stack = if segment.state == State::Running { StackId::EMPTY } else { segment.stack };
        let name = roster.thread(thread).name_at(span.start);
        let chain = ledger.extend(Hop { parent: job.waiters, name, stack, unborn: false }, thread);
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
                self.wait(Waiter { chain, thread }, span, wake, ledger, jobs)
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
        jobs: &mut Vec<Job>,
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
                self.pass_on(waiter, Span { start: span.start, end }, handoff, ledger, jobs);
                span.start = end;
            }
        }
        self.pass_on(waiter, span, wake, ledger, jobs);
    }

    fn pass_on(
        &self,
        mut waiter: Waiter,
        mut span: Span,
        wake: WakeId,
        ledger: &mut Ledger,
        jobs: &mut Vec<Job>,
    ) {
        let mut reason = Reason::Woken(wake);
        let mut next = match *self.origin(wake) {
            Origin::Thread { thread, .. } => Some(thread),
            _ => None,
        };
        while let Some(thread) = next.take() {
            let Some(life) = self.schedule.life(thread).span() else { break };
            if let Some(part) = life.overlap(span).filter(|part| part.end == span.end) {
                jobs.push(Job { thread, span: part, waiters: Some(waiter.chain) });
                span.end = part.start;
            }
            // Before the waker was born, the wait was for its parent to get round to that.
            let known = self.schedule.roster.thread(thread);
            if let Some((parent, born)) = known.birth
                && span.start < span.end
                && span.end <= born
            {
                let (name, stack) = (known.name_at(born), StackId::EMPTY);
                let hop = Hop { parent: Some(waiter.chain), name, stack, unborn: true };
                waiter = Waiter { chain: ledger.extend(hop, thread), thread };
                (reason, next) = (Reason::Unborn(parent), Some(parent));
            }
        }
        if span.start < span.end {
            ledger.charge(waiter.chain, reason, waiter.thread, span);
        }
    }
}
