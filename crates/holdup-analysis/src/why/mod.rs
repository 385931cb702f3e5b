//! Where a thread's wall time went: the critical path, summed by root cause.
//!
//! Every nanosecond of a subject's time is charged to exactly one cause.

mod causes;
mod details;
mod entries;
mod event_loop;
mod finding;
mod frames;
mod hangs;
mod hot;
mod hotspot;
mod idle;
mod jobs;
mod keep;
mod ledger;
mod links;
mod merge;
mod objects;
mod ownership;
mod periods;
mod profile;
mod python;
mod requests;
mod stalls;
mod subject;
#[cfg(test)]
mod tests;
mod timeline;
mod trigger;
mod walk;
mod within;

use std::cmp::Reverse;

pub use finding::{
    Cause, CauseKind, Detail, IrqsOff, Link, Stall, ThreadTimes, Unknown, WaitedOn, Why,
};
pub use hangs::{Activity, Deadlock, Hang, Held, Party, Suspicion};
use holdup_model::{Nanos, StackId, Stacks};
use ledger::Ledger;
pub use ownership::Owner;
pub use periods::{Charged, Periods};
pub use requests::{Compared, Group, Request, RequestQuery, Requests};
use rustc_hash::FxHashSet;
use stalls::Stalls;
pub use subject::WhyError;
pub use trigger::{Fired, Trigger};
use walk::Walker;

use crate::sched::{Schedule, Span, State, ThreadId};

/// Which of a thread's time is explained. Each stretch of kept time is a stall, unless all is kept.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Focus {
    #[default]
    All,
    /// The time under this function.
    Within(String),
    /// The time between waits for new work.
    Busy,
    /// From when a timer was due until its thread ran.
    Late,
    /// A server's requests. Only a trigger takes this; `Schedule::requests` explains them.
    Requests(RequestQuery),
}

impl Focus {
    pub fn function(&self) -> Option<&str> {
        if let Self::Within(function) = self { Some(function) } else { None }
    }
}

/// Threads, each with the time that a query keeps of it.
type Kept = Vec<(ThreadId, Vec<Span>)>;

/// A subject with its time, and the stacks at which it waits for new work.
struct Subject {
    id: ThreadId,
    spans: Vec<Span>,
    idle: FxHashSet<StackId>,
}

#[derive(Clone, Debug)]
pub struct Query {
    /// A thread's name or tid. All threads of that name are subjects.
    pub thread: Option<String>,
    pub focus: Focus,
    /// The shortest stall worth listing.
    pub min: Nanos,
    pub window: Span,
    /// How many of the worst stalls are explained one by one.
    pub stalls: usize,
}

impl Default for Query {
    fn default() -> Self {
        Self {
            thread: None,
            focus: Focus::All,
            min: Nanos::from_millis(1),
            window: Span::ALL,
            stalls: 20,
        }
    }
}

