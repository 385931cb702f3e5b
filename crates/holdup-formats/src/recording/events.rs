//! Events as records, and back.

use std::sync::Arc;

use holdup_model::{
    CommandLine, Cpu, EndedCall, Event, EventKind, Intake, Name, Nanos, ObjectKind, Pid, StackId,
    TaskState, Tid, Timestamp, WaitObject, WakeContext,
};

use super::tag;
use super::wire::{Decoder, Encoder, Parsed};

/// A state's number is its place here.
const STATES: [TaskState; 6] = [
    TaskState::Runnable,
    TaskState::Sleeping,
    TaskState::Uninterruptible,
    TaskState::Idle,
    TaskState::Stopped,
    TaskState::Dead,
];

/// A kind's number is its place here.
const OBJECT_KINDS: [ObjectKind; 13] = [
    ObjectKind::File,
    ObjectKind::Pipe,
    ObjectKind::Socket,
    ObjectKind::Listener,
    ObjectKind::Client,
    ObjectKind::Futex,
    ObjectKind::Lock,
    ObjectKind::Condition,
    ObjectKind::Child,
    ObjectKind::Thread,
    ObjectKind::OtherThreads,
    ObjectKind::Cgroup,
    ObjectKind::Gil,
];

/// The first version kept this many bytes of a command line, and did not say if there were more.
const FIRST_VERSIONS_COMMAND: usize = 256;

/// Added to the state of a switch.
const QUIET: u32 = 8;
/// A wakeup's context has this many times the intake added to it.
const CONTEXTS: u32 = 4;

fn intake(number: u32) -> Parsed<Intake> {
    Intake::ALL.get(number as usize).copied().ok_or("an intake is unknown")
}

pub(super) fn state_number(state: TaskState) -> u64 {
    STATES.iter().take_while(|&&known| known != state).count() as u64
}

pub(super) fn state(number: u32) -> Parsed<TaskState> {
    STATES.get(number as usize).copied().ok_or("a thread's state is unknown")
}

impl Encoder {
    fn head(&mut self, tag: u8, event: &Event) -> &mut Self {
        let before = std::mem::replace(&mut self.time, event.time.0);
        let step = event.time.0.wrapping_sub(before) as i64;
        self.tag(tag).signed(step).number(event.cpu.0).number(event.tid.0)
    }

    /// An object is written out where a block first uses it, and numbered from 1.
    pub fn object(&mut self, object: Option<&Arc<WaitObject>>) -> &mut Self {
        let Some(object) = object else { return self.number(0u8) };
        if let Some(&number) = self.objects.get(object) {
            return self.number(number);
        }
        let number = self.objects.len() as u32 + 1;
        self.objects.insert(Arc::clone(object), number);
        let kind = OBJECT_KINDS.iter().take_while(|&&known| known != object.kind).count();
        self.number(number).number(kind as u64).number(object.key).text(object.name.as_str())
    }

