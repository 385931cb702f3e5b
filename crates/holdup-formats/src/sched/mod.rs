//! From a trace's records to the model's scheduler events.
//!
//! A thread is named by the scheduler's own events where it can be: the context column has only the
//! last name that the kernel remembered, cut short, or none.

pub(crate) mod fields;
mod interrupts;
mod numbering;
mod survey;
#[cfg(test)]
mod tests;

use holdup_model::{
    Cpu, Event, EventKind, FileNote, Intake, Loss, Name, Nanos, Pid, Sink, StackId, Stacks,
    TaskState, Tid, Timestamp, WakeContext,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::callers::Stacked;
use crate::tracepoint::Fields;
use crate::{Body, Change, Context, Record, RecordSink, Survey, Tracepoint, Unwinder};
use fields::State;
use interrupts::Interrupts;
use numbering::Numbering;
pub use survey::SwitchSurvey;

/// The kernel logs a switch before it makes it, and no switch takes longer than this.
const LONGEST_SWITCH: Nanos = Nanos::from_millis(1);

#[derive(Default)]
struct Thread {
    comm: Vec<u8>,
    pid: Option<Pid>,
    named_by_event: bool,
    on_cpu: Option<bool>,
    is_announced: bool,
}

#[derive(Default)]
struct Processor {
    interrupts: Interrupts,
    /// The thread that the last switch took off it and when, until something shows that it is over.
    leaving: Option<(Tid, Timestamp)>,
}

pub struct SchedulerEvents<'a> {
    sink: &'a mut dyn Sink,
    queue: Stacked<'a, Event>,
    now: Timestamp,
    cpu: Cpu,
    threads: FxHashMap<Tid, Thread>,
    cpus: FxHashMap<Cpu, Processor>,
    /// What each number in a binary `prev_state` turned out to mean.
    states: FxHashMap<i64, Option<State>>,
    numbering: Numbering,
    /// If the trace follows only some threads, those that are known from its start.
    followed: Option<FxHashSet<Tid>>,
    has_begun: bool,
    loss: Loss,
    has_waking: bool,
    has_wakeup: bool,
    has_fork: bool,
    switches: u64,
    unreadable: u64,
}

impl<'a> SchedulerEvents<'a> {
    pub fn new(
        stacks: &'a mut Stacks,
        unwinder: &'a mut dyn Unwinder,
        sink: &'a mut dyn Sink,
        survey: &Survey,
    ) -> Self {
        let (switches, mut loss) = (&survey.of_switches, Loss::default());
        if survey.switches > 0 && !survey.times_waits() {
            loss.note(FileNote::OnlySwitchOuts);
        }
        Self {
            sink,
            queue: Stacked::new(stacks, unwinder),
            now: Timestamp(0),
            cpu: Cpu::UNKNOWN,
            threads: FxHashMap::default(),
            cpus: FxHashMap::default(),
            states: FxHashMap::default(),
            numbering: switches.numbering,
            followed: switches.has_only_switch_outs().then(|| switches.leavers.clone()),
            has_begun: false,
            loss,
            has_waking: false,
            has_wakeup: false,
            has_fork: false,
            switches: 0,
            unreadable: 0,
        }
    }

    /// Sends the last events. `None` if the trace had no switch at all.
    pub fn finish(mut self) -> Option<Loss> {
        self.release(true);
        let mut loss = Loss { events: self.unreadable, ..self.loss };
        if self.unreadable > 0 {
            loss.note(FileNote::UnreadableSchedulerEvents { count: self.unreadable });
        }
        match (self.has_waking, self.has_wakeup) {
            (true, _) => {}
            (false, true) => loss.note(FileNote::NoWakingEvents),
            (false, false) => loss.note(FileNote::NoWakeups),
        }
        (self.switches > 0).then_some(loss)
    }

    fn release(&mut self, over: bool) {
        while let Some((mut event, found)) = self.queue.pop(over) {
            match &mut event.kind {
                _ if found == StackId::EMPTY => {}
                EventKind::Switch { stack, .. } | EventKind::Waking { stack, .. } => {
                    *stack = self.queue.without_tracing(found);
                }
                EventKind::Sample { stack, .. } => *stack = found,
                _ => {}
            }
            self.sink.event(&event, self.queue.stacks);
        }
    }

    fn event(&self, tid: Tid, kind: EventKind) -> Event {
        Event { time: self.now, cpu: self.cpu, tid, kind }
    }

