//! A whole trace in memory, as each thread's segments and each CPU's owners.
//!
//! A context switch costs about 90 bytes here.

use holdup_model::{Cpu, Event, EventKind, LockId, Sink, StackId, Stacks, Timestamp};
use rustc_hash::FxHashMap;

use super::Span;
use super::roster::{Roster, ThreadId, WakeId};
use super::tracker::{State, Tracker};

/// It lasts until the next one starts.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Segment {
    pub start: Timestamp,
    pub state: State,
    /// Where the thread last left the CPU.
    pub stack: StackId,
    /// Events are missing, so the state may have changed meanwhile.
    pub suspect: bool,
}

#[derive(Default)]
pub(crate) struct Life {
    segments: Vec<Segment>,
    end: Timestamp,
    pub samples: Vec<(Timestamp, StackId)>,
}

impl Life {
    /// When the thread was traced, if ever.
    pub fn span(&self) -> Option<Span> {
        Some(Span { start: self.segments.first()?.start, end: self.end })
    }

    /// The segments that overlap `span`, each with its part of it.
    pub fn during(&self, span: Span) -> impl Iterator<Item = (Span, &Segment)> {
        self.whole_during(span)
            .filter_map(move |(whole, segment)| Some((whole.overlap(span)?, segment)))
    }

    /// The segments that may overlap `span`, each with all of its own time.
    pub fn whole_during(&self, span: Span) -> impl Iterator<Item = (Span, &Segment)> {
        let first = self.segments.partition_point(|segment| segment.start <= span.start);
        let rest = &self.segments[first.saturating_sub(1)..];
        let ends = rest.iter().skip(1).map(|next| next.start).chain([self.end]);
        rest.iter()
            .zip(ends)
            .take_while(move |(segment, _)| segment.start < span.end)
            .map(|(segment, end)| (Span { start: segment.start, end }, segment))
    }
}

/// Who had a CPU from each time on. `None` where the trace does not say.
#[derive(Default)]
struct Owners(Vec<(Timestamp, Option<ThreadId>)>);

impl Owners {
    fn take_over(&mut self, time: Timestamp, owner: Option<ThreadId>) {
        match self.0.last_mut() {
            Some(last) if last.0 >= time => last.1 = owner,
            _ => self.0.push((time, owner)),
        }
    }

    /// `owner` has just left. If the last entry names another, switches went unseen since.
    fn confirm(&mut self, owner: ThreadId) {
        match self.0.last_mut() {
            Some((_, last)) if last.is_some_and(|last| last != owner) => *last = None,
            Some(_) => {}
            None => self.0.push((Timestamp(0), Some(owner))),
        }
    }
}

pub(crate) struct IrqsOff {
    pub span: Span,
    pub cpu: Cpu,
    pub thread: ThreadId,
    pub stack: StackId,
}

/// What a trace says about scheduling, ready for questions.
#[derive(Default)]
pub struct Schedule {
    pub(crate) roster: Roster,
    pub(crate) span: Option<Span>,
    pub(crate) subject: Option<ThreadId>,
    pub(crate) irqs_off: Vec<IrqsOff>,
    lives: Vec<Life>,
    owners: FxHashMap<Cpu, Owners>,
    /// Every wakeup of a thread that waited for the lock.
    handoffs: FxHashMap<LockId, Vec<(Timestamp, WakeId)>>,
}

impl Schedule {
    /// From the first event to the last, unless there was none.
    pub fn span(&self) -> Option<Span> {
        self.span
    }

    pub fn has_threads(&self) -> bool {
        self.lives.iter().any(|life| life.span().is_some())
    }

    pub(crate) fn life(&self, id: ThreadId) -> &Life {
        &self.lives[id.index()]
    }

    /// Cuts `span` into the turns of those who had the CPU.
    pub(crate) fn turns(&self, cpu: Cpu, span: Span, mut turn: impl FnMut(Span, Option<ThreadId>)) {
        let owners = self.owners.get(&cpu).map_or(&[][..], |owners| &owners.0);
        let (before, after) = owners.split_at(owners.partition_point(|&(at, _)| at <= span.start));
        let (mut start, mut owner) = (span.start, before.last().and_then(|last| last.1));
        for &(end, next) in after.iter().take_while(|&&(at, _)| at < span.end) {
            turn(Span { start, end }, owner);
            (start, owner) = (end, next);
        }
        turn(Span { start, end: span.end }, owner);
    }

    /// The lock's wakeups after `time`.
    pub(crate) fn handoffs(&self, lock: LockId, time: Timestamp) -> &[(Timestamp, WakeId)] {
        let all = self.handoffs.get(&lock).map_or(&[][..], Vec::as_slice);
        &all[all.partition_point(|&(at, _)| at <= time)..]
    }
}

/// Gathers a `Schedule`.
#[derive(Default)]
pub struct History {
    tracker: Tracker,
    schedule: Schedule,
}

impl History {
    pub fn finish(mut self) -> Schedule {
        self.tracker.finish();
        self.collect();
        let Tracker { roster, span, subject, .. } = self.tracker;
        Schedule { roster, span, subject, ..self.schedule }
    }

    fn collect(&mut self) {
        let Self { tracker, schedule } = self;
        if schedule.lives.len() < tracker.roster.threads.len() {
            schedule.lives.resize_with(tracker.roster.threads.len(), Life::default);
        }
        for (id, stretch) in tracker.ended.drain(..) {
            let Span { start, end } = stretch.span;
            if let State::Blocked(_, wake) = stretch.state
                && let Some(lock) = tracker.roster.lock(wake)
            {
                schedule.handoffs.entry(lock).or_default().push((end, wake));
            }
            if start < end {
                let life = &mut schedule.lives[id.index()];
                let (state, stack, suspect) = (stretch.state, stretch.stack, stretch.suspect);
                life.segments.push(Segment { start, state, stack, suspect });
                life.end = end;
            }
        }
    }
}

impl Sink for History {
    fn event(&mut self, event: &Event, _: &Stacks) {
        let thread = self.tracker.event(event);
        self.collect();
        let (now, schedule) = (self.tracker.now(), &mut self.schedule);
        match event.kind {
            EventKind::Switch { next, .. } => {
                let owners = schedule.owners.entry(event.cpu).or_default();
                owners.confirm(thread);
                owners.take_over(now, Some(self.tracker.id(next)));
            }
            EventKind::Ran { from, to } => {
                let owners = schedule.owners.entry(event.cpu).or_default();
                if owners.0.last().is_some_and(|last| last.0 < from) {
                    owners.confirm(thread);
                }
                owners.take_over(from.min(now), Some(thread));
                if to < now {
                    owners.take_over(to, None);
                }
            }
            EventKind::Sample { stack, .. } => {
                schedule.lives[thread.index()].samples.push((now, stack));
            }
            EventKind::IrqsOff { length, stack } => {
                let span = Span { start: event.time - length, end: event.time };
                schedule.irqs_off.push(IrqsOff { span, cpu: event.cpu, thread, stack });
            }
            _ => {}
        }
    }
}
