//! The flight recorder's memory: the latest events, and what the earlier ones left behind.
//!
//! Events that roll out are folded into each thread's name and state, so that the window can be
//! saved as a trace that starts where it does.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Write};

use holdup_model::{Cpu, Event, EventKind, Nanos, StackId, TaskState, Tid, Timestamp};

use super::Writer;
use super::wire::{Decoder, Encoder};

/// Events are kept encoded, and roll out in chunks of this size.
const CHUNK: usize = 64 << 10;

#[derive(Default)]
struct Thread {
    named: Option<EventKind>,
    command: Option<EventKind>,
    /// What `Traced` would say now, if it is traced.
    traced: Option<(Option<TaskState>, StackId)>,
}

#[derive(Default)]
struct Past {
    begin: Option<EventKind>,
    threads: BTreeMap<Tid, Thread>,
}

impl Past {
    fn traced(&mut self, tid: Tid) -> Option<&mut (Option<TaskState>, StackId)> {
        self.threads.get_mut(&tid)?.traced.as_mut()
    }

    fn fold(&mut self, Event { tid, kind, .. }: Event) {
        match kind {
            EventKind::Begin { .. } => self.begin = Some(kind),
            EventKind::Named { .. } => self.threads.entry(tid).or_default().named = Some(kind),
            EventKind::Exec { .. } => self.threads.entry(tid).or_default().command = Some(kind),
            EventKind::Traced { state, stack } => {
                self.threads.entry(tid).or_default().traced.get_or_insert((state, stack));
            }
            EventKind::Fork { child } => {
                let traced = Some((Some(TaskState::Runnable), StackId::EMPTY));
                self.threads.entry(child).or_default().traced = traced;
            }
            EventKind::Waking { target, .. } => {
                if let Some((Some(state), _)) = self.traced(target) {
                    *state = TaskState::Runnable;
                }
            }
            EventKind::Switch { next, state, stack, .. } => {
                if state == TaskState::Dead {
                    self.threads.remove(&tid);
                } else if let Some(traced) = self.traced(tid) {
                    *traced = (Some(state), stack);
                }
                if let Some((state, _)) = self.traced(next) {
                    *state = None;
                }
            }
            _ => {}
        }
    }

    fn write<W: Write>(self, time: Timestamp, writer: &mut Writer<W>) -> io::Result<()> {
        let mut write = |tid, kind| writer.event(&Event { time, cpu: Cpu(0), tid, kind });
        self.begin.into_iter().try_for_each(|begin| write(Tid::IDLE, begin))?;
        for (tid, Thread { named, command, traced }) in self.threads {
            let traced = traced.map(|(state, stack)| EventKind::Traced { state, stack });
            [named, command, traced].into_iter().flatten().try_for_each(|kind| write(tid, kind))?;
        }
        Ok(())
    }
}

pub struct Window {
    length: Nanos,
    /// Oldest first. Each one's `time` is that of its last event.
    chunks: VecDeque<Encoder>,
    past: Past,
}

fn decoded(chunk: &Encoder) -> impl Iterator<Item = Event> {
    let mut from = Decoder::new(&chunk.bytes);
    std::iter::from_fn(move || {
        let tag = from.tag()?;
        Some(from.event(tag, |number| Ok(StackId(number))).expect("bytes that were encoded here"))
    })
}

impl Window {
    pub fn new(length: Nanos) -> Self {
        Self { length, chunks: VecDeque::new(), past: Past::default() }
    }

    pub fn push(&mut self, event: &Event) {
        match self.chunks.back_mut().filter(|chunk| chunk.bytes.len() < CHUNK) {
            Some(chunk) => chunk.event(event),
            None => {
                let start = event.time - self.length;
                while let Some(old) = self.chunks.pop_front_if(|chunk| chunk.time < start.0) {
                    decoded(&old).for_each(|event| self.past.fold(event));
                }
                self.chunks.push_back_mut(Encoder::default()).event(event);
            }
        }
    }

    /// Writes the last `length` of the events. Their stacks must have been defined.
    pub fn save<W: Write>(self, writer: &mut Writer<W>) -> io::Result<()> {
        let start = Timestamp(self.chunks.back().map_or(0, |chunk| chunk.time)) - self.length;
        let (mut past, mut events) = (self.past, self.chunks.iter().flat_map(decoded).peekable());
        while let Some(event) = events.next_if(|event| event.time < start) {
            past.fold(event);
        }
        past.write(start, writer)?;
        events.try_for_each(|event| writer.event(&event))
    }
}
