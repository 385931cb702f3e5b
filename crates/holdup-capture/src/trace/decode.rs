//! The ring's records to events and sums.

use holdup_formats::syscalls;
use holdup_model::{
    Blocked, Capture, Name, Nanos, Pid, Pointee, Syscall, SyscallSum, Tid, Timestamp, TraceEvent,
    TraceEventKind,
};
use rustc_hash::FxHashMap;
use zerocopy::FromBytes;

use super::wire;
use crate::engine::{Delivery, Resolver};
use crate::stream::message::{self, Items, MessageHead};
use crate::stream::paths::{Paths, RECORD_PATH};
use crate::stream::syscalls::{BEGAN_BEFORE, RESTARTED, ending, id_of};

/// More execs than this are never in progress: the rest were filtered out at their end.
const MAX_PENDING_EXECS: usize = 1024;

type Memory = Vec<(u8, Pointee)>;

#[derive(Default)]
pub struct Decoder {
    pub events: Vec<TraceEvent>,
    pub sums: Vec<(Name, SyscallSum)>,
    pub saw_32_bit: bool,
    paths: Paths,
    /// What each exec in progress was given, by when it began.
    execs: FxHashMap<u64, Memory>,
    comm: ([u8; 16], Name),
}

impl Decoder {
    /// `None` for a record that cannot be decoded.
    pub fn decode(&mut self, delivery: Delivery<'_>, resolver: &mut Resolver) -> Option<()> {
        match delivery {
            Delivery::Lost { count, time } => self.events.push(TraceEvent::lost(count, time)),
            Delivery::Record { kind: RECORD_PATH, bytes } => self.paths.learn(bytes)?,
            Delivery::Record { kind: wire::RECORD_SUM, bytes } => {
                let record = wire::SumRecord::read_from_bytes(bytes).ok()?;
                self.sum(&record.key, &record.sum, resolver);
            }
            Delivery::Record { kind, bytes } => self.message(kind, bytes, resolver)?,
        }
        Some(())
    }

    fn message(&mut self, kind: u32, record: &[u8], resolver: &mut Resolver) -> Option<()> {
        let (head, mut items) = message::split(record)?;
        let event_kind = match kind {
            wire::RECORD_CALL => TraceEventKind::Call(self.call(head, items, resolver)?),
            wire::RECORD_TRACEPOINT => {
                TraceEventKind::Tracepoint(head.number as usize, items.next()?.1.into())
            }
            wire::RECORD_FAULT => {
                TraceEventKind::Fault { major: head.number != 0, address: head.arguments[0] }
            }
            wire::RECORD_EXEC_ARGUMENTS => {
                if self.execs.len() >= MAX_PENDING_EXECS {
                    let oldest = *self.execs.keys().min()?;
                    self.execs.remove(&oldest);
                }
                self.execs.insert(head.began, pointees(items).collect());
                return Some(());
            }
            _ => return None,
        };
        if self.comm.0 != head.comm {
            self.comm = (head.comm, Name::from_bytes(&head.comm));
        }
        let (time, pid, tid, comm) =
            (Timestamp(head.began), Pid(head.pid), Tid(head.tid), self.comm.1.clone());
        self.events.push(TraceEvent {
            time,
            pid,
            tid,
            comm,
            stack: resolver.stack(head.user, head.kernel),
            kind: event_kind,
        });
        Some(())
    }

    fn call(
        &mut self,
        head: &MessageHead,
        items: Items<'_>,
        resolver: &mut Resolver,
    ) -> Option<Syscall> {
        let id = id_of(head.number);
        self.saw_32_bit |= id.is_32_bit;
        let mut memory = if self.execs.is_empty() {
            Vec::new()
        } else {
            self.execs.remove(&head.began).unwrap_or_default()
        };
        let mut blocked = None;
        if !items.is_empty() || head.files != [0; 2] {
            let captures = syscalls::captures(id);
            let with = |kind| (0..6u8).filter(move |&index| captures[usize::from(index)] == kind);
            for (index, id) in with(Capture::Descriptor).zip(head.files) {
                memory.extend(self.paths.get(id).map(|path| (index, Pointee::Path(path.clone()))));
            }
            for (tag, pointee) in pointees(items) {
                match (tag, &pointee) {
                    (message::ITEM_DATA, _) => {
                        memory.extend(with(Capture::Time).next().map(|index| (index, pointee)))
                    }
                    (message::ITEM_BLOCKED, Pointee::Bytes { bytes, .. }) => {
                        blocked = Some(wire::Blocked::read_from_bytes(bytes).ok()?)
                    }
                    _ => memory.push((tag, pointee)),
                }
            }
        }
        let blocked = blocked.map(|wire::Blocked { slept, runnable, waker }| {
            Box::new(Blocked {
                slept: Nanos(slept),
                runnable: Nanos(runnable),
                waker: resolver.waker(&waker),
            })
        });
        let has = |flag| head.flags & flag != 0;
        Some(Syscall {
            id,
            arguments: head.arguments,
            ending: ending(head.flags, head.result),
            duration: Nanos(head.duration),
            began_before_trace: has(BEGAN_BEFORE),
            restarted: has(RESTARTED),
            memory: memory.into(),
            blocked,
        })
    }

    pub fn sum(&mut self, key: &wire::SumKey, sum: &wire::Sum, resolver: &mut Resolver) {
        let sum = SyscallSum {
            comm: Name::from_bytes(&sum.comm),
            tid: Tid(key.tid),
            stack: resolver.stack(key.user, key.kernel),
            error: (key.error != 0).then(|| Name::from(&*syscalls::error(key.error).0)),
            partial: key.partial != 0,
            count: sum.count,
            total: Nanos(sum.total),
            min: Nanos(sum.min),
            max: Nanos(sum.max),
        };
        self.sums.push((Name::from(&*syscalls::name(id_of(key.number))), sum));
    }
}

fn pointees(items: Items<'_>) -> impl Iterator<Item = (u8, Pointee)> {
    let pointee = |tag: u8, bytes: &[u8]| Pointee::Bytes {
        bytes: bytes.into(),
        cut: tag & message::ITEM_CUT != 0,
    };
    items.map(move |(tag, bytes)| (tag & !message::ITEM_CUT, pointee(tag, bytes)))
}