impl Schedule {
    /// User frames must have their names by now. Adds the stacks that the findings use.
    pub fn why(&self, query: &Query, stacks: &mut Stacks) -> Result<Why, WhyError> {
        let traced = self.span.ok_or(WhyError::Empty)?;
        let span = traced.overlap(query.window).ok_or(WhyError::Empty)?;
        let walker = Walker::new(self, &query.focus, stacks);
        let is_named =
            |id| query.thread.as_ref().is_some_and(|name| subject::is_called(self, id, name));
        let (kept, sleepers) = self.kept(&walker, span, &query.focus, is_named, stacks)?;
        let times = |(id, spans): &(ThreadId, Vec<Span>)| self.times(*id, spans);
        let at_the_end = |(id, spans): &(ThreadId, Vec<Span>)| {
            spans.last().filter(|last| last.end == span.end).map(|_| *id)
        };
        let survivors: Vec<_> = kept.iter().filter_map(at_the_end).collect();
        let mut threads: Vec<_> = kept.iter().map(times).collect();
        let (chosen, guessed) = subject::choose(self, query, &kept, &threads)?;
        let mut subjects = Vec::new();
        for ((id, spans), thread) in kept.into_iter().zip(&mut threads) {
            thread.is_subject = chosen.contains(&id);
            if thread.is_subject {
                let idle =
                    (query.focus == Focus::All).then(|| walker.idle_stacks(id, span, stacks));
                subjects.push(Subject { id, spans, idle: idle.unwrap_or_default() });
            }
        }
        threads.sort_by_key(|thread| (!thread.is_subject, Reverse(thread.wall()), thread.tid));

        let mut ledger = Ledger::default();
        for Subject { id, spans, idle } in &subjects {
            spans.iter().for_each(|&span| walker.walk(*id, idle, span, &mut ledger));
        }
        let (causes, profile) = causes::with_profile(&walker, &ledger, stacks);
        let Stalls { count: stall_count, longest, worst } = stalls::find(&walker, &subjects, query);
        let stalls =
            worst.into_iter().map(|(span, id)| self.explain(&walker, id, span, stacks)).collect();
        let (hangs, deadlocks) = hangs::find(&walker, &survivors, (&chosen, guessed), span, stacks);
        if let Some(error) = self.take_failure() {
            return Err(WhyError::Spool(error.to_string()));
        }
        Ok(Why {
            query: query.clone(),
            traced,
            span,
            threads,
            guessed,
            causes,
            profile,
            stalls,
            stall_count,
            longest,
            hangs,
            deadlocks,
            lacks_details: ledger.lacks_details() || self.roster.lacks_details,
            uncounted: self.uncounted,
            shortened: ledger.is_full(),
            traces: 1,
            sleepers,
            subjects: subjects.into_iter().map(|subject| (subject.id, subject.spans)).collect(),
        })
    }

    /// Each thread that has time to keep, and how many sleepers `--busy` left out. It leaves out none that `is_named`.
    fn kept(
        &self,
        walker: &Walker<'_>,
        span: Span,
        focus: &Focus,
        is_named: impl Fn(ThreadId) -> bool,
        stacks: &Stacks,
    ) -> Result<(Kept, usize), WhyError> {
        Ok(match focus {
            Focus::Busy => walker.busy(span, is_named, stacks),
            Focus::Late => {
                let late = self.roster.ids().map(|id| (id, walker.late(id, span)));
                (late.filter(|thread| !thread.1.is_empty()).collect(), 0)
            }
            _ => (within::kept(self, span, focus.function(), stacks)?, 0),
        })
    }

    fn times(&self, id: ThreadId, spans: &[Span]) -> ThreadTimes {
        let thread = self.roster.thread(id);
        let mut times = ThreadTimes {
            comm: self.roster.name(thread.last_name()).clone(),
            tid: thread.tid,
            pid: thread.pid,
            command: thread.command.map(|id| self.roster.command(id).clone()),
            ..ThreadTimes::default()
        };
        for (part, segment) in spans.iter().flat_map(|&span| self.during(id, span)) {
            *match segment.state {
                State::Running => &mut times.running,
                State::Runnable(_) => &mut times.runnable,
                State::Blocked(..) => &mut times.blocked,
            } += part.length();
        }
        times
    }

    fn explain(&self, walker: &Walker<'_>, id: ThreadId, span: Span, stacks: &mut Stacks) -> Stall {
        let mut ledger = Ledger::default();
        walker.walk(id, &FxHashSet::default(), span, &mut ledger);
        self.stall(walker, (id, span), &ledger, stacks)
    }

    fn stall(
        &self,
        walker: &Walker<'_>,
        (id, span): (ThreadId, Span),
        ledger: &Ledger,
        stacks: &mut Stacks,
    ) -> Stall {
        let comm = |id, time| self.roster.name(self.roster.thread(id).name_at(time)).clone();
        let overlapping = self.irqs_off.iter().filter(|off| off.span.overlap(span).is_some());
        let mut irqs_off: Vec<_> = overlapping
            .map(|off| IrqsOff {
                span: off.span,
                cpu: off.cpu,
                comm: comm(off.thread, off.span.start),
                stack: off.stack,
            })
            .collect();
        irqs_off.sort_by_key(|off| Reverse(off.span.length()));
        Stall {
            comm: comm(id, span.start),
            tid: self.roster.thread(id).tid,
            span,
            causes: causes::of(walker, ledger, stacks),
            irqs_off,
        }
    }
}
