//! The hooks' records as events.
//!
//! Each record says who is traced and what they are called. An event says so only when that changes.

use std::num::NonZeroU32;

use holdup_model::{
    Cpu, Event, EventKind, LockId, Name, Nanos, Pid, StackId, TaskState, Tid, Timestamp,
    WakeContext,
};
use rustc_hash::FxHashMap;
use zerocopy::FromBytes;

use super::syscalls::{CallDecoder, CallEventRecord, RECORD_CALL_EVENT};
use super::wire::{self, Head, Who};
use crate::engine::{Delivery, Resolver};
use crate::stream::paths::{Paths, RECORD_PATH};

/// Past this, locks and untraced threads are forgotten, and introduced again when they come back.
const REMEMBERED: usize = 1 << 17;

#[derive(Default)]
struct Known {
    name: Option<(u32, [u8; 16])>,
    traced: bool,
}

#[derive(Default)]
pub struct Decoder {
    pub events: Vec<Event>,
    /// The moment that events count as 0.
    pub origin: Timestamp,
    pub period: Nanos,
    pub switches: u64,
    paths: Paths,
    calls: CallDecoder,
    time: Timestamp,
    cpu: Cpu,
    threads: FxHashMap<Tid, Known>,
    locks: FxHashMap<(u32, u64), LockId>,
    last_lock: u32,
}

impl Decoder {
    pub fn relative(&self, monotonic: Timestamp) -> Timestamp {
        Timestamp((monotonic - self.origin).0)
    }

    /// Sets the time of the events that follow. CPUs may disagree by nanoseconds about the order.
    pub fn advance(&mut self, monotonic: Timestamp) {
        self.time = self.time.max(self.relative(monotonic));
    }

    pub fn push(&mut self, tid: Tid, kind: EventKind) {
        self.events.push(Event { time: self.time, cpu: self.cpu, tid, kind });
    }

    /// `None` for a record that cannot be decoded.
    pub fn decode(&mut self, delivery: Delivery<'_>, resolver: &mut Resolver) -> Option<()> {
        match delivery {
            Delivery::Lost { count, time } => {
                self.advance(time);
                self.push(Tid::IDLE, EventKind::Lost { count });
                Some(())
            }
            Delivery::Record { kind: RECORD_PATH, bytes } => self.paths.learn(bytes),
            Delivery::Record { kind: RECORD_CALL_EVENT, bytes } => self.syscall(bytes, resolver),
            Delivery::Record { kind, bytes } => self.record(kind, bytes, resolver),
        }
    }

    fn syscall(&mut self, record: &[u8], resolver: &mut Resolver) -> Option<()> {
        let record = CallEventRecord::ref_from_bytes(record).ok()?;
        // Not the header's time: a call that the end of the trace cut is sent afterwards.
        self.advance(Timestamp(record.began) + Nanos(record.duration));
        self.cpu = Cpu(record.cpu);
        let call = self.calls.decode(record, resolver);
        self.push(Tid(record.tid), EventKind::Syscall(Box::new(call)));
        Some(())
    }

    fn record(&mut self, kind: u32, record: &[u8], resolver: &mut Resolver) -> Option<()> {
        let (head, _) = Head::ref_from_prefix(record).ok()?;
        self.advance(Timestamp(head.header.time));
        self.cpu = Cpu(head.cpu);
        let stack = resolver.stack(head.user, head.kernel);
        if kind == wire::RECORD_FOUND {
            let found = wire::Found::ref_from_bytes(record).ok()?.state;
            self.introduce(&head.who, (found != wire::ON_CPU).then(|| wire::state(found)), stack);
            return Some(());
        }
        let tid = self.introduce(&head.who, None, StackId::EMPTY);
        let kind = match kind {
            wire::RECORD_SWITCH => {
                self.switch(&head.who, wire::Switch::ref_from_bytes(record).ok()?, stack)
            }
            wire::RECORD_WAKING => {
                let waking = wire::Waking::ref_from_bytes(record).ok()?;
                let target =
                    self.introduce(&waking.target, Some(TaskState::Sleeping), StackId::EMPTY);
                let context = resolver.wake_context(waking.waker_kind).unwrap_or(WakeContext::Task);
                EventKind::Waking { target, context, stack }
            }
            wire::RECORD_FORK => {
                let child = &wire::Fork::ref_from_bytes(record).ok()?.child;
                self.push(tid, EventKind::Fork { child: Tid(child.tid) });
                self.threads.insert(Tid(child.tid), Known { name: None, traced: true });
                self.introduce(child, None, StackId::EMPTY);
                return Some(());
            }
            wire::RECORD_EXEC => {
                let exec = wire::Exec::ref_from_bytes(record).ok()?;
                let arguments = exec.command.get(..exec.length as usize)?;
                if arguments.is_empty() {
                    return Some(());
                }
                let spaced: Vec<_> =
                    arguments.iter().map(|&b| if b == 0 { b' ' } else { b }).collect();
                EventKind::Exec { command: Name::from_bytes(spaced.trim_ascii_end()) }
            }
            wire::RECORD_SAMPLE => EventKind::Sample { stack, period: self.period },
            wire::RECORD_RAN => {
                let ran = wire::Ran::ref_from_bytes(record).ok()?;
                let [from, to] = [ran.from, ran.to].map(|time| self.relative(Timestamp(time)));
                EventKind::Ran { from, to }
            }
            _ => return None,
        };
        self.push(tid, kind);
        Some(())
    }

    fn switch(&mut self, prev: &Who, switch: &wire::Switch, stack: StackId) -> EventKind {
        self.switches += 1;
        let next = self.introduce(&switch.next, Some(TaskState::Runnable), StackId::EMPTY);
        let state = wire::state(switch.state);
        if state == TaskState::Dead {
            self.threads.remove(&Tid(prev.tid));
        }
        let waits = state == TaskState::Sleeping && switch.futex != 0;
        EventKind::Switch {
            next,
            state,
            stack,
            lock: waits.then(|| self.lock(prev.pid, switch.futex)),
        }
    }

    fn lock(&mut self, pid: u32, address: u64) -> LockId {
        if self.locks.len() >= REMEMBERED {
            self.locks.clear();
        }
        *self.locks.entry((pid, address)).or_insert_with(|| {
            self.last_lock = self.last_lock.wrapping_add(1);
            LockId(NonZeroU32::new(self.last_lock).unwrap_or(NonZeroU32::MAX))
        })
    }

    /// Sends what is new about a thread. `state` is what it must be, if it is newly traced.
    fn introduce(&mut self, who: &Who, state: Option<TaskState>, stack: StackId) -> Tid {
        let tid = Tid(who.tid);
        if tid == Tid::IDLE {
            return tid;
        }
        if self.threads.len() == self.threads.capacity() && self.threads.len() >= REMEMBERED {
            self.threads.retain(|_, known| known.traced);
        }
        let known = self.threads.entry(tid).or_default();
        let is_renamed = known.name.replace((who.pid, who.comm)) != Some((who.pid, who.comm));
        let is_new = who.traced != 0 && !std::mem::replace(&mut known.traced, true);
        if is_renamed {
            let comm = Name::from_bytes(&who.comm[..15]);
            self.push(tid, EventKind::Named { pid: Some(Pid(who.pid)), comm });
        }
        if is_new {
            self.push(tid, EventKind::Traced { state, stack });
        }
        tid
    }
}
