//! The ring's records to occurrences and sums.

use holdup_formats::syscalls;
use holdup_model::{
    Blocked, Capture, Ending, Happening, Name, Nanos, Occurrence, Pid, Pointee, Syscall, SyscallId,
    SyscallSum, Tid, Timestamp,
};
use rustc_hash::FxHashMap;
use zerocopy::FromBytes;

use super::wire::{self, Head};
use crate::engine::Resolver;

const PIPEFS: u64 = 0x5049_5045;
const SOCKFS: u64 = 0x534f_434b;
const ANON_INODE_FS: u64 = 0x0904_1934;
const PIDFS: u64 = 0x5049_4446;
/// More execs than this are never in progress: the rest were filtered out at their end.
const MAX_PENDING_EXECS: usize = 1024;

type Memory = Vec<(u8, Pointee)>;

pub struct Decoder {
    pub occurrences: Vec<Occurrence>,
    pub sums: Vec<(Name, SyscallSum)>,
    /// The lost events that have been marked.
    pub lost: u64,
    pub saw_32_bit: bool,
    /// The same table as the hooks have.
    paths: Vec<Option<(u64, Name)>>,
    /// What each exec in progress was given, by when it began.
    execs: FxHashMap<u64, Memory>,
    comm: ([u8; 16], Name),
}

fn id_of(number: u32) -> SyscallId {
    SyscallId { number: number & !wire::IS_32_BIT, is_32_bit: number & wire::IS_32_BIT != 0 }
}

impl Decoder {
    pub fn new() -> Self {
        let (occurrences, sums, execs, comm) = Default::default();
        Self {
            occurrences,
            sums,
            lost: 0,
            saw_32_bit: false,
            paths: vec![None; wire::KNOWN_PATHS],
            execs,
            comm,
        }
    }

    pub fn record(&mut self, kind: u32, record: &[u8], resolver: &mut Resolver) -> Option<()> {
        if kind == wire::RECORD_SUM {
            let record = wire::SumRecord::read_from_bytes(record).ok()?;
            self.sum(&record.key, &record.sum, resolver);
            return Some(());
        }
        let (head, items) = Head::ref_from_prefix(record).ok()?;
        let what = match kind {
            wire::RECORD_CALL => Happening::Call(self.call(head, items, resolver)),
            wire::RECORD_TRACEPOINT => {
                Happening::Tracepoint(head.number as usize, wire::items(items).next()?.1.into())
            }
            wire::RECORD_FAULT => {
                Happening::Fault { major: head.number != 0, address: head.arguments[0] }
            }
            wire::RECORD_PATH => {
                self.paths[head.files[0] as usize % wire::KNOWN_PATHS] =
                    Some((head.files[0], path(head, items)));
                return Some(());
            }
            wire::RECORD_EXEC_ARGUMENTS => {
                if self.execs.len() >= MAX_PENDING_EXECS {
                    let oldest = *self.execs.keys().min()?;
                    self.execs.remove(&oldest);
                }
                self.execs.insert(head.time, pointees(items).collect());
                return Some(());
            }
            _ => return None,
        };
        // Another CPU may have read the counter earlier and sent its record later.
        if let lost @ 1.. = head.lost.wrapping_sub(self.lost as u32) as i32 {
            self.mark_lost(lost as u64, Timestamp(head.time));
        }
        if self.comm.0 != head.comm {
            self.comm = (head.comm, Name::from_bytes(&head.comm));
        }
        let (time, pid, tid, comm) =
            (Timestamp(head.time), Pid(head.pid), Tid(head.tid), self.comm.1.clone());
        self.occurrences.push(Occurrence {
            time,
            pid,
            tid,
            comm,
            stack: resolver.stack(head.user, head.kernel),
            what,
        });
        Some(())
    }

    pub fn mark_lost(&mut self, count: u64, time: Timestamp) {
        self.lost += count;
        self.occurrences.push(Occurrence::lost(count, time));
    }

    fn call(&mut self, head: &Head, items: &[u8], resolver: &mut Resolver) -> Syscall {
        let id = id_of(head.number);
        self.saw_32_bit |= id.is_32_bit;
        let mut memory = if self.execs.is_empty() {
            Vec::new()
        } else {
            self.execs.remove(&head.time).unwrap_or_default()
        };
        let mut blocked = None;
        if !items.is_empty() || head.files != [0; 2] {
            let captures = syscalls::captures(id);
            let with = |kind| (0..6u8).filter(move |&index| captures[usize::from(index)] == kind);
            for (index, id) in with(Capture::Descriptor).zip(head.files) {
                let known = self.paths[id as usize % wire::KNOWN_PATHS]
                    .as_ref()
                    .filter(|known| known.0 == id);
                memory.extend(known.map(|known| (index, Pointee::Path(known.1.clone()))));
            }
            for (tag, pointee) in pointees(items) {
                match (tag, &pointee) {
                    (wire::ITEM_DATA, _) => {
                        memory.extend(with(Capture::Time).next().map(|index| (index, pointee)))
                    }
                    (wire::ITEM_BLOCKED, Pointee::Bytes { bytes, .. }) => {
                        blocked = wire::Blocked::read_from_bytes(bytes).ok()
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
        Syscall {
            id,
            arguments: head.arguments,
            ending: match () {
                () if has(wire::NEVER_RETURNS) => Ending::NeverReturns,
                () if has(wire::UNFINISHED) => Ending::Unfinished,
                () => Ending::Returned(head.result),
            },
            duration: Nanos(head.duration),
            began_before_trace: has(wire::BEGAN_BEFORE),
            restarted: has(wire::RESTARTED),
            memory: memory.into(),
            blocked,
        }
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

fn pointees(items: &[u8]) -> impl Iterator<Item = (u8, Pointee)> {
    let pointee = |tag: u8, bytes: &[u8]| Pointee::Bytes {
        bytes: bytes.into(),
        cut: tag & wire::ITEM_CUT != 0,
    };
    wire::items(items).map(move |(tag, bytes)| (tag & !wire::ITEM_CUT, pointee(tag, bytes)))
}

/// As the links in `/proc/PID/fd` spell it.
fn path(head: &Head, items: &[u8]) -> Name {
    let mut names: Vec<_> = wire::items(items).map(|(_, name)| Name::from_bytes(name)).collect();
    names.reverse();
    let joined = names.iter().map(Name::as_str).collect::<Vec<_>>().join("/");
    let [file_system, inode, ..] = head.arguments;
    Name::from(match file_system {
        PIPEFS => format!("pipe:[{inode}]"),
        SOCKFS => format!("socket:[{inode}]"),
        ANON_INODE_FS => format!("anon_inode:{joined}"),
        PIDFS => "anon_inode:[pidfd]".to_owned(),
        _ if head.flags & wire::PATH_CUT != 0 => format!(".../{joined}"),
        _ => format!("/{joined}"),
    })
}
