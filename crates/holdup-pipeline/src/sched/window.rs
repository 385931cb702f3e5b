//! The flight recorder's memory: the latest events, and what the earlier ones left behind.
//!
//! Events that roll out go to a tracker of the threads' states, so that the window can be saved as a
//! trace that starts where it does. A table of stacks is kept for as long as an event uses it.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io::{self, Write};
use std::ops::Range;

use holdup_analysis::sched::{History, Schedule, Span, ThreadStates};
use holdup_formats::recording::{Chunk, Writer};
use holdup_model::{Cpu, Event, EventKind, Nanos, Sink, StackId, Stacks, Tid, Timestamp};
use holdup_symbols::{Absorbed, LateName};
use rustc_hash::FxHashMap;

/// Events roll out in chunks of this many bytes.
const CHUNK: usize = 64 << 10;
/// Marks a stack of a thread that has not moved since an epoch whose table is gone.
const HELD: u32 = 1 << 31;

struct Epoch {
    number: u32,
    /// Oldest first.
    chunks: VecDeque<Chunk>,
    /// The present epoch's are still the namer's.
    stacks: Option<Stacks>,
}

pub struct Window {
    length: Nanos,
    /// Oldest first, and never empty.
    epochs: VecDeque<Epoch>,
    /// As they were before the oldest event. Their stacks are the oldest epoch's, or held.
    states: ThreadStates,
    held: Stacks,
}

/// A part of the window, ready for questions.
pub struct Replayed {
    pub schedule: Schedule,
    pub stacks: Stacks,
    /// How many events turned out to be missing in the part that was asked for.
    pub uncounted: u64,
}

/// Copies stacks from one table to another, each once.
struct Importer<'a> {
    from: &'a Stacks,
    held: &'a Stacks,
    known: FxHashMap<StackId, StackId>,
}

impl<'a> Importer<'a> {
    fn new(from: &'a Stacks, held: &'a Stacks) -> Self {
        Self { from, held, known: FxHashMap::default() }
    }

    fn import(&mut self, stack: StackId, to: &mut Stacks) -> StackId {
        let from = if stack.0 & HELD == 0 { self.from } else { self.held };
        *self.known.entry(stack).or_insert_with(|| to.import(from, StackId(stack.0 & !HELD)))
    }
}

impl Window {
    pub fn new(length: Nanos) -> Self {
        let first = Epoch { number: 0, chunks: VecDeque::new(), stacks: None };
        Self {
            length,
            epochs: [first].into(),
            states: ThreadStates::default(),
            held: Stacks::default(),
        }
    }

    fn present(&mut self) -> &mut Epoch {
        self.epochs.back_mut().expect("the present epoch never rolls out")
    }

    pub fn absorb(&mut self, Absorbed { ended_epoch, late }: Absorbed) {
        ended_epoch.into_iter().for_each(|stacks| self.end_epoch(stacks));
        late.into_iter().for_each(|name| self.name_late(name));
    }

    /// About how many bytes its events and its ended epochs' stacks take.
    pub fn size(&self) -> usize {
        let size = |epoch: &Epoch| {
            epoch.chunks.len() * CHUNK + epoch.stacks.as_ref().map_or(0, Stacks::size)
        };
        self.epochs.iter().map(size).sum()
    }

    /// Later events use a fresh table of stacks.
    fn end_epoch(&mut self, stacks: Stacks) {
        self.present().stacks = Some(stacks);
        let number = self.present().number + 1;
        self.epochs.push_back(Epoch { number, chunks: VecDeque::new(), stacks: None });
    }

    fn name_late(&mut self, late: LateName) {
        let epoch = self.epochs.iter_mut().find(|epoch| epoch.number == late.epoch);
        if let Some(stacks) = epoch.and_then(|epoch| epoch.stacks.as_mut()) {
            stacks.set_symbols(late.location, late.symbols);
        }
    }

    pub fn push(&mut self, event: &Event) {
        match self.present().chunks.back_mut().filter(|chunk| chunk.size() < CHUNK) {
            Some(chunk) => chunk.push(event),
            None => {
                self.roll_out(event.time - self.length);
                self.present().chunks.push_back_mut(Chunk::default()).push(event);
            }
        }
    }

    /// Lets go of the chunks that end before `start`, and of the tables that only they used.
    pub fn roll_out(&mut self, start: Timestamp) {
        while let Some(oldest) = self.epochs.front_mut() {
            while let Some(old) = oldest.chunks.pop_front_if(|chunk| chunk.end() < start) {
                old.events().for_each(|event| self.states.event(&event));
            }
            let Some(ended) = oldest.stacks.take_if(|_| oldest.chunks.is_empty()) else { return };
            self.epochs.pop_front();
            let (mut importer, mut held) = (Importer::new(&ended, &self.held), Stacks::default());
            self.states
                .translate_stacks(|stack| StackId(importer.import(stack, &mut held).0 | HELD));
            self.held = held;
        }
    }

    /// Writes the last `length` of the events, with only the stacks that they use.
    pub fn save<W: Write>(mut self, present: &Stacks, writer: &mut Writer<W>) -> io::Result<()> {
        let last = self.epochs.iter().rev().find_map(|epoch| epoch.chunks.back());
        let start = last.map(Chunk::end).unwrap_or_default() - self.length;
        self.write_from(start, present, writer)
    }

    fn write_from<W: Write>(
        &mut self,
        start: Timestamp,
        present: &Stacks,
        writer: &mut Writer<W>,
    ) -> io::Result<()> {
        let each = |event: &Event, stacks: &Stacks| {
            writer.define(stacks).and_then(|()| writer.event(event))
        };
        self.replay(start, present, each).map(drop)
    }

