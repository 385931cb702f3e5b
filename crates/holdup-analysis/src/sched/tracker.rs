//! The state machine that cuts each traced thread's life into stretches.
//!
//! Whatever the events say, a thread's stretches follow each other without gap or overlap, and a
//! thread that wakes or forks another is running at that moment. So chains of wakeups lead
//! strictly back through the events, and end.

use std::sync::Arc;

use holdup_model::{
    Cpu, Event, EventKind, Intake, ObjectKind, StackId, TaskState, Tid, Timestamp, WaitObject,
    WakeContext,
};
use rustc_hash::FxHashMap;

use super::roster::{Delay, ObjectId, Roster, ThreadId, Waited, Wake, WakeId};
use super::{Segment, Span, State};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Stretch {
    pub span: Span,
    pub segment: Segment,
    /// For a wait: the thread had sent nothing since the one before.
    pub quiet: bool,
    pub part: Option<Part>,
}

/// A part of a stretch that has a cause of its own. It may reach beyond the stretch.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Part {
    /// The end of a wait, from when its timer was due.
    Late(Timestamp, Delay),
    Throttled(Span, Option<ObjectId>),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Phase {
    Untraced,
    Running,
    /// On the queue of this CPU, if it was preempted there.
    Runnable(Option<Cpu>),
    Blocked(TaskState, Option<ObjectId>),
    Gone,
}

#[derive(Clone, Copy)]
pub(crate) struct Open {
    pub phase: Phase,
    pub since: Timestamp,
    /// Where it last left the CPU.
    pub stack: StackId,
    /// How many losses came before `since`.
    losses: u64,
    /// It was woken while still on the CPU.
    woken_early: bool,
    /// It has been seen on a CPU, so it is not about to be born.
    has_acted: bool,
    /// When its latest wait began.
    wait_began: Option<Timestamp>,
    /// When its name was last given.
    pub named: Timestamp,
    quiet: bool,
    part: Option<Part>,
    /// How its latest wait ended, which is usually how the next one does.
    last_wake: Option<WakeId>,
    /// Where and when it was last seen on a CPU.
    last_seen: (Cpu, Timestamp),
}

#[derive(Clone, Copy)]
struct Processor {
    first_event: Timestamp,
    has_switched: bool,
    /// The thread that its last switch brought.
    arrived: ThreadId,
}

