//! Gathers a `Schedule` from events. Its memory does not grow with their number.

use std::io;

use holdup_model::{Cpu, Event, EventKind, Examined, Name, Sink, Stacks, Timestamp};

use super::families::Families;
use super::page::Entry;
use super::roster::{ObjectId, ThreadId, WakeId};
use super::schedule::{Index, IrqsOff, Life, NOBODY, Schedule, halves};
use super::series::{Budget, SeriesId, Spool, Store};
use super::served::Serving;
use super::slices::Slices;
use super::tracker::{Part, Stretch, Tracker};
use super::{Segment, Span, State};
use crate::waker::Source;

pub struct History {
    tracker: Tracker,
    window: Span,
    store: Store,
    index: Index,
    irqs_off: Vec<IrqsOff>,
    examined: Vec<(ThreadId, Examined)>,
    families: Families,
    slices: Slices,
    /// From the first traffic on.
    serving: Option<Box<Serving>>,
}

fn entry(time: Timestamp, number: u32) -> Entry {
    Entry { time, value: [number, 0, 0, 0] }
}

/// The part of a stretch that is a segment of its own.
fn set_apart(stretch: &Stretch, is_timer: impl FnOnce(WakeId) -> bool) -> Option<(Span, Segment)> {
    let (span, segment) = (stretch.span, stretch.segment);
    match (stretch.part?, segment.state) {
        (Part::Late(due, _), State::Blocked(_, wake)) if is_timer(wake) => {
            Some((span.overlap(Span { start: due, ..span })?, Segment { late: true, ..segment }))
        }
        (Part::Throttled(part, object), State::Runnable(_)) => {
            Some((span.overlap(part)?, Segment { object, ..segment }))
        }
        _ => None,
    }
}

impl History {
    /// The schedule can be asked only about the window. Without a spool, it is all kept in memory.
    pub fn new(window: Span, spool: Option<Box<dyn Spool>>) -> Self {
        Self::with_budget(window, spool, Budget::default())
    }

    pub(crate) fn with_budget(window: Span, spool: Option<Box<dyn Spool>>, budget: Budget) -> Self {
        Self {
            tracker: Tracker::default(),
            window,
            store: Store::new(window, spool, budget),
            index: Index::default(),
            irqs_off: Vec::new(),
            examined: Vec::new(),
            families: Families::default(),
            slices: Slices::default(),
            serving: None,
        }
    }

    /// Why the spool takes no more, if it does not. Later events then stay in memory.
    pub fn spool_failure(&self) -> Option<&io::Error> {
        self.store.failure.as_ref()
    }

    /// How many events have turned out to be missing so far, besides those that the trace counts.
    pub fn uncounted(&self) -> u64 {
        self.tracker.uncounted
    }

    #[cfg(test)]
    pub(crate) fn entries_in_memory(&self) -> usize {
        self.store.in_memory()
    }

    pub fn finish(mut self, stacks: &Stacks) -> Schedule {
        self.tracker.finish();
        self.collect(stacks);
        self.slices.finish();
        self.collect(stacks);
        let served = self.serving.map(|it| it.finish(self.tracker.now(), &mut self.store));
        let Tracker { roster, span, subject, uncounted, .. } = self.tracker;
        let Self { irqs_off, examined, families, index, window, .. } = self;
        let archive = self.store.finish();
        Schedule {
            roster,
            span,
            subject,
            irqs_off,
            examined,
            families,
            served,
            uncounted,
            window,
            index,
            archive,
        }
    }

    fn collect(&mut self, stacks: &Stacks) {
        let Self { tracker, store, index, families, slices, .. } = self;
        while index.lives.len() < tracker.roster.threads.len() {
            index.lives.push(Life {
                span: None,
                segments: store.add(),
                samples: store.add(),
                sliced_waits: store.add(),
                asks: store.add(),
            });
        }
        for (id, stretch) in &tracker.ended {
            let (span, segment) = (stretch.span, stretch.segment);
            if let (State::Blocked(_, wake), Some(object)) = (segment.state, segment.object)
                && tracker.roster.is_futex(object)
            {
                let handoffs = *index.handoffs.entry(object).or_insert_with(|| store.add());
                store.push(handoffs, entry(span.end, wake.0));
            }
            if span.start < span.end {
                let life = &mut index.lives[id.index()];
                life.span.get_or_insert(span).end = span.end;
                let mut push = |time, segment: Segment| {
                    store.push(life.segments, Entry { time, value: segment.pack() })
                };
                match set_apart(stretch, |wake| slices.is_timer(wake, &tracker.roster, stacks)) {
                    None => push(span.start, segment),
                    Some((part, own)) => {
                        let pieces = [
                            (span.start, part.start, segment),
                            (part.start, part.end, own),
                            (part.end, span.end, segment),
                        ];
                        pieces
                            .into_iter()
                            .filter(|piece| piece.0 < piece.1)
                            .for_each(|piece| push(piece.0, piece.2));
                    }
                }
                slices.add(*id, stretch, &tracker.roster, stacks);
                families.add(*id, stretch, &tracker.roster, stacks);
            }
        }
        tracker.ended.clear();
        for (id, wait) in slices.ended.drain(..) {
            let ([low, high], object) =
                (halves(wait.span.end), wait.object.map_or(0, |id| id.0.get()));
            let entry = Entry { time: wait.span.start, value: [low, high, wait.wake.0, object] };
            store.push(index.lives[id.index()].sliced_waits, entry);
        }
    }

