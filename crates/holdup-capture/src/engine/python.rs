//! Python's frames: telling the hooks of interpreters, and joining what they send to native stacks.
//! `bpf/python.h` is the other half.

use std::cell::OnceCell;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::rc::Rc;
use std::sync::Arc;

use aya::maps::{HashMap, MapData};
use holdup_model::{Loss, Pid, StackId, Stacks};
use holdup_symbols::python::{Code, Ending, Frame, Frames, Peek, Runtime};
use holdup_symbols::{Spaces, proc_folder};
use rustc_hash::FxHashMap;
use zerocopy::{FromBytes, Immutable, KnownLayout};

use super::user::has_not_run;
use super::wire::{Header, UserStack};

pub const RECORD_PYTHON_FRAMES: u32 = 10;
pub const RECORD_PYTHON_CODE: u32 = 11;
/// In a memo's answer: the hook must look at the Python frames too.
pub const MEMO_PYTHON: u64 = 1 << 40;

/// Past this many processes, the places of their GILs are forgotten and read again.
const REMEMBERED: usize = 4096;

/// The frames follow.
#[derive(Clone, Copy, FromBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct FramesRecord {
    pub header: Header,
    pub ticket: u32,
    pub count: u32,
    pub ending: u32,
    unused: u32,
    pub hash: u64,
    pub runtime: u64,
}

#[derive(Clone, Copy, FromBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct SentFrame {
    pub fingerprint: u64,
    pub position: i32,
    pub mark: u32,
}

#[derive(FromBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct CodeRecord {
    pub header: Header,
    pub ticket: u32,
    pub pid: u32,
    pub fingerprint: u64,
    pub address: u64,
    pub runtime: Runtime,
}

/// What a hook sent ahead of a stack.
pub struct Sent(pub FramesRecord, pub Vec<SentFrame>);

/// A process's memory: the pieces that a hook copied, and for the rest the process itself.
struct Memory<'a> {
    pid: Pid,
    pieces: &'a [(u64, Rc<[u8]>)],
    file: OnceCell<Option<File>>,
}

impl Memory<'_> {
    fn of(pid: Pid) -> Self {
        Self { pid, pieces: &[], file: OnceCell::new() }
    }
}

impl Peek for Memory<'_> {
    fn fill(&self, mut address: u64, mut bytes: &mut [u8]) -> Option<()> {
        while !bytes.is_empty() {
            let Some(copied) = self.pieces.iter().find_map(|(start, piece)| {
                piece.get(address.checked_sub(*start)? as usize..).filter(|rest| !rest.is_empty())
            }) else {
                let file =
                    self.file.get_or_init(|| File::open(proc_folder(self.pid).join("mem")).ok());
                return file.as_ref()?.read_exact_at(bytes, address).ok();
            };
            let size = copied.len().min(bytes.len());
            bytes.split_off_mut(..size)?.copy_from_slice(&copied[..size]);
            address = address.checked_add(size as u64)?;
        }
        Some(())
    }
}

/// A stack with its Python frames.
pub struct Spliced {
    pub stack: StackId,
    /// The hash by which a hook knows those frames, if it read them.
    pub hash: Option<u64>,
}

pub struct Python {
    runtimes: HashMap<MapData, u64, [u8; size_of::<Runtime>()]>,
    /// By fingerprint, for this epoch and the one before. The hooks send each again in every epoch.
    codes: [FxHashMap<u64, Arc<Code>>; 2],
    /// They are read at a process's first stacks, since it may be gone when a wait is described.
    gils: FxHashMap<Pid, (Runtime, Vec<Range<u64>>)>,
    pub loss: Loss,
}

impl Python {
    pub fn new(runtimes: HashMap<MapData, u64, [u8; size_of::<Runtime>()]>) -> Self {
        Self {
            runtimes,
            codes: Default::default(),
            gils: FxHashMap::default(),
            loss: Loss::default(),
        }
    }