#[derive(Default)]
pub(crate) struct Tracker {
    pub roster: Roster,
    /// From the first event to the latest.
    pub span: Option<Span>,
    pub subject: Option<ThreadId>,
    /// Only announced threads and their children are traced.
    pub selective: bool,
    losses: u64,
    /// How many events turned out to be missing, besides those that the source counts.
    pub uncounted: u64,
    pub open: Vec<Open>,
    living: FxHashMap<Tid, ThreadId>,
    /// The objects of the latest waits, by their addresses.
    recent_objects: [Option<(Arc<WaitObject>, ObjectId)>; 16],
    cpus: FxHashMap<Cpu, Processor>,
    /// The stretches that the latest event ended. The owner takes them away.
    pub ended: Vec<(ThreadId, Stretch)>,
    /// The thread that the latest switch put on its CPU.
    pub arrived: ThreadId,
    /// For a `WaitedOn` that came after the end of its wait: when that began, and the object.
    pub narrowed: Option<(Timestamp, ObjectId)>,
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
            EventKind::Switch { next, state, stack, ref object, quiet } => {
                self.seen_running(id, event.cpu, true);
                let phase = match state {
                    TaskState::Runnable => Phase::Runnable(Some(event.cpu)),
                    TaskState::Dead => Phase::Gone,
                    state => Phase::Blocked(state, self.object(object.as_ref())),
                };
                if self.open[id.index()].phase == Phase::Running {
                    self.end(id, State::Running, false, phase);
                    if matches!(phase, Phase::Blocked(..)) {
                        self.open[id.index()].wait_began = None;
                    }
                    let open = &mut self.open[id.index()];
                    (open.stack, open.quiet) = (stack, quiet);
                }
                self.switch_in(next, event.cpu);
            }
            EventKind::Waking { target, ref context, stack, intake } => {
                self.seen_running(id, event.cpu, false);
                self.waking(id, target, context, (stack, intake));
            }
            EventKind::TimerDue { due, stack, behind_timer } => {
                let open = &mut self.open[id.index()];
                if matches!(open.phase, Phase::Blocked(..)) {
                    open.part = Some(Part::Late(due, Delay { stack, behind_timer }));
                }
            }
            EventKind::Throttled { from, to, ref cgroup } => {
                if matches!(self.open[id.index()].phase, Phase::Runnable(_)) {
                    let part =
                        Part::Throttled(Span { start: from, end: to }, self.object(Some(cgroup)));
                    self.open[id.index()].part = Some(part);
                }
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
                self.open[id.index()].named = self.now();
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
            EventKind::Resumed { since } => self.resumed(id, event.cpu, since),
            EventKind::WaitedOn { ref object } => {
                let object = self.object(Some(object));
                let open = &mut self.open[id.index()];
                match &mut open.phase {
                    Phase::Blocked(_, on) => *on = object,
                    _ => self.narrowed = open.wait_began.zip(object),
                }
            }
            EventKind::Lost { count } => {
                self.losses += 1;
                self.uncounted += u64::from(count == 0);
            }
            EventKind::Begin { subject } => {
                self.selective = true;
                self.subject = subject.map(|tid| self.id(tid));
            }
            EventKind::Traced { state, stack, ref object } => {
                let phase = match state {
                    None => Phase::Running,
                    Some(TaskState::Runnable) => Phase::Runnable(None),
                    Some(TaskState::Dead) => Phase::Untraced,
                    Some(state) => Phase::Blocked(state, self.object(object.as_ref())),
                };
                if self.admit(id, phase, self.now()) {
                    self.open[id.index()].stack = stack;
                }
            }
            EventKind::Command(ref command) => self.roster.set_command(id, command),
            _ => {}
        }
        id
    }

    /// When the thread's open or latest wait began.
    pub fn latest_wait(&self, id: ThreadId) -> Option<Timestamp> {
        let open = &self.open[id.index()];
        if matches!(open.phase, Phase::Blocked(..)) { Some(open.since) } else { open.wait_began }
    }

    /// Ends every stretch that is still open.
    pub fn finish(&mut self) {
        for id in self.roster.ids() {
            self.settle(id, false);
        }
    }

    #[inline(always)]
    pub fn id(&mut self, tid: Tid) -> ThreadId {
        match self.living.get(&tid) {
            Some(&id) => id,
            None => self.replace(tid),
        }
    }

    pub fn object(&mut self, object: Option<&Arc<WaitObject>>) -> Option<ObjectId> {
        let object = object?;
        let slot = Arc::as_ptr(object).addr() / 16 % self.recent_objects.len();
        if let Some((known, id)) = &self.recent_objects[slot]
            && Arc::ptr_eq(known, object)
        {
            return Some(*id);
        }
        let thread = match (object.kind, u32::try_from(object.key)) {
            (ObjectKind::Child | ObjectKind::Thread, Ok(tid @ 1..)) => {
                self.living.get(&Tid(tid)).copied()
            }
            _ => None,
        };
        let id = self.roster.add_object(Waited { object: Arc::clone(object), thread })?;
        // An id may stand for another thread by the next wait.
        if !matches!(object.kind, ObjectKind::Child | ObjectKind::Thread) {
            self.recent_objects[slot] = Some((Arc::clone(object), id));
        }
        Some(id)
    }

    #[cold]
    fn replace(&mut self, tid: Tid) -> ThreadId {
        let id = if tid == Tid::IDLE { ThreadId::IDLE } else { self.roster.add(tid) };
        let untraced = Open {
            phase: Phase::Untraced,
            since: Timestamp(0),
            stack: StackId::EMPTY,
            losses: 0,
            woken_early: false,
            has_acted: false,
            wait_began: None,
            named: Timestamp(0),
            quiet: false,
            part: None,
            last_wake: None,
            last_seen: (Cpu::UNKNOWN, Timestamp(0)),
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
            let fresh =
                Processor { first_event: now, has_switched: false, arrived: ThreadId::IDLE };
            let processor = self.cpus.entry(cpu).or_insert(fresh);
            let before = *processor;
            processor.has_switched |= switches;
            if switches && before.arrived != id {
                self.displace(before.arrived, cpu);
            }
            // After a switch that did not name it, the trace is filtered, and may never name it.
            if !before.has_switched {
                self.admit(id, Phase::Running, before.first_event);
            } else if switches {
                self.admit(id, Phase::Running, now);
            }
        }
        let open = &mut self.open[id.index()];
        (open.has_acted, open.last_seen) = (true, (cpu, now));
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

    /// Another thread has left the CPU that this one had, so this one's own switch-out is missing.
    /// It ran for as long as it was seen, and what it did since is unknown.
    fn displace(&mut self, id: ThreadId, cpu: Cpu) {
        let Open { phase, since, last_seen, losses, .. } = self.open[id.index()];
        if phase != Phase::Running || last_seen.0 != cpu || cpu == Cpu::UNKNOWN {
            return;
        }
        self.uncounted += u64::from(losses == self.losses);
        let unknown = Phase::Blocked(TaskState::Sleeping, None);
        self.end_at(last_seen.1.max(since), id, State::Running, false, unknown);
        let open = &mut self.open[id.index()];
        // No count of losses is this high, so the stretch will be suspect.
        (open.losses, open.stack) = (u64::MAX, StackId::EMPTY);
    }

    fn switch_in(&mut self, tid: Tid, cpu: Cpu) {
        let mut id = self.id(tid);
        if self.open[id.index()].phase == Phase::Gone {
            id = self.replace(tid);
        }
        self.arrived = id;
        // Its wakeup may be from before the trace, or just missing, so its time starts here.
        if !self.selective {
            self.admit(id, Phase::Runnable(None), self.now());
            self.open[id.index()].last_seen = (cpu, self.now());
            self.cpus.entry(cpu).and_modify(|processor| processor.arrived = id);
        }
        self.arrive(id, cpu, self.now());
    }

    /// The thread was on no CPU at its last event, so it came back between that and now.
    fn resumed(&mut self, id: ThreadId, cpu: Cpu, since: Timestamp) {
        let open = self.open[id.index()];
        if open.phase != Phase::Running {
            self.arrive(id, cpu, since.clamp(open.since, self.now()));
        }
    }

    fn arrive(&mut self, id: ThreadId, cpu: Cpu, time: Timestamp) {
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
        self.end_at(time, id, state, suspect, Phase::Running);
        let running = &mut self.open[id.index()];
        running.woken_early = false;
        // A loss may have fallen on either side of a switch that is reported late.
        if time < self.span.map_or(time, |span| span.end) {
            running.losses = open.losses;
        }
    }

    fn waking(
        &mut self,
        thread: ThreadId,
        target: Tid,
        context: &WakeContext,
        (stack, intake): (StackId, Intake),
    ) {
        let target = self.id(target);
        // Where all threads are traced, one that is first seen being woken has slept since the start.
        if let Some(span) = self.span.filter(|_| !self.selective) {
            self.admit(target, Phase::Blocked(TaskState::Sleeping, None), span.start);
        }
        match self.open[target.index()].phase {
            // It may never leave the CPU, so this counts only if no other wakeup follows.
            Phase::Running => self.open[target.index()].woken_early = true,
            Phase::Blocked(how, _) => {
                let (name, context) = (self.roster.thread(thread).last_name(), context.clone());
                let delay = match self.open[target.index()].part {
                    Some(Part::Late(_, delay)) => delay,
                    _ => Delay::default(),
                };
                let wake = Wake::By { thread, name, context, stack, intake, delay };
                let last = &mut self.open[target.index()].last_wake;
                let wake = match *last {
                    Some(id) if *self.roster.wake(id) == wake => id,
                    _ => *last.insert(self.roster.add_wake(wake)),
                };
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
            Phase::Runnable(queue) => State::Runnable(queue.unwrap_or(Cpu::UNKNOWN)),
            Phase::Blocked(how, _) => {
                let wake = if suspect { Wake::Unseen } else { Wake::Pending };
                State::Blocked(how, self.roster.add_wake(wake))
            }
        };
        self.end(id, state, suspect, Phase::Gone);
    }

    #[inline(always)]
    fn end(&mut self, id: ThreadId, state: State, suspect: bool, next: Phase) {
        self.end_at(self.now(), id, state, suspect, next);
    }

    /// `unreported` says that the event which should have ended the stretch never came.
    #[inline(always)]
    fn end_at(
        &mut self,
        time: Timestamp,
        id: ThreadId,
        state: State,
        unreported: bool,
        next: Phase,
    ) {
        let open = &mut self.open[id.index()];
        let span = Span { start: open.since, end: time };
        let after_loss = open.losses != self.losses;
        self.uncounted += u64::from(unreported && !after_loss && span.start < span.end);
        let object = match (open.phase, state) {
            (Phase::Blocked(_, object), State::Blocked(..)) => {
                open.wait_began = Some(span.start);
                object
            }
            _ => None,
        };
        let (command, suspect) = (self.roster.thread(id).command, unreported || after_loss);
        let segment = Segment { state, stack: open.stack, object, command, suspect, late: false };
        self.ended.push((id, Stretch { span, segment, quiet: open.quiet, part: open.part.take() }));
        (open.phase, open.since, open.losses) = (next, time, self.losses);
    }
}