    /// The file has `earlier` stacks before those of the event's table.
    pub fn event(&mut self, event: &Event, earlier: u32) {
        let numbered = |stack: &StackId| if stack.0 == 0 { 0 } else { stack.0 + earlier };
        match &event.kind {
            EventKind::Switch { next, state, stack, object, quiet } => {
                let state = state_number(*state) + u64::from(if *quiet { QUIET } else { 0 });
                let head = self.head(tag::SWITCH, event);
                head.number(next.0).number(state).number(numbered(stack)).object(object.as_ref())
            }
            EventKind::Waking { target, context, stack, intake } => {
                let intake = *intake as u32 * CONTEXTS;
                let head = self.head(tag::WAKING, event).number(target.0).number(numbered(stack));
                match context {
                    WakeContext::Task => head.number(intake),
                    WakeContext::Irq(name) => head.number(intake + 1).maybe_text(name.as_ref()),
                    WakeContext::Softirq(name) => head.number(intake + 2).maybe_text(name.as_ref()),
                }
            }
            EventKind::TimerDue { due, stack, behind_timer } => {
                let head = self.head(tag::TIMER_DUE, event).number((event.time - *due).0);
                head.number(numbered(stack)).number(*behind_timer)
            }
            EventKind::Asked { at, intake } => {
                self.head(tag::ASKED, event).number((event.time - *at).0).number(*intake as u32)
            }
            EventKind::Throttled { from, to, cgroup } => {
                let head = self.head(tag::THROTTLED, event).number((event.time - *to).0);
                head.number((*to - *from).0).object(Some(cgroup))
            }
            EventKind::Fork { child } => self.head(tag::FORK, event).number(child.0),
            EventKind::Named { pid, comm } => {
                self.head(tag::NAMED, event).maybe(pid.map(|pid| pid.0)).text(comm.as_str())
            }
            EventKind::Sample { stack, period } => {
                self.head(tag::SAMPLE, event).number(numbered(stack)).number(period.0)
            }
            EventKind::Lost { count } => self.head(tag::LOST, event).number(*count),
            EventKind::Begin { subject } => {
                self.head(tag::BEGIN, event).maybe(subject.map(|tid| tid.0))
            }
            EventKind::Traced { state, stack, object } => {
                let head = self.head(tag::TRACED, event).maybe(state.map(state_number));
                head.number(numbered(stack)).object(object.as_ref())
            }
            EventKind::WaitedOn { object } => self.head(tag::WAITED_ON, event).object(Some(object)),
            EventKind::Resumed { since } => {
                self.head(tag::RESUMED, event).number((event.time - *since).0)
            }
            EventKind::Command(CommandLine { text, cut }) => {
                self.head(tag::COMMAND, event).text(text.as_str()).number(*cut)
            }
            EventKind::Ran { from, to } => {
                self.head(tag::RAN, event).number((event.time - *to).0).number((*to - *from).0)
            }
            EventKind::IrqsOff { length, stack } => {
                self.head(tag::IRQS_OFF, event).number(length.0).number(numbered(stack))
            }
            EventKind::Syscall(call) => {
                let head = self.head(tag::SYSCALL, event).text(call.name.as_str());
                head.text(call.comm.as_str()).number(call.length.0).maybe_text(call.error.as_ref());
                head.number(call.partial).number(numbered(&call.stack))
            }
            EventKind::LostCalls { count } => self.head(tag::LOST_CALLS, event).number(*count),
            EventKind::Examined(thread) => self.examined(event, thread, numbered(&thread.stack)),
            EventKind::Traffic(traffic) => {
                self.head(tag::TRAFFIC, event).traffic(event.time, traffic)
            }
            EventKind::End => self.head(tag::END, event),
        };
    }
}