    /// Gives an object to a wait that has ended already.
    fn narrow(&mut self, thread: ThreadId, began: Timestamp, object: ObjectId) {
        self.slices.narrow(thread, object);
        let recent = self.store.recent(self.index.lives[thread.index()].segments);
        let first = recent.partition_point(|entry| entry.time < began);
        // Its late end is a segment of its own.
        for (entry, place) in recent[first..].iter_mut().zip(0..2) {
            let segment = Segment::unpack(entry.value);
            let is_the_wait = if place == 0 { entry.time == began } else { segment.late };
            if !is_the_wait {
                break;
            }
            if matches!(segment.state, State::Blocked(..)) {
                entry.value = Segment { object: Some(object), ..segment }.pack();
            }
        }
    }

    fn owners(&mut self, cpu: Cpu) -> SeriesId {
        *self.index.owners.entry(cpu).or_insert_with(|| self.store.add())
    }

    fn take_over(&mut self, owners: SeriesId, time: Timestamp, owner: Option<ThreadId>) {
        let owner = owner.map_or(NOBODY, |owner| owner.0);
        match self.store.recent(owners).last_mut() {
            Some(last) if last.time >= time => last.value[0] = owner,
            _ => self.store.push(owners, entry(time, owner)),
        }
    }

    /// `owner` has just left. If the last entry names another, switches went unseen since.
    fn confirm(&mut self, owners: SeriesId, owner: ThreadId) {
        match self.store.recent(owners).last_mut() {
            Some(last) if last.value[0] != owner.0 => last.value[0] = NOBODY,
            Some(_) => {}
            None => self.store.push(owners, entry(Timestamp(0), owner.0)),
        }
    }
}

impl Sink for History {
    fn event(&mut self, event: &Event, stacks: &Stacks) {
        let thread = self.tracker.event(event);
        self.collect(stacks);
        let now = self.tracker.now();
        if self.serving.is_none() && matches!(event.kind, EventKind::Traffic(_)) {
            let began = self.tracker.span.map_or(now, |span| span.start);
            self.serving = Some(Box::new(Serving::new(self.window, began, &mut self.store)));
        }
        if let Some(serving) = &mut self.serving {
            serving.event(event, thread, &mut self.tracker, &mut self.store);
        }
        match event.kind {
            EventKind::Switch { .. } => {
                let owners = self.owners(event.cpu);
                self.confirm(owners, thread);
                self.take_over(owners, now, Some(self.tracker.arrived));
            }
            EventKind::Fork { .. } => self.slices.end(thread),
            // An interrupt that lands on the thread is not its doing.
            EventKind::Waking { ref context, stack, .. }
                if self.slices.is_between_slices(thread)
                    && Source::of(stacks, stack, context, &Name::default()) == Source::Thread =>
            {
                self.slices.end(thread)
            }
            EventKind::Asked { at, intake } => {
                if let Some(time) = self.tracker.latest_wait(thread) {
                    let [low, high] = halves(at);
                    self.store.push(
                        self.index.lives[thread.index()].asks,
                        Entry { time, value: [low, high, intake as u32, 0] },
                    );
                }
            }
            EventKind::Resumed { since } => {
                let owners = self.owners(event.cpu);
                self.take_over(owners, since.min(now), Some(thread));
            }
            EventKind::Ran { from, to } => {
                let owners = self.owners(event.cpu);
                if self.store.recent(owners).last().is_some_and(|last| last.time < from) {
                    self.confirm(owners, thread);
                }
                self.take_over(owners, from.min(now), Some(thread));
                if to < now {
                    self.take_over(owners, to, None);
                }
            }
            EventKind::WaitedOn { .. } => {
                if let Some((began, object)) = self.tracker.narrowed.take() {
                    self.narrow(thread, began, object);
                }
            }
            EventKind::Sample { stack, .. } => {
                self.store.push(self.index.lives[thread.index()].samples, entry(now, stack.0));
            }
            EventKind::Examined(ref examined) => self.examined.push((thread, (**examined).clone())),
            EventKind::IrqsOff { length, stack } => {
                let span = Span { start: event.time - length, end: event.time };
                if span.overlap(self.window).is_some() {
                    self.irqs_off.push(IrqsOff { span, cpu: event.cpu, thread, stack });
                }
            }
            _ => {}
        }
    }
}
