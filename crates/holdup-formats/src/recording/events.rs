//! Events as records, and back.

use std::num::NonZeroU32;

use holdup_model::{
    Cpu, EndedCall, Event, EventKind, LockId, Nanos, Pid, StackId, TaskState, Tid, Timestamp,
    WakeContext,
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

fn state_number(state: TaskState) -> u64 {
    STATES.iter().take_while(|&&known| known != state).count() as u64
}

fn state(number: u32) -> Parsed<TaskState> {
    STATES.get(number as usize).copied().ok_or("a thread's state is unknown")
}

impl Encoder {
    fn head(&mut self, tag: u8, event: &Event) -> &mut Self {
        let before = std::mem::replace(&mut self.time, event.time.0);
        let step = event.time.0.wrapping_sub(before) as i64;
        self.tag(tag).signed(step).number(event.cpu.0).number(event.tid.0)
    }

    pub fn event(&mut self, event: &Event) {
        match &event.kind {
            EventKind::Switch { next, state, stack, lock } => {
                let lock = lock.map_or(0, |lock| lock.0.get());
                let head = self.head(tag::SWITCH, event);
                head.number(next.0).number(state_number(*state)).number(stack.0).number(lock)
            }
            EventKind::Waking { target, context, stack } => {
                let head = self.head(tag::WAKING, event).number(target.0).number(stack.0);
                match context {
                    WakeContext::Task => head.number(0u8),
                    WakeContext::Irq(name) => head.number(1u8).maybe_text(name.as_ref()),
                    WakeContext::Softirq(name) => head.number(2u8).maybe_text(name.as_ref()),
                }
            }
            EventKind::Fork { child } => self.head(tag::FORK, event).number(child.0),
            EventKind::Named { pid, comm } => {
                self.head(tag::NAMED, event).maybe(pid.map(|pid| pid.0)).text(comm.as_str())
            }
            EventKind::Sample { stack, period } => {
                self.head(tag::SAMPLE, event).number(stack.0).number(period.0)
            }
            EventKind::Lost { count } => self.head(tag::LOST, event).number(*count),
            EventKind::Begin { subject } => {
                self.head(tag::BEGIN, event).maybe(subject.map(|tid| tid.0))
            }
            EventKind::Traced { state, stack } => {
                self.head(tag::TRACED, event).maybe(state.map(state_number)).number(stack.0)
            }
            EventKind::Exec { command } => self.head(tag::EXEC, event).text(command.as_str()),
            EventKind::Ran { from, to } => {
                self.head(tag::RAN, event).number((event.time - *to).0).number((*to - *from).0)
            }
            EventKind::IrqsOff { length, stack } => {
                self.head(tag::IRQS_OFF, event).number(length.0).number(stack.0)
            }
            EventKind::Syscall(call) => {
                let head = self.head(tag::SYSCALL, event).text(call.name.as_str());
                head.text(call.comm.as_str()).number(call.length.0).maybe_text(call.error.as_ref());
                head.number(call.partial).number(call.stack.0)
            }
            EventKind::LostCalls { count } => self.head(tag::LOST_CALLS, event).number(*count),
            EventKind::End => self.head(tag::END, event),
        };
    }
}

impl Decoder<'_> {
    /// The rest of a record that began with `tag`. `stack` turns the file's numbers into ids.
    pub fn event(&mut self, tag: u8, stack: impl Fn(u32) -> Parsed<StackId>) -> Parsed<Event> {
        self.time = self.time.wrapping_add_signed(self.signed()?);
        let (time, cpu, tid) = (Timestamp(self.time), Cpu(self.small()?), Tid(self.small()?));
        let kind = match tag {
            tag::SWITCH => EventKind::Switch {
                next: Tid(self.small()?),
                state: state(self.small()?)?,
                stack: stack(self.small()?)?,
                lock: NonZeroU32::new(self.small()?).map(LockId),
            },
            tag::WAKING => EventKind::Waking {
                target: Tid(self.small()?),
                stack: stack(self.small()?)?,
                context: match self.number()? {
                    0 => WakeContext::Task,
                    1 => WakeContext::Irq(self.maybe_text()?),
                    2 => WakeContext::Softirq(self.maybe_text()?),
                    _ => return Err("a wakeup's context is unknown"),
                },
            },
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
            },
            tag::EXEC => EventKind::Exec { command: self.text()? },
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
            tag::END => EventKind::End,
            _ => return Err("a record's type is unknown"),
        };
        Ok(Event { time, cpu, tid, kind })
    }
}
