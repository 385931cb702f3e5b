//! The hooks' records as events.

use std::sync::Arc;

use holdup_model::{
    Cpu, Event, EventKind, Intake, Name, Nanos, ObjectKind, Pid, StackId, TaskState, Tid,
    Timestamp, WaitObject, WakeContext,
};
use zerocopy::FromBytes;

use super::commands;
use super::files::Files;
use super::futexes::Futexes;
use super::syscalls::{CallDecoder, CallEventRecord, RECORD_CALL_EVENT};
use super::threads::Threads;
use super::wire::{self, Head, Who};
use crate::engine::wire::Header;
use crate::engine::{Delivery, Resolver};
use crate::stream::{message, paths};

#[derive(Default)]
pub struct Decoder {
    pub events: Vec<Event>,
    /// The moment that events count as 0.
    pub origin: Timestamp,
    pub period: Nanos,
    pub switches: u64,
    /// Whether to read the command lines of the threads that are found.
    pub commands: bool,
    /// Whether a thread's siblings are traced with it.
    pub whole_processes: bool,
    /// A thread was found asleep whose object is in its own memory.
    pub has_unread_waits: bool,
    pub has_unix_clients: bool,
    pub has_splices: bool,
    calls: CallDecoder,
    time: Timestamp,
    cpu: Cpu,
    pub(super) threads: Threads,
    pub(super) files: Files,
    pub(super) futexes: Futexes,
}

impl Decoder {
    pub fn relative(&self, monotonic: Timestamp) -> Timestamp {
        Timestamp((monotonic - self.origin).0)
    }

    /// Sets the time of the events that follow. CPUs may disagree by nanoseconds about the order.
    pub fn advance(&mut self, monotonic: Timestamp) {
        self.time = self.time.max(self.relative(monotonic));
    }

