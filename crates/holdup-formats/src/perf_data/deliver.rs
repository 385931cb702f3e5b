//! From the kernel's perf records, in time order, to [`Record`]s.

use holdup_model::{Pid, TaskState, Tid};
use rustc_hash::FxHashMap;

use super::attr::{Fields, Sample, Stamp};
use super::session::Session;
use super::{KernelImage, SymbolFinder, sample_time};
use crate::abi::c_string;
use crate::{
    Body, Callers, Chain, Change, Context, FileId, Flags, Header, Record, RecordSink, StackCopy,
};

const MMAP: u32 = 1;
const LOST: u32 = 2;
const COMM: u32 = 3;
const EXIT: u32 = 4;
const FORK: u32 = 7;
pub const SAMPLE: u32 = 9;
const MMAP2: u32 = 10;
const LOST_SAMPLES: u32 = 13;
const SWITCH: u32 = 14;
const SWITCH_CPU_WIDE: u32 = 15;
const CALLCHAIN_DEFERRED: u32 = 22;

/// These bits of a record's `misc` mean something else for each type.
const MISC_13: u16 = 1 << 13;
const MISC_14: u16 = 1 << 14;
const MISC_15: u16 = 1 << 15;
const MODE_USER: u16 = 2;

/// A call chain's entries from here up say whose frames follow.
const FIRST_CONTEXT: u64 = -4095i64 as u64;
const CONTEXT_USER: u64 = -512i64 as u64;
/// The entry after this one is a cookie, under which the user frames will come.
const CONTEXT_USER_DEFERRED: u64 = -640i64 as u64;

pub struct Deliverer<'a> {
    sink: &'a mut dyn RecordSink,
    find_symbols: SymbolFinder,
    comms: FxHashMap<Tid, Box<[u8]>>,
    /// Reused for each sample: kernel addresses, user addresses and registers.
    words: [Vec<u64>; 3],
    /// Recent perf repeats at the end, as lost samples, what the kernel reported as lost records.
    lost: [u64; 2],
    has_begun: bool,
    /// Switch records that follow single threads, and so end with no switch when one exits.
    follows_threads: bool,
}

impl<'a> Deliverer<'a> {
    pub fn new(sink: &'a mut dyn RecordSink, find_symbols: SymbolFinder) -> Self {
        let comms = [(Tid::IDLE, b"swapper"[..].into())].into_iter().collect();
        Self {
            sink,
            find_symbols,
            comms,
            words: Default::default(),
            lost: [0; 2],
            has_begun: false,
            follows_threads: false,
        }
    }

    pub fn lost(&self) -> u64 {
        self.lost[0].max(self.lost[1])
    }

    /// `None` if the record is too short for its type.
    pub fn deliver(
        &mut self,
        session: &mut Session,
        attr: usize,
        kind: u32,
        misc: u16,
        mut at: Fields<'_>,
    ) -> Option<()> {
        if !std::mem::replace(&mut self.has_begun, true) {
            let known = |text: &str| (!text.is_empty()).then(|| text.into());
            let (kernel, machine) = (known(&session.release), known(&session.machine));
            self.sink.header(&Header { kernel, machine, ..Header::default() });
        }
        if kind == SAMPLE {
            let (stamp, sample) = session.attrs[attr].sample(at)?;
            return self.sample(session, attr, misc, stamp, &sample);
        }
        let mut stamp = session.attrs[attr].stamp(false, &mut at)?;
        let body = match kind {
            MMAP | MMAP2 => {
                (stamp.pid, _) = (Some(Pid(at.u32()?)), at.u32()?);
                let (start, length, offset) = (at.u64()?, at.u64()?, at.u64()?);
                let mut file = file_id(kind, misc, &mut at)?;
                let path = c_string(at.0);
                if let Some(anchor) = path.strip_prefix(b"[kernel.kallsyms]") {
                    self.kernel_mapped(session, anchor, offset, file);
                }
                if misc & 7 != MODE_USER || misc & MISC_13 != 0 {
                    return Some(());
                }
                if let (FileId::Inode { .. }, Some(id)) = (file, session.build_ids.get(path)) {
                    file = FileId::BuildId(id);
                }
                Body::Change(Change::Map { start, length, offset, path, file })
            }
            COMM => {
                stamp.pid = Some(Pid(at.u32()?));
                self.comms.insert(Tid(at.u32()?), c_string(at.0).into());
                if misc & MISC_13 == 0 {
                    return Some(());
                }
                Body::Change(Change::Exec)
            }
            FORK => {
                let (pid, parent) = (Pid(at.u32()?), Pid(at.u32()?));
                let (tid, parent_tid) = (Tid(at.u32()?), Tid(at.u32()?));
                // perf makes one up for each process that was there before, and lists its files itself.
                let is_made_up = misc & MISC_13 != 0;
                if let Some(comm) = self.comms.get(&parent_tid).filter(|_| !is_made_up) {
                    self.comms.insert(tid, comm.clone());
                }
                if pid == parent || is_made_up {
                    return Some(());
                }
                stamp.pid = Some(pid);
                Body::Change(Change::Fork { parent })
            }
            LOST => {
                let (_id, count) = (at.u64()?, at.u64()?);
                self.lost[0] = self.lost[0].saturating_add(count);
                Body::Lost { count: Some(count) }
            }
            // With this bit, they were dropped by a filter that the user asked for.
            LOST_SAMPLES if misc & MISC_15 == 0 => {
                self.lost[1] = self.lost[1].saturating_add(at.u64()?);
                return Some(());
            }
            CALLCHAIN_DEFERRED => return self.deferred(session, stamp, at),
            EXIT if self.follows_threads => Body::Change(Change::Exit),
            SWITCH | SWITCH_CPU_WIDE => {
                self.follows_threads |= kind == SWITCH;
                let other = if kind == SWITCH { None } else { at.u32().and(at.u32()) };
                let state =
                    if misc & MISC_14 != 0 { TaskState::Runnable } else { TaskState::Sleeping };
                let other = other.filter(|&tid| tid != u32::MAX).map(Tid);
                Body::Switched { out: (misc & MISC_13 != 0).then_some(state), other }
            }
            _ => return Some(()),
        };
        self.sink.record(&Record {
            context: context(stamp, &self.comms),
            body,
            text: b"",
            raw: None,
        });
        Some(())
    }