    /// Writes a trace of that time. The window must have no later event.
    pub fn write<W: Write>(
        &mut self,
        span: Range<Timestamp>,
        present: &Stacks,
        writer: &mut Writer<W>,
    ) -> io::Result<()> {
        self.write_from(span.start, present, writer)?;
        writer.event(&end_at(span.end))
    }

    /// The same trace in memory. Missing events are counted from `counted_from` on.
    pub fn schedule(
        &mut self,
        span: Range<Timestamp>,
        counted_from: Timestamp,
        present: &Stacks,
    ) -> Replayed {
        let (mut history, mut earlier) = (History::new(Span::ALL, None), 0);
        let Ok(stacks) = self.replay(span.start, present, |event, stacks| {
            history.event(event, stacks);
            if event.time < counted_from {
                earlier = history.uncounted();
            }
            Ok::<_, Infallible>(())
        });
        history.event(&end_at(span.end), &stacks);
        let uncounted = history.uncounted() - earlier;
        Replayed { schedule: history.finish(&stacks), stacks, uncounted }
    }

    /// Gives out the threads' states at `start`, and then the events since. Returns the stacks that they use.
    fn replay<E>(
        &mut self,
        start: Timestamp,
        present: &Stacks,
        mut each: impl FnMut(&Event, &Stacks) -> Result<(), E>,
    ) -> Result<Stacks, E> {
        self.roll_out(start);
        let mut used = Stacks::default();
        for (place, epoch) in self.epochs.iter().enumerate() {
            let mut events = epoch.chunks.iter().flat_map(Chunk::events).peekable();
            let mut opening = Vec::new();
            if place == 0 {
                let mut states = self.states.copy();
                while let Some(event) = events.next_if(|event| event.time < start) {
                    states.event(&event);
                }
                opening = states.snapshot(start);
            }
            let mut importer = Importer::new(epoch.stacks.as_ref().unwrap_or(present), &self.held);
            for mut event in opening.into_iter().chain(events) {
                if let Some(stack) = event.kind.stack_mut() {
                    *stack = importer.import(*stack, &mut used);
                }
                each(&event, &used)?;
            }
        }
        Ok(used)
    }
}

fn end_at(time: Timestamp) -> Event {
    Event { time, cpu: Cpu(0), tid: Tid::IDLE, kind: EventKind::End }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use holdup_formats::recording::{Header, read};
    use holdup_model::{Location, ObjectKind, Space, TaskState, WaitObject};

    use super::*;

    fn event(time: u64, tid: u32, kind: EventKind) -> Event {
        Event { time: Timestamp(time), cpu: Cpu(0), tid: Tid(tid), kind }
    }

    fn table(names: &[&str]) -> Stacks {
        let mut stacks = Stacks::default();
        names.iter().for_each(|&name| _ = stacks.add([Location::named(Space::User, name.into())]));
        stacks
    }

    #[test]
    fn it_starts_with_the_state_that_earlier_events_left_and_has_only_its_own_stacks() {
        let mut window = Window::new(Nanos(1000));
        let named = |name: &str| EventKind::Named { pid: None, comm: name.into() };
        let object =
            Some(Arc::new(WaitObject { kind: ObjectKind::Pipe, key: 1, name: "/fifo".into() }));
        let found =
            |state, stack, object| EventKind::Traced { state, stack: StackId(stack), object };
        let leave = |state, object| EventKind::Switch {
            next: Tid::IDLE,
            state,
            stack: StackId(2),
            object,
            quiet: false,
        };
        let sample =
            |time| event(time, 3, EventKind::Sample { stack: StackId(1), period: Nanos(1) });
        window.push(&event(0, 0, EventKind::Begin { subject: None }));
        for (tid, name) in [(1, "hung"), (2, "gone"), (3, "busy")] {
            window.push(&event(0, tid, named(name)));
            window.push(&event(0, tid, found(None, 0, None)));
        }
        window.push(&event(5, 1, leave(TaskState::Sleeping, object.clone())));
        window.push(&event(6, 2, leave(TaskState::Dead, None)));
        for (times, names) in [
            (10..40_000, ["old", "hangs"]),
            (40_000..80_000, ["older", "x"]),
            (80_000..99_500, ["late", "y"]),
        ] {
            times.for_each(|time| window.push(&sample(time)));
            window.end_epoch(table(&names));
        }
        (99_500..=100_000).for_each(|time| window.push(&sample(time)));
        assert_eq!(window.epochs.len(), 2);

        let mut bytes = Vec::new();
        let mut writer = Writer::new(&mut bytes, &Header::default()).unwrap();
        window.save(&table(&["last", "z"]), &mut writer).and(writer.finish()).unwrap();
        let (mut stacks, mut events) = (Stacks::default(), Vec::new());
        read(&mut &bytes[..], &mut stacks, &mut events).unwrap();
        assert_eq!(stacks.locations(), table(&["hangs", "late", "last"]).locations());
        let start = [
            event(99_000, 0, EventKind::Begin { subject: None }),
            event(99_000, 1, named("hung")),
            event(99_000, 1, found(Some(TaskState::Sleeping), 1, object)),
            event(99_000, 3, named("busy")),
            event(99_000, 3, found(None, 0, None)),
        ];
        let samples = (99_000..=100_000).map(|time| {
            let stack = StackId(if time < 99_500 { 2 } else { 3 });
            event(time, 3, EventKind::Sample { stack, period: Nanos(1) })
        });
        assert_eq!(events, start.into_iter().chain(samples).collect::<Vec<_>>());
    }
}
