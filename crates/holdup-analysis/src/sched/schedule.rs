//! What a trace says about scheduling, ready for questions: each thread's segments and samples,
//! and each CPU's owners.

use std::io;
use std::num::NonZeroU32;

use holdup_model::{Cpu, Examined, Intake, StackId, Timestamp};
use rustc_hash::FxHashMap;

use super::families::Families;
use super::roster::{ObjectId, Roster, ThreadId, WakeId};
use super::series::{Archive, SeriesId};
use super::served::Served;
use super::slices::SlicedWait;
use super::{Segment, Span};

/// A CPU's owner where the trace does not say.
pub(super) const NOBODY: u32 = u32::MAX;

pub(super) struct Life {
    /// When the thread was traced, if ever.
    pub span: Option<Span>,
    /// Each lasts until the next one starts.
    pub segments: SeriesId,
    pub samples: SeriesId,
    pub sliced_waits: SeriesId,
    /// By the start of a wait: when the thread had last sent on the descriptor that ended it.
    pub asks: SeriesId,
}

pub(crate) struct IrqsOff {
    pub span: Span,
    pub cpu: Cpu,
    pub thread: ThreadId,
    pub stack: StackId,
}

/// What is gathered about a trace, besides the entries of its series.
#[derive(Default)]
pub(super) struct Index {
    pub lives: Vec<Life>,
    /// Who had each CPU, from each time on.
    pub owners: FxHashMap<Cpu, SeriesId>,
    /// Every wakeup of a thread that waited on the futex.
    pub handoffs: FxHashMap<ObjectId, SeriesId>,
}

pub struct Schedule {
    pub(crate) roster: Roster,
    pub(crate) span: Option<Span>,
    pub(crate) subject: Option<ThreadId>,
    pub(crate) irqs_off: Vec<IrqsOff>,
    /// What a look at the threads showed after the last event.
    pub(crate) examined: Vec<(ThreadId, Examined)>,
    pub(crate) families: Families,
    pub(crate) served: Option<Served>,
    /// How many events the trace turned out to lack, besides those that it counts itself.
    pub(crate) uncounted: u64,
    /// Little is known beyond this.
    pub(crate) window: Span,
    pub(super) index: Index,
    pub(super) archive: Archive,
}

impl Schedule {
    /// From the first event to the last, unless there was none.
    pub fn span(&self) -> Option<Span> {
        self.span
    }

    pub fn has_threads(&self) -> bool {
        self.index.lives.iter().any(|life| life.span.is_some())
    }

    /// The error that has kept a part of the schedule from being read back, if one has.
    pub(crate) fn take_failure(&self) -> Option<io::Error> {
        self.archive.failure.take()
    }

    /// When the thread was traced, if ever.
    pub(crate) fn life(&self, id: ThreadId) -> Option<Span> {
        self.index.lives[id.index()].span
    }

    /// The segments that overlap `span`, each with its part of it.
    pub(crate) fn during(&self, id: ThreadId, span: Span) -> impl Iterator<Item = (Span, Segment)> {
        self.whole_during(id, span)
            .filter_map(move |(whole, segment)| Some((whole.overlap(span)?, segment)))
    }

    /// The segments that may overlap `span`, each with all of its own time.
    pub(crate) fn whole_during(
        &self,
        id: ThreadId,
        span: Span,
    ) -> impl Iterator<Item = (Span, Segment)> {
        let life = &self.index.lives[id.index()];
        let death = life.span.map_or(Timestamp(0), |life| life.end);
        let mut entries = self.archive.from(life.segments, span.start);
        let mut next = entries.next();
        std::iter::from_fn(move || {
            let entry = next.filter(|entry| entry.time < span.end)?;
            next = entries.next();
            let end = next.map_or(death, |next| next.time);
            Some((Span { start: entry.time, end }, Segment::unpack(entry.value)))
        })
    }

    /// The segment that ends at `time` or goes on through it, with all of its own time.
    pub(crate) fn before(&self, id: ThreadId, time: Timestamp) -> Option<(Span, Segment)> {
        let moment = Span { start: Timestamp(time.0.checked_sub(1)?), end: time };
        self.whole_during(id, moment).find(|(whole, _)| whole.overlap(moment).is_some())
    }

    pub(crate) fn sliced_wait(&self, id: ThreadId, time: Timestamp) -> Option<SlicedWait> {
        let entry = self.archive.from(self.index.lives[id.index()].sliced_waits, time).next()?;
        let [low, high, wake, object] = entry.value;
        let span = Span { start: entry.time, end: joined(low, high) };
        let wait =
            SlicedWait { span, wake: WakeId(wake), object: NonZeroU32::new(object).map(ObjectId) };
        (span.start..span.end).contains(&time).then_some(wait)
    }

    /// For the wait that began then: when the thread had last sent on the descriptor that ended it, and
    /// what it had taken in at that moment.
    pub(crate) fn asked(&self, id: ThreadId, began: Timestamp) -> Option<(Timestamp, Intake)> {
        let entry = self.archive.from(self.index.lives[id.index()].asks, began).next()?;
        let [low, high, intake, _] = entry.value;
        (entry.time == began).then(|| (joined(low, high), Intake::ALL[intake as usize]))
    }

    /// The thread's samples after `time`.
    pub(crate) fn samples(
        &self,
        id: ThreadId,
        time: Timestamp,
    ) -> impl Iterator<Item = (Timestamp, StackId)> {
        let later = self.archive.after(self.index.lives[id.index()].samples, time);
        later.map(|entry| (entry.time, StackId(entry.value[0])))
    }

    /// Cuts `span` into the turns of those who had the CPU.
    pub(crate) fn turns(&self, cpu: Cpu, span: Span, mut turn: impl FnMut(Span, Option<ThreadId>)) {
        let (mut start, mut owner) = (span.start, None);
        if let Some(&owners) = self.index.owners.get(&cpu) {
            for entry in
                self.archive.from(owners, span.start).take_while(|entry| entry.time < span.end)
            {
                if entry.time > start {
                    turn(Span { start, end: entry.time }, owner);
                    start = entry.time;
                }
                owner = (entry.value[0] != NOBODY).then_some(ThreadId(entry.value[0]));
            }
        }
        turn(Span { start, end: span.end }, owner);
    }

    /// The futex's wakeups after `time`.
    pub(crate) fn handoffs(
        &self,
        futex: ObjectId,
        time: Timestamp,
    ) -> impl Iterator<Item = (Timestamp, WakeId)> {
        let series = self.index.handoffs.get(&futex).into_iter();
        let later = series.flat_map(move |&series| self.archive.after(series, time));
        later.map(|entry| (entry.time, WakeId(entry.value[0])))
    }
}

/// A time as two of an entry's words.
pub(super) fn halves(time: Timestamp) -> [u32; 2] {
    [time.0 as u32, (time.0 >> 32) as u32]
}

pub(super) fn joined(low: u32, high: u32) -> Timestamp {
    Timestamp(u64::from(high) << 32 | u64::from(low))
}
