//! The state machine that cuts each traced thread's life into stretches.
//!
//! Whatever the events say, a thread's stretches follow each other without gap or overlap, and a
//! thread that wakes or forks another is running at that moment. So chains of wakeups lead
//! strictly back through the events, and end.

use holdup_model::{
    Cpu, Event, EventKind, LockId, StackId, TaskState, Tid, Timestamp, WakeContext,
};
use rustc_hash::FxHashMap;

use super::Span;
use super::roster::{Roster, ThreadId, Wake, WakeId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Running,
    /// Waiting for this CPU.
    Runnable(Cpu),
    Blocked(TaskState, WakeId),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Stretch {
    pub span: Span,
    pub state: State,
    /// Where the thread last left the CPU.
    pub stack: StackId,
    /// Events are missing, so the state may have changed meanwhile.
    pub suspect: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Untraced,
    Running,
    /// On the queue of this CPU, if it was preempted there.
    Runnable(Option<Cpu>),
    Blocked(TaskState, Option<LockId>),
    Gone,
}

#[derive(Clone, Copy)]
struct Open {
    phase: Phase,
    since: Timestamp,
    stack: StackId,
    /// How many losses came before `since`.
    losses: u64,
    /// It was woken while still on the CPU.
    woken_early: bool,
    /// It has been seen on a CPU, so it is not about to be born.
    has_acted: bool,
}

#[derive(Clone, Copy)]
struct Processor {
    first_event: Timestamp,
    has_switched: bool,
}

#[derive(Default)]
pub(super) struct Tracker {
    pub roster: Roster,
    /// From the first event to the latest.
    pub span: Option<Span>,
    pub subject: Option<ThreadId>,
    /// Only announced threads and their children are traced.
    selective: bool,
    losses: u64,
    open: Vec<Open>,
    living: FxHashMap<Tid, ThreadId>,
    cpus: FxHashMap<Cpu, Processor>,
    /// The stretches that the latest event ended. The owner takes them away.
    pub ended: Vec<(ThreadId, Stretch)>,
}

impl Tracker {
    /// The time of the latest event. It never goes back.
    pub fn now(&self) -> Timestamp {
        self.span.map_or(Timestamp(0), |span| span.end)
    }

    /// Returns the thread that the event's `tid` stands for.
    pub fn event(&mut self, event: &Event) -> ThreadId {
        // These come from other collectors, out of step with the scheduler's clock.
        if matches!(
            event.kind,
            EventKind::IrqsOff { .. } | EventKind::Syscall(_) | EventKind::LostCalls { .. }
        ) {
            return self.id(event.tid);
        }
        let span = self.span.get_or_insert(Span { start: event.time, end: event.time });
        span.end = span.end.max(event.time);
        let mut id = self.id(event.tid);
        // A dead thread is still named in the event that buries it, but does nothing after that.
        let acts = !matches!(event.kind, EventKind::Lost { .. } | EventKind::End);
        if acts && self.open[id.index()].phase == Phase::Gone {
            id = self.replace(event.tid);
        }
        match event.kind {
            EventKind::Switch { next, state, stack, lock } => {
                self.seen_running(id, event.cpu, true);
                let phase = match state {
                    TaskState::Runnable => Phase::Runnable(Some(event.cpu)),
                    TaskState::Dead => Phase::Gone,
                    state => Phase::Blocked(state, lock),
                };
                if self.open[id.index()].phase == Phase::Running {
                    self.end(id, State::Running, false, phase);
                    self.open[id.index()].stack = stack;
                }
                self.switch_in(next, event.cpu);
            }
            EventKind::Waking { target, ref context, stack } => {
                self.seen_running(id, event.cpu, false);
                self.waking(id, target, context, stack);
            }
            EventKind::Fork { child } if child != Tid::IDLE && child != event.tid => {
                self.seen_running(id, event.cpu, false);
                self.fork(id, child);
            }
            EventKind::Named { pid, ref comm } if id != ThreadId::IDLE => {
                let is_running = self.open[id.index()].phase == Phase::Running;
                if self.roster.rename(id, self.now(), comm) && is_running {
                    self.end(id, State::Running, false, Phase::Running);
                }
                let known = &mut self.roster.threads[id.index()].pid;
                *known = pid.or(*known);
            }
            // Its switch-in is missing, and this shows where the doubt ends.
            EventKind::Sample { .. }
                if matches!(
                    self.open[id.index()].phase,
                    Phase::Runnable(_) | Phase::Blocked(..)
                ) =>
            {
                self.seen_running(id, event.cpu, false);
            }
            EventKind::Lost { .. } => self.losses += 1,
            EventKind::Begin { subject } => {
                self.selective = true;
                self.subject = subject.map(|tid| self.id(tid));
            }
            EventKind::Traced { state, stack } => {
                let phase = match state {
                    None => Phase::Running,
                    Some(TaskState::Runnable) => Phase::Runnable(None),
                    Some(TaskState::Dead) => Phase::Untraced,
                    Some(state) => Phase::Blocked(state, None),
                };
                if self.admit(id, phase, self.now()) {
                    self.open[id.index()].stack = stack;
                }
            }
            EventKind::Exec { ref command } => {
                self.roster.threads[id.index()].command = Some(command.clone());
            }
            _ => {}
        }
        id
    }

    /// Ends every stretch that is still open.
    pub fn finish(&mut self) {
        for id in self.roster.ids() {
            self.settle(id, false);
        }
    }

    pub fn id(&mut self, tid: Tid) -> ThreadId {
        match self.living.get(&tid) {
            Some(&id) => id,
            None => self.replace(tid),
        }
    }

    fn replace(&mut self, tid: Tid) -> ThreadId {
        let id = if tid == Tid::IDLE { ThreadId::IDLE } else { self.roster.add(tid) };
        let untraced = Open {
            phase: Phase::Untraced,
            since: Timestamp(0),
            stack: StackId::EMPTY,
            losses: 0,
            woken_early: false,
            has_acted: false,
        };
        self.open.resize(self.roster.threads.len(), untraced);
        self.living.insert(tid, id);
        id
    }

    /// Starts to trace a thread that was not traced before.
    fn admit(&mut self, id: ThreadId, phase: Phase, since: Timestamp) -> bool {
        let losses = if since < self.now() { 0 } else { self.losses };
        let open = &mut self.open[id.index()];
        let is_new = open.phase == Phase::Untraced && id != ThreadId::IDLE;
        if is_new {
            *open = Open { phase, since: since.max(open.since), losses, ..*open };
        }
        is_new
    }

    fn seen_running(&mut self, id: ThreadId, cpu: Cpu, switches: bool) {
        let now = self.now();
        if !self.selective {
            let fresh = Processor { first_event: now, has_switched: false };
            let processor = self.cpus.entry(cpu).or_insert(fresh);
            let before = *processor;
            processor.has_switched |= switches;
            // After a switch that did not name it, the trace is filtered, and may never name it.
            if !before.has_switched {
                self.admit(id, Phase::Running, before.first_event);
            } else if switches {
                self.admit(id, Phase::Running, now);
            }
        }
        let open = &mut self.open[id.index()];
        open.has_acted = true;
        match open.phase {
            // If it is discovered later, then only back to here.
            Phase::Untraced => open.since = now,
            Phase::Runnable(_) | Phase::Blocked(..) => {
                self.settle(id, true);
                self.open[id.index()].phase = Phase::Running;
            }
            Phase::Running | Phase::Gone => {}
        }
    }

    fn switch_in(&mut self, tid: Tid, cpu: Cpu) {
        let mut id = self.id(tid);
        if self.open[id.index()].phase == Phase::Gone {
            id = self.replace(tid);
        }
        // Its wakeup may be from before the trace, or just missing, so its time starts here.
        if !self.selective {
            self.admit(id, Phase::Runnable(None), self.now());
        }
        let open = self.open[id.index()];
        let (state, suspect) = match open.phase {
            Phase::Untraced | Phase::Gone => return,
            // Its switch-out is missing.
            Phase::Running => (State::Running, true),
            // A thread is moved just before it runs, so it waited where it was preempted.
            Phase::Runnable(queue) => (State::Runnable(queue.unwrap_or(cpu)), false),
            Phase::Blocked(..) if open.woken_early => (State::Runnable(cpu), false),
            Phase::Blocked(how, _) => {
                (State::Blocked(how, self.roster.add_wake(Wake::Unseen)), false)
            }
        };
        self.end(id, state, suspect, Phase::Running);
        self.open[id.index()].woken_early = false;
    }

    fn waking(&mut self, thread: ThreadId, target: Tid, context: &WakeContext, stack: StackId) {
        let target = self.id(target);
        // Where all threads are traced, one that is first seen being woken has slept since the start.
        if let Some(span) = self.span.filter(|_| !self.selective) {
            self.admit(target, Phase::Blocked(TaskState::Sleeping, None), span.start);
        }
        match self.open[target.index()].phase {
            // It may never leave the CPU, so this counts only if no other wakeup follows.
            Phase::Running => self.open[target.index()].woken_early = true,
            Phase::Blocked(how, lock) => {
                let context = context.clone();
                let wake = self.roster.add_wake(Wake::By { thread, context, stack, lock });
                self.end(target, State::Blocked(how, wake), false, Phase::Runnable(None));
            }
            Phase::Untraced | Phase::Runnable(_) | Phase::Gone => {}
        }
    }

    fn fork(&mut self, parent: ThreadId, tid: Tid) {
        let mut child = self.id(tid);
        // Its name may have come first. Anything more means an earlier thread with the same tid.
        let known = self.open[child.index()];
        if known.phase != Phase::Untraced || known.has_acted {
            self.settle(child, true);
            child = self.replace(tid);
        }
        self.roster.forked(child, parent, self.now());
        self.admit(child, Phase::Runnable(None), self.now());
    }

    /// Ends the open stretch where no event says how it ended.
    fn settle(&mut self, id: ThreadId, suspect: bool) {
        let state = match self.open[id.index()].phase {
            Phase::Untraced | Phase::Gone => return,
            Phase::Running => State::Running,
            Phase::Runnable(queue) => State::Runnable(queue.unwrap_or(Cpu(u32::MAX))),
            Phase::Blocked(how, _) => {
                let wake = if suspect { Wake::Unseen } else { Wake::Pending };
                State::Blocked(how, self.roster.add_wake(wake))
            }
        };
        self.end(id, state, suspect, Phase::Gone);
    }

    fn end(&mut self, id: ThreadId, state: State, suspect: bool, next: Phase) {
        let now = self.now();
        let open = &mut self.open[id.index()];
        let span = Span { start: open.since, end: now };
        let suspect = suspect || open.losses != self.losses;
        self.ended.push((id, Stretch { span, state, stack: open.stack, suspect }));
        *open = Open { phase: next, since: now, losses: self.losses, ..*open };
    }
}