impl Decoder<'_> {
    pub fn object(&mut self) -> Parsed<Option<Arc<WaitObject>>> {
        let number = self.small()? as usize;
        if number == 0 {
            return Ok(None);
        }
        // The first version knew only futexes, and only by a number.
        if self.version == 1 {
            let futex =
                WaitObject { kind: ObjectKind::Futex, key: number as u64, name: Name::default() };
            return Ok(Some(Arc::new(futex)));
        }
        if number == self.objects.len() + 1 {
            let kind =
                *OBJECT_KINDS.get(self.small()? as usize).ok_or("an object's kind is unknown")?;
            let object = WaitObject { kind, key: self.number()?, name: self.text()? };
            self.objects.push(Arc::new(object));
        }
        self.objects
            .get(number - 1)
            .cloned()
            .map(Some)
            .ok_or("a record refers to an object that has not come")
    }

    /// The rest of a record that began with `tag`. `stack` turns the file's numbers into ids.
    #[inline]
    pub fn event(&mut self, tag: u8, stack: impl Fn(u32) -> Parsed<StackId>) -> Parsed<Event> {
        if tag == tag::EXAMINED {
            return self.examined(stack);
        }
        self.time = self.time.wrapping_add_signed(self.signed()?);
        let (time, cpu, tid) = (Timestamp(self.time), Cpu(self.small()?), Tid(self.small()?));
        let kind = match tag {
            tag::SWITCH => {
                let (next, number) = (Tid(self.small()?), self.small()?);
                let (stack, object) = (stack(self.small()?)?, self.object()?);
                EventKind::Switch {
                    next,
                    state: state(number & !QUIET)?,
                    stack,
                    object,
                    quiet: number & QUIET != 0,
                }
            }
            tag::WAKING => {
                let (target, stack, number) =
                    (Tid(self.small()?), stack(self.small()?)?, self.small()?);
                let context = match number % CONTEXTS {
                    0 => WakeContext::Task,
                    1 => WakeContext::Irq(self.maybe_text()?),
                    2 => WakeContext::Softirq(self.maybe_text()?),
                    _ => return Err("a wakeup's context is unknown"),
                };
                EventKind::Waking { target, context, stack, intake: intake(number / CONTEXTS)? }
            }
            tag::TIMER_DUE => EventKind::TimerDue {
                due: time - Nanos(self.number()?),
                stack: stack(self.small()?)?,
                behind_timer: self.number()? != 0,
            },
            tag::ASKED => EventKind::Asked {
                at: time - Nanos(self.number()?),
                intake: intake(self.small()?)?,
            },
            tag::THROTTLED => {
                let to = time - Nanos(self.number()?);
                let from = to - Nanos(self.number()?);
                EventKind::Throttled {
                    from,
                    to,
                    cgroup: self.object()?.ok_or("a cgroup is missing")?,
                }
            }
            tag::FORK => EventKind::Fork { child: Tid(self.small()?) },
            tag::NAMED => {
                EventKind::Named { pid: self.maybe_small()?.map(Pid), comm: self.text()? }
            }
            tag::SAMPLE => {
                EventKind::Sample { stack: stack(self.small()?)?, period: Nanos(self.number()?) }
            }
            tag::LOST => EventKind::Lost { count: self.number()? },
            tag::BEGIN => EventKind::Begin { subject: self.maybe_small()?.map(Tid) },
            tag::TRACED => EventKind::Traced {
                state: self.maybe_small()?.map(state).transpose()?,
                stack: stack(self.small()?)?,
                object: if self.version == 1 { None } else { self.object()? },
            },
            tag::WAITED_ON => {
                EventKind::WaitedOn { object: self.object()?.ok_or("a wait's object is missing")? }
            }
            tag::RESUMED => EventKind::Resumed { since: time - Nanos(self.number()?) },
            tag::COMMAND => {
                let text = self.text()?;
                let cut = if self.version == 1 {
                    text.as_str().len() >= FIRST_VERSIONS_COMMAND
                } else {
                    self.number()? != 0
                };
                EventKind::Command(CommandLine { text, cut })
            }
            tag::RAN => {
                let to = time - Nanos(self.number()?);
                EventKind::Ran { from: to - Nanos(self.number()?), to }
            }
            tag::IRQS_OFF => {
                EventKind::IrqsOff { length: Nanos(self.number()?), stack: stack(self.small()?)? }
            }
            tag::SYSCALL => EventKind::Syscall(Box::new(EndedCall {
                name: self.text()?,
                comm: self.text()?,
                length: Nanos(self.number()?),
                error: self.maybe_text()?,
                partial: self.number()? != 0,
                stack: stack(self.small()?)?,
            })),
            tag::LOST_CALLS => EventKind::LostCalls { count: self.number()? },
            tag::TRAFFIC => EventKind::Traffic(self.traffic(time)?),
            tag::END => EventKind::End,
            _ => return Err("a record's type is unknown"),
        };
        Ok(Event { time, cpu, tid, kind })
    }
}