    /// Tells the hooks of a running process's interpreter before they take its first stack.
    pub fn prepare(&mut self, pid: Pid, spaces: &mut Spaces) -> Option<()> {
        /// The place of `startstack` among the fields that follow the name.
        const INITIAL_SP: usize = 25;
        spaces.open_python(pid);
        let runtime = spaces.python(pid)?.ok()?.runtime;
        let stat = fs::read(proc_folder(pid).join("stat")).ok()?;
        let fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
        self.announce(fields.split_whitespace().nth(INITIAL_SP)?.parse().ok()?, runtime);
        Some(())
    }

    fn announce(&mut self, initial_sp: u64, runtime: Runtime) {
        let value: [u8; size_of::<Runtime>()] = zerocopy::transmute!(runtime);
        if self.runtimes.insert(initial_sp, value, 0).is_err() {
            // It is full. The processes that still run are announced again at their next stack.
            let keys: Vec<_> = self.runtimes.keys().flatten().collect();
            keys.iter().for_each(|key| _ = self.runtimes.remove(key));
        }
    }

    pub fn add_code(&mut self, record: &CodeRecord, pieces: &[(u64, Rc<[u8]>)]) {
        let memory = Memory { pieces, ..Memory::of(Pid(record.pid)) };
        let code = Code::read(&record.runtime, record.address, &memory);
        self.codes[0].extend(code.map(|code| (record.fingerprint, Arc::new(code))));
    }

    pub fn end_epoch(&mut self) {
        self.codes[1] = std::mem::take(&mut self.codes[0]);
    }

    /// `None` if the thread is in no Python code.
    pub fn splice(
        &mut self,
        record: &UserStack,
        sent: Option<Sent>,
        native: StackId,
        spaces: &mut Spaces,
        stacks: &mut Stacks,
    ) -> Option<Spliced> {
        let pid = Pid(record.pid);
        let interpreter = spaces.python(pid)?.map_err(|note| self.loss.note(note)).ok()?;
        let runtime = interpreter.runtime;
        self.find_gils(pid, runtime);
        let sent = sent.filter(|sent| sent.0.runtime == runtime.address);
        if sent.is_none() {
            self.announce(record.initial_sp, runtime);
        }
        if !interpreter.may_be_in(native, stacks) && sent.as_ref().is_none_or(|it| it.1.is_empty())
        {
            return None;
        }
        let frames = match &sent {
            Some(sent) => self.frames(sent),
            None => Some(runtime.frames(record.thread_pointer, &Memory::of(pid)))
                .filter(|_| has_not_run(record) == Some(true))
                .unwrap_or(Frames::UNREAD),
        };
        let stack = interpreter.splice(native, &frames, stacks);
        Some(Spliced { stack, hash: sent.map(|sent| sent.0.hash) })
    }

    fn frames(&self, Sent(record, sent): &Sent) -> Frames {
        let frame = |sent: &SentFrame| {
            let code = match sent.fingerprint {
                0 => None,
                key => Some(Arc::clone(self.codes.iter().find_map(|codes| codes.get(&key))?)),
            };
            Some(Frame { code, position: sent.position, mark: sent.mark as u8 })
        };
        let frames: Vec<_> = sent.iter().map_while(frame).collect();
        let ending = match record.ending {
            0 if frames.len() == sent.len() => Ending::Cut,
            1 if frames.len() == sent.len() => Ending::Whole,
            _ => Ending::Broken,
        };
        Frames { frames, ending }
    }

    fn find_gils(&mut self, pid: Pid, runtime: Runtime) {
        if self.gils.get(&pid).is_none_or(|(known, gils)| *known != runtime || gils.is_empty()) {
            if self.gils.len() >= REMEMBERED {
                self.gils.clear();
            }
            self.gils.insert(pid, (runtime, runtime.gils(&Memory::of(pid))));
        }
    }

    pub fn gil_holder(&self, pid: Pid, gil: u64) -> Option<u64> {
        self.gils.get(&pid)?.0.gil_holder(gil, &Memory::of(pid))
    }

    /// The start of the GIL that a futex is a part of.
    pub fn gil_at(&mut self, pid: Pid, address: u64, spaces: &mut Spaces) -> Option<u64> {
        if let Some(Ok(interpreter)) = spaces.python(pid) {
            self.find_gils(pid, interpreter.runtime);
        }
        Some(self.gils.get(&pid)?.1.iter().find(|gil| gil.contains(&address))?.start)
    }
}