    fn deferred(&mut self, session: &Session, stamp: Stamp, mut at: Fields<'_>) -> Option<()> {
        let (cookie, length) = (at.u64()?, at.u64()?.checked_mul(8)?);
        let entries = Fields(at.take(length)?, at.1).words();
        let addresses: Vec<_> =
            entries.filter(|entry| (1..FIRST_CONTEXT).contains(entry)).collect();
        let chain = Chain {
            pid: stamp.pid.unwrap_or_default(),
            kernel: session.decoder.kernel(),
            kernel_addresses: &[],
            user_addresses: &addresses,
            copy: None,
        };
        let body = Body::Callers(Callers::Deferred { cookie, user: &Callers::Sampled(&chain) });
        let context = context(stamp, &self.comms);
        self.sink.record(&Record { context, body, text: b"", raw: None });
        Some(())
    }

    fn kernel_mapped(&self, session: &mut Session, anchor: &[u8], address: u64, file: FileId<'_>) {
        let build_id = match file {
            FileId::BuildId(id) => Some(id.into()),
            FileId::Inode { .. } => session.build_ids.get(&b"[kernel.kallsyms]"[..]).cloned(),
        };
        let anchor = (String::from_utf8_lossy(anchor).into_owned(), address);
        let image = KernelImage { release: session.release.clone(), build_id, anchor };
        let find = self.find_symbols.clone();
        session.decoder.kernel_mut().find_symbols_with(move || find(&image));
    }

    fn sample(
        &mut self,
        session: &mut Session,
        attr: usize,
        misc: u16,
        stamp: Stamp,
        sample: &Sample<'_>,
    ) -> Option<()> {
        let (attr, abi) = (&session.attrs[attr], session.abi);
        let mut context = context(stamp, &self.comms);
        if attr.is_tracepoint && !sample.raw.is_empty() {
            session.decoder.decode(context, sample.raw, self.sink)?;
            context.flags = Some(Flags { bits: sample.raw[2], counts: sample.raw[3] });
        } else {
            let body = Body::Sample { name: &attr.name, period: sample.period };
            self.sink.record(&Record { context, body, text: b"", raw: None });
        }

        let [kernel, user, registers] = &mut self.words;
        [&mut *kernel, user, registers].into_iter().for_each(Vec::clear);
        let mut in_user = misc & 7 == MODE_USER;
        let alone = sample.ip.filter(|_| sample.chain.is_none() && !attr.is_tracepoint);
        let mut entries = Fields(sample.chain.unwrap_or_default(), abi).words().chain(alone);
        let mut promised = None;
        while let Some(entry) = entries.next() {
            match entry {
                CONTEXT_USER_DEFERRED => promised = entries.next(),
                FIRST_CONTEXT.. => in_user = entry == CONTEXT_USER,
                0 => {}
                address if in_user => user.push(address),
                address => kernel.push(address),
            }
        }
        let copy = sample.registers.zip(sample.stack).map(|((values, is_64), (bytes, is_full))| {
            registers.extend(Fields(values, abi).words());
            let machine = if is_64 { &session.machine } else { "" };
            StackCopy { machine, mask: attr.register_mask, registers, bytes, is_full }
        });
        if copy.is_some() || kernel.len() + user.len() > 0 {
            let pid = stamp.pid.unwrap_or_default();
            let chain = Chain {
                pid,
                kernel: session.decoder.kernel(),
                kernel_addresses: kernel,
                user_addresses: user,
                copy,
            };
            let body = Body::Callers(Callers::Sampled(&chain));
            self.sink.record(&Record { context, body, text: b"", raw: None });
        }
        if let Some(cookie) = promised {
            let body = Body::Callers(Callers::Promised { cookie });
            self.sink.record(&Record { context, body, text: b"", raw: None });
        }
        Some(())
    }
}

fn context(
    Stamp { pid, tid, time, cpu, .. }: Stamp,
    comms: &FxHashMap<Tid, Box<[u8]>>,
) -> Context<'_> {
    let comm = tid.and_then(|tid| comms.get(&tid)).map_or(&[][..], |comm| comm);
    Context { time: sample_time(time).filter(|time| time.0 > 0), cpu, tid, pid, comm, flags: None }
}

/// The older record says nothing of the file, and gets an identity that no file has.
fn file_id<'a>(kind: u32, misc: u16, at: &mut Fields<'a>) -> Option<FileId<'a>> {
    if kind == MMAP {
        return Some(FileId::Inode { device: 0, inode: 0 });
    }
    let mut id = Fields(at.take(32)?, at.1);
    Some(if misc & MISC_14 != 0 {
        FileId::BuildId(&id.0[4..4 + usize::from(id.0[0].min(20))])
    } else {
        FileId::Inode {
            device: u64::from(id.u32()?) << 32 | u64::from(id.u32()?),
            inode: id.u64()?,
        }
    })
}