    fn send(&mut self, tid: Tid, kind: EventKind) {
        self.queue.push(self.event(tid, kind));
    }

    fn name(&mut self, (tid, comm): (Tid, &[u8]), pid: Option<Pid>, by_event: bool) {
        let thread = self.threads.entry(tid).or_default();
        let renamed =
            !comm.is_empty() && (by_event || !thread.named_by_event) && thread.comm != comm;
        thread.named_by_event |= by_event;
        if tid == Tid::IDLE || !renamed && (pid.is_none() || pid == thread.pid) {
            return;
        }
        if renamed {
            comm.clone_into(&mut thread.comm);
        }
        thread.pid = pid.or(thread.pid);
        let kind = EventKind::Named { pid: thread.pid, comm: Name::from_bytes(&thread.comm) };
        self.send(tid, kind);
    }

    /// The thread that was on the CPU, which gets its name first.
    fn current(&mut self, context: &Context<'_>) -> Option<Tid> {
        let tid = context.tid?;
        self.name((tid, context.comm), context.pid, false);
        self.announce(tid, None);
        Some(tid)
    }

    /// In a trace that follows only some threads, says that this is one. Nothing is known of the others.
    fn announce(&mut self, tid: Tid, state: Option<TaskState>) {
        if self.followed.is_some()
            && tid != Tid::IDLE
            && !std::mem::replace(&mut self.threads.entry(tid).or_default().is_announced, true)
        {
            self.send(tid, EventKind::Traced { state, stack: StackId::EMPTY, object: None });
        }
    }

    /// Whether the record is logged under a thread that is on its way off the CPU. An interrupt
    /// that lands in the middle of a switch does that.
    fn is_mid_switch(&mut self, context: &Context<'_>) -> bool {
        let leaving = &mut self.cpus.entry(self.cpu).or_default().leaving;
        *leaving = leaving
            .filter(|&(tid, since)| context.tid == Some(tid) && self.now - since <= LONGEST_SWITCH);
        leaving.is_some_and(|(tid, _)| {
            self.threads.get(&tid).is_some_and(|thread| thread.on_cpu == Some(false))
        })
    }

    fn state(&mut self, event: &Tracepoint<'_>) -> Option<TaskState> {
        let state = match event.fields {
            Fields::Binary(raw) => {
                *self.states.entry(raw.int("prev_state")?).or_insert_with(|| fields::state(event))
            }
            Fields::Text(_) => fields::state(event),
        };
        Some(match state? {
            State::Named(state) => state,
            State::Number(number) => {
                self.numbering.learn(number);
                if self.numbering.is_in_doubt(number) {
                    self.loss.note(FileNote::StateNumberInDoubt);
                }
                self.numbering.state(number)
            }
        })
    }

    fn waking(&mut self, context: &Context<'_>, event: &Tracepoint<'_>) -> Option<()> {
        let mut from = self.cpus.entry(self.cpu).or_default().interrupts.context(context);
        let waker = if self.is_mid_switch(context) {
            if from == WakeContext::Task {
                from = WakeContext::Irq(None);
            }
            Tid::IDLE
        } else {
            self.current(context)?
        };
        let target = fields::task(event, fields::TARGET)?;
        self.name(target, None, true);
        let kind = EventKind::Waking {
            target: target.0,
            context: from,
            stack: StackId::EMPTY,
            intake: Intake::Unknown,
        };
        self.queue.push_open(context, self.event(waker, kind));
        Some(())
    }

    fn switch(&mut self, context: &Context<'_>, prev: Tid, next: Tid, state: TaskState) {
        self.switches += 1;
        self.announce(prev, None);
        if self.followed.as_ref().is_some_and(|followed| followed.contains(&next)) {
            self.announce(next, Some(TaskState::Runnable));
        }
        self.threads.entry(prev).or_default().on_cpu = Some(false);
        self.threads.entry(next).or_default().on_cpu = Some(true);
        if state == TaskState::Dead {
            self.threads.insert(prev, Thread { on_cpu: Some(false), ..Thread::default() });
        }
        let kind =
            EventKind::Switch { next, state, stack: StackId::EMPTY, object: None, quiet: false };
        self.queue.push_open(context, self.event(prev, kind));
    }