    pub fn now(&self) -> Timestamp {
        self.time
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
            Delivery::Record { kind: wire::RECORD_WAIT_FILE, bytes } => self.files.learn(bytes),
            Delivery::Record { kind: wire::RECORD_COMMAND, bytes } => {
                self.advance(Timestamp(Header::ref_from_prefix(bytes).ok()?.0.time));
                let (tid, command) = commands::decode(bytes)?;
                self.push(tid, EventKind::Command(command));
                Some(())
            }
            Delivery::Record { kind: wire::RECORD_THROTTLED, bytes } => self.throttled(bytes),
            Delivery::Record { kind: RECORD_CALL_EVENT, bytes } => self.syscall(bytes, resolver),
            Delivery::Record { kind, bytes } => self.record(kind, bytes, resolver),
        }
    }

    fn throttled(&mut self, record: &[u8]) -> Option<()> {
        let (head, items) = message::split(record)?;
        self.advance(Timestamp(head.header.time));
        let [from, to] = [0, 1].map(|index| self.relative(Timestamp(head.arguments[index])));
        let cgroup = Arc::new(WaitObject {
            kind: ObjectKind::Cgroup,
            key: 0,
            name: format!("/{}", paths::joined(items)).into(),
        });
        self.push(Tid(head.tid), EventKind::Throttled { from, to, cgroup });
        Some(())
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
        match kind {
            wire::RECORD_SWITCH => {
                self.switch(wire::Switch::ref_from_bytes(record).ok()?, stack, resolver)
            }
            wire::RECORD_WAKING => {
                self.waking(wire::Waking::ref_from_bytes(record).ok()?, stack, resolver)
            }
            wire::RECORD_FOUND => {
                self.found(wire::Found::ref_from_bytes(record).ok()?, stack, resolver)
            }
            wire::RECORD_FORK => self.fork(wire::Fork::ref_from_bytes(record).ok()?),
            wire::RECORD_EXEC => self.exec(wire::Exec::ref_from_bytes(record).ok()?),
            wire::RECORD_SAMPLE => {
                self.push_of(&head.who, EventKind::Sample { stack, period: self.period })
            }
            wire::RECORD_RAN => {
                let ran = wire::Ran::ref_from_bytes(record).ok()?;
                let [from, to] = [ran.from, ran.to].map(|time| self.relative(Timestamp(time)));
                self.push_of(&head.who, EventKind::Ran { from, to });
            }
            wire::RECORD_RESUMED => {
                let since =
                    self.relative(Timestamp(wire::Resumed::ref_from_bytes(record).ok()?.since));
                // Before any new name, which it may have taken since.
                self.push(Tid(head.who.tid), EventKind::Resumed { since });
            }
            wire::RECORD_WAITED_ON => self.waited_on(wire::WaitedOn::ref_from_bytes(record).ok()?),
            wire::RECORD_TRAFFIC => self.traffic(wire::Traffic::ref_from_bytes(record).ok()?)?,
            wire::RECORD_TIMER_DUE => {
                let timer = wire::TimerDue::ref_from_bytes(record).ok()?;
                let (due, behind_timer) =
                    (self.relative(Timestamp(timer.due)), timer.behind_timer != 0);
                self.push(Tid(head.who.tid), EventKind::TimerDue { due, stack, behind_timer });
            }
            _ => return None,
        }
        Some(())
    }

    /// For an event of the thread that is on the CPU.
    pub(super) fn push_of(&mut self, who: &Who, kind: EventKind) {
        let tid = self.introduce(who, None);
        self.push(tid, kind);
    }

    fn switch(&mut self, switch: &wire::Switch, stack: StackId, resolver: &mut Resolver) {
        self.switches += 1;
        let prev = &switch.head.who;
        let (tid, next) =
            (self.introduce(prev, None), self.introduce(&switch.next, Some(TaskState::Runnable)));
        let state = wire::state(switch.state);
        self.threads.found_on_futex.remove(&tid);
        if state == TaskState::Dead {
            return self.death(Pid(prev.pid), tid, next, switch.process_lives != 0);
        }
        let object = self.object(prev, &switch.wait, resolver);
        self.push(tid, EventKind::Switch { next, state, stack, object, quiet: switch.quiet != 0 });
    }

    fn waking(&mut self, waking: &wire::Waking, stack: StackId, resolver: &mut Resolver) {
        let waker = self.introduce(&waking.head.who, None);
        let target = self.introduce(&waking.target, Some(TaskState::Sleeping));
        let context = resolver.wake_context(waking.waker_kind).unwrap_or(WakeContext::Task);
        self.push(
            waker,
            EventKind::Waking { target, context, stack, intake: intake(waking.intake) },
        );
    }

    fn waited_on(&mut self, record: &wire::WaitedOn) {
        let (tid, asked) = (Tid(record.head.who.tid), &record.asked);
        if let Some(object) = self.files.get(record.file) {
            self.push(tid, EventKind::WaitedOn { object });
        }
        if asked.time != 0 {
            self.push(
                tid,
                EventKind::Asked {
                    at: self.relative(Timestamp(asked.time)),
                    intake: intake(asked.intake),
                },
            );
        }
    }

    fn found(&mut self, found: &wire::Found, stack: StackId, resolver: &mut Resolver) {
        let who = &found.head.who;
        let (pid, tid) = (Pid(who.pid), Tid(who.tid));
        let news = self.name(who);
        if let Some(command) = self.commands.then(|| commands::read(pid, tid)).flatten() {
            self.push(tid, EventKind::Command(command));
        }
        // Otherwise it has moved since the hooks went live, and they know better.
        if news {
            let state = (found.state != wire::ON_CPU).then(|| wire::state(found.state));
            let object = self.object(who, &found.wait, resolver);
            self.push(tid, EventKind::Traced { state, stack, object });
            if found.wait.kind == wire::WAIT_FUTEX {
                self.threads.found_on_futex.insert(tid, (pid, found.wait.id));
            }
        }
        // Its joiner may have been found first.
        if let Some(object) = self.add_joinable(who, found.join_address) {
            let joins = |_: &Tid, futex: &mut _| *futex == (pid, found.join_address);
            for (joiner, _) in self.threads.found_on_futex.extract_if(joins).collect::<Vec<_>>() {
                self.push(joiner, EventKind::WaitedOn { object: Arc::clone(&object) });
            }
        }
    }

    fn fork(&mut self, fork: &wire::Fork) {
        let child = &fork.child;
        self.push_of(&fork.head.who, EventKind::Fork { child: Tid(child.tid) });
        self.threads.known.remove(&Tid(child.tid));
        self.name(child);
        if child.pid == child.tid {
            self.futexes.forget_process(Pid(child.pid));
        }
        self.add_joinable(child, fork.join_address);
    }

    fn add_joinable(&mut self, who: &Who, address: u64) -> Option<Arc<WaitObject>> {
        let known = self.threads.known.get_mut(&Tid(who.tid)).filter(|_| address != 0)?;
        known.join_address = address;
        self.futexes.add_thread(Pid(who.pid), address, Tid(who.tid))
    }

    fn exec(&mut self, exec: &wire::Exec) {
        let who = &exec.head.who;
        self.futexes.forget_process(Pid(who.pid));
        if exec.former_tid != 0 {
            self.take_over(Tid(exec.former_tid), Tid(who.tid));
        }
        self.introduce(who, None);
    }

    fn object(
        &mut self,
        who: &Who,
        wait: &wire::Wait,
        resolver: &mut Resolver,
    ) -> Option<Arc<WaitObject>> {
        match wait.kind {
            wire::WAIT_FILE => self.files.get(wait.id),
            wire::WAIT_FUTEX => {
                Some(self.futexes.object(Pid(who.pid), wait.id, wait.operation, resolver))
            }
            wire::WAIT_CHILD => Some(Arc::new(WaitObject {
                kind: ObjectKind::Child,
                key: wait.id,
                name: Name::default(),
            })),
            kind => {
                self.has_unread_waits |= kind == wire::WAIT_UNREAD;
                None
            }
        }
    }

    /// Sends what is new about a thread. `state` is what it must be, if it is newly traced.
    fn introduce(&mut self, who: &Who, state: Option<TaskState>) -> Tid {
        if who.tid != 0 && self.name(who) {
            self.push(
                Tid(who.tid),
                EventKind::Traced { state, stack: StackId::EMPTY, object: None },
            );
        }
        Tid(who.tid)
    }

    /// Sends the thread's name if that is due. Returns whether it is newly traced.
    fn name(&mut self, who: &Who) -> bool {
        let news = self.threads.meet(who, self.time);
        if news.name {
            let comm = Name::from_bytes(&who.comm[..15]);
            self.push(Tid(who.tid), EventKind::Named { pid: Some(Pid(who.pid)), comm });
        }
        news.traced
    }
}

fn intake(number: u32) -> Intake {
    Intake::ALL.get(number as usize).copied().unwrap_or_default()
}
