//! A tracker's present state as the first events of a new trace, which lets it forget its past.

use holdup_model::{Cpu, Event, EventKind, Nanos, StackId, TaskState, Tid, Timestamp};

use super::roster::ThreadId;
use super::tracker::{Phase, Tracker};

/// A thread that is not traced is named anew more often than this, while it matters.
const NAME_LIFE: Nanos = Nanos::from_millis(2_000);
/// What a roster may hold, beyond a few things for each living thread.
const SLACK: usize = 8192;

impl Tracker {
    /// Events at `time` that bring a new tracker to this one's state.
    fn snapshot(
        &self,
        time: Timestamp,
        mut translate: impl FnMut(StackId) -> StackId,
    ) -> Vec<Event> {
        let mut events = Vec::new();
        let mut add = |tid, kind| events.push(Event { time, cpu: Cpu(0), tid, kind });
        if self.selective {
            let subject = self.subject.map(|id| self.roster.thread(id).tid);
            add(Tid::IDLE, EventKind::Begin { subject });
        }
        for id in self.roster.ids() {
            let (thread, open) = (self.roster.thread(id), &self.open[id.index()]);
            let found = match open.phase {
                Phase::Gone => continue,
                Phase::Untraced if self.now() - open.named > NAME_LIFE => continue,
                Phase::Untraced => None,
                Phase::Running => Some((None, None)),
                Phase::Runnable(_) => Some((Some(TaskState::Runnable), None)),
                Phase::Blocked(how, object) => Some((Some(how), object)),
            };
            let comm = self.roster.name(thread.last_name()).clone();
            add(thread.tid, EventKind::Named { pid: thread.pid, comm });
            if let Some(command) = thread.command {
                add(thread.tid, EventKind::Command(self.roster.command(command).clone()));
            }
            if let Some((state, object)) = found {
                let object = object.map(|id| self.roster.object(id).object.clone());
                add(thread.tid, EventKind::Traced { state, stack: translate(open.stack), object });
            }
        }
        events
    }

    fn restart(&mut self, translate: impl FnMut(StackId) -> StackId) {
        let events = self.snapshot(self.now(), translate);
        *self = Self::default();
        events.iter().for_each(|event| _ = self.event(event));
        self.ended.clear();
    }
}

/// Follows what each thread is doing now, in memory that does not grow with the trace.
#[derive(Default)]
pub struct ThreadStates {
    pub(crate) tracker: Tracker,
    /// The roster's size when it last started afresh.
    fresh_size: usize,
}

impl ThreadStates {
    pub fn event(&mut self, event: &Event) {
        self.track(event);
    }

    /// The ids of threads, and the stretches that the event ended, hold until the next call.
    pub(crate) fn track(&mut self, event: &Event) -> ThreadId {
        if self.tracker.roster.size() > 2 * self.fresh_size + SLACK {
            self.translate_stacks(|stack| stack);
        }
        self.tracker.ended.clear();
        self.tracker.event(event)
    }

    /// Gives the stacks that threads were last seen in their ids in another table.
    pub fn translate_stacks(&mut self, translate: impl FnMut(StackId) -> StackId) {
        self.tracker.restart(translate);
        self.fresh_size = self.tracker.roster.size();
    }

    /// Another that goes on from the same state.
    pub fn copy(&self) -> Self {
        let mut copy = Self::default();
        self.snapshot(self.tracker.now()).iter().for_each(|event| _ = copy.tracker.event(event));
        copy.fresh_size = copy.tracker.roster.size();
        copy
    }

    /// The events that a trace must start with at `time`, to go on from here.
    pub fn snapshot(&self, time: Timestamp) -> Vec<Event> {
        self.tracker.snapshot(time, |stack| stack)
    }
}