    fn tracepoint(&mut self, context: &Context<'_>, event: &Tracepoint<'_>) -> Option<()> {
        match event.name {
            b"sched_switch" => {
                context.time?;
                let (prev, next) =
                    (fields::task(event, fields::PREV)?, fields::task(event, fields::NEXT)?);
                let state = self.state(event)?;
                self.name(prev, context.pid.filter(|_| context.tid == Some(prev.0)), true);
                self.name(next, None, true);
                let processor = self.cpus.entry(self.cpu).or_default();
                processor.interrupts.switched();
                // Where switch-ins are missing, the thread may really be back.
                let is_whole = self.followed.is_none() && context.cpu.is_some();
                processor.leaving = (is_whole && prev.0 != Tid::IDLE).then_some((prev.0, self.now));
                self.switch(context, prev.0, next.0, state);
            }
            // sched_wakeup repeats sched_waking, and often on the woken thread's CPU.
            b"sched_wakeup" if self.has_waking => {}
            b"sched_waking" | b"sched_wakeup" => {
                self.has_wakeup = true;
                self.has_waking |= event.name == b"sched_waking";
                self.waking(context, event)?;
            }
            b"sched_wakeup_new" if self.has_fork => {}
            b"sched_process_fork" | b"sched_wakeup_new" => {
                self.has_fork = event.name == b"sched_process_fork";
                let child = fields::task(
                    event,
                    if self.has_fork { fields::CHILD } else { fields::TARGET },
                )?;
                let parent = self.current(context)?;
                self.threads.remove(&child.0);
                self.send(parent, EventKind::Fork { child: child.0 });
                self.name(child, None, true);
            }
            _ => self.cpus.entry(self.cpu).or_default().interrupts.follow(event, context),
        }
        Some(())
    }

    /// perf's own switch records fill in what the tracepoint, if recorded too, has not said.
    fn switched(&mut self, context: &Context<'_>, out: Option<TaskState>, other: Option<Tid>) {
        let Some(tid) = context.tid.filter(|&tid| tid != Tid::IDLE) else { return };
        if self.threads.entry(tid).or_default().on_cpu == Some(out.is_none()) {
            return;
        }
        self.current(context);
        match out {
            Some(state) => self.switch(context, tid, other.unwrap_or(Tid::IDLE), state),
            None => self.switch(context, Tid::IDLE, tid, TaskState::Runnable),
        }
    }
}

impl RecordSink for SchedulerEvents<'_> {
    fn record(&mut self, record: &Record<'_>) {
        if !matches!(record.body, Body::Change(Change::Exit)) && self.queue.absorb(record) {
            return;
        }
        let context = &record.context;
        self.now = self.now.max(context.time.unwrap_or_default());
        self.cpu = context.cpu.unwrap_or(Cpu::UNKNOWN);
        if self.followed.is_some() && context.time.is_some() && !self.has_begun {
            self.has_begun = true;
            self.send(Tid::IDLE, EventKind::Begin { subject: None });
        }
        match record.body {
            Body::Event(ref event) => {
                let is_readable = self.tracepoint(context, event).is_some();
                self.unreadable += u64::from(!is_readable);
                if !is_readable {
                    self.lost(1);
                }
            }
            Body::Switched { out, other } => self.switched(context, out, other),
            Body::Change(Change::Exit) => self.switched(context, Some(TaskState::Dead), None),
            Body::Sample { name, period: Some(period) } if is_cpu_time(name) => {
                if !self.is_mid_switch(context)
                    && let Some(tid) = self.current(context)
                {
                    let kind = EventKind::Sample { stack: StackId::EMPTY, period: Nanos(period) };
                    self.queue.push_open(context, self.event(tid, kind));
                }
            }
            Body::Lost { count } => self.lost(count.unwrap_or(1)),
            Body::Elided | Body::BufferStarted => self.lost(0),
            _ => {}
        }
        self.release(false);
    }
}

impl SchedulerEvents<'_> {
    fn lost(&mut self, count: u64) {
        self.cpus.remove(&self.cpu);
        // Before the first time is known there is nothing to pair, and no time to give the loss.
        if self.now > Timestamp(0) {
            self.send(Tid::IDLE, EventKind::Lost { count });
        }
    }
}

/// Whether a sample's period is nanoseconds on a CPU.
pub(crate) fn is_cpu_time(event: &[u8]) -> bool {
    event.starts_with(b"cpu-clock") || event.starts_with(b"task-clock")
}
