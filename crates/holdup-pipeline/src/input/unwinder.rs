//! perf.data's addresses and stack copies, unwound and named from this machine's files.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use holdup_formats::{Chain, Change, FileId, StackCopy, Unwinder};
use holdup_model::{
    Gap, Location, LocationId, Loss, Module, NameNote, Pid, Processor, Space, StackId, Stacks,
};
use holdup_symbols::{Identity, Input, Mapping, Memory, Register, Snapshot, Spaces, UnwindOptions};
use rustc_hash::FxHashMap;

use super::memos::Memos;

/// perf's number for each x86-64 register, in the unwinder's order.
const X86_64: [u32; Register::COUNT] = [0, 3, 2, 1, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23, 8];

/// How many of the unwinder's reads are remembered before starting afresh.
const REMEMBERED: usize = 1 << 20;

/// What is known of a process's stacks, for as long as its mappings stay as they are.
#[derive(Default)]
struct Known {
    locations: FxHashMap<(u64, bool), LocationId>,
    /// By program counter, stack pointer, the registers that were saved, and whether the copy was full.
    memos: Memos<(u64, u64, u64, bool)>,
}

pub struct PerfUnwinder {
    spaces: Spaces,
    processes: FxHashMap<Pid, Known>,
    remembered: usize,
    kernel: FxHashMap<(u64, bool), LocationId>,
    loss: Loss,
}

impl PerfUnwinder {
    pub fn new(symfs: Option<PathBuf>) -> Self {
        let mut spaces = Spaces::recorded();
        spaces.look_first_under(symfs);
        Self {
            spaces,
            processes: FxHashMap::default(),
            remembered: 0,
            kernel: FxHashMap::default(),
            loss: Loss::default(),
        }
    }

    /// Names the user frames.
    pub fn finish(mut self, stacks: &mut Stacks) -> Loss {
        self.loss.merge(self.spaces.finish(stacks));
        self.loss
    }

    fn unwind(&mut self, pid: Pid, copy: &StackCopy<'_>, stacks: &mut Stacks) -> Option<StackId> {
        let Some(processor) = Processor::named(copy.machine) else {
            self.loss.note(NameNote::OtherProcessor);
            return None;
        };
        let get = |register: Register| {
            let number = match processor {
                Processor::X86_64 => X86_64[usize::from(register.0)],
                Processor::Arm64 => register.dwarf_number(processor).into(),
            };
            let index = (copy.mask % (1 << number)).count_ones() as usize;
            copy.registers.get(index).copied().filter(|_| copy.mask >> number & 1 != 0)
        };
        let (ip, sp) = (get(Register::IP)?, get(Register::SP)?);
        let word = |address: u64| {
            let bytes = copy.bytes.get(usize::try_from(address.checked_sub(sp)?).ok()?..)?;
            bytes.first_chunk().copied().map(u64::from_le_bytes)
        };
        let reread = |input| match input {
            Input::Register(register, _) => Input::Register(register, get(register).unwrap_or(0)),
            Input::Slot(address, _) => Input::Slot(address, word(address)),
            // Only a live JVM has these.
            Input::Word(..) | Input::Unrepeatable => input,
        };
        if self.remembered > REMEMBERED {
            self.processes = FxHashMap::default();
            self.remembered = 0;
        }
        let memos = &mut self.processes.entry(pid).or_default().memos;
        Some(memos.stack((ip, sp, copy.mask, copy.is_full), reread, || {
            let registers = std::array::from_fn(|number| get(Register(number as u8)));
            let memory = Memory { pieces: vec![(sp, copy.bytes)], cut: copy.is_full };
            let snapshot = Snapshot { processor, registers, memory, ..Snapshot::default() };
            let unwound = self.spaces.unwind(pid, &snapshot, UnwindOptions::default(), stacks);
            self.remembered += 1 + unwound.inputs.len();
            (unwound.stack, unwound.inputs)
        }))
    }

    fn kernel_location(
        &mut self,
        chain: &Chain<'_>,
        place: (u64, bool),
        stacks: &mut Stacks,
    ) -> LocationId {
        *self.kernel.entry(place).or_insert_with(|| {
            let symbols = chain.kernel.symbols();
            let location = if symbols.is_empty() {
                self.loss.note(NameNote::NoKallsyms);
                let module =
                    stacks.add_module(Module { path: "[kernel.kallsyms]".into(), build_id: None });
                Location {
                    space: Space::Kernel,
                    module: Some(module),
                    offset: Some(place.0),
                    ..Location::default()
                }
            } else {
                symbols.location(place.0, place.1, stacks)
            };
            stacks.add_location(location)
        })
    }
}

/// Outermost first, each with whether it is a return address.
fn outermost_first(addresses: &[u64]) -> impl Iterator<Item = (u64, bool)> {
    addresses.iter().enumerate().rev().map(|(depth, &address)| (address, depth > 0))
}

impl Unwinder for PerfUnwinder {
    fn change(&mut self, pid: Pid, change: &Change<'_>) {
        match *change {
            Change::Exit => return,
            Change::Fork { parent } => self.spaces.fork(parent, pid),
            Change::Exec => self.spaces.exec(pid),
            Change::Map { start, length, offset, path, file } => {
                let identity = match file {
                    FileId::BuildId(id) => Identity::BuildId(id.into()),
                    FileId::Inode { device, inode } => Identity::Inode { device, inode },
                };
                let (end, path) = (start.saturating_add(length), OsStr::from_bytes(path).into());
                self.spaces.map(pid, Mapping { start, end, offset, path, identity });
            }
        }
        self.processes.remove(&pid);
    }

    fn stack(&mut self, chain: &Chain<'_>, stacks: &mut Stacks) -> StackId {
        let mut stack = StackId::EMPTY;
        if let Some(copy) = &chain.copy {
            let failed = [Location::gap(Space::User, Gap::Broken)];
            stack = self.unwind(chain.pid, copy, stacks).unwrap_or_else(|| stacks.add(failed));
        } else {
            let known = &mut self.processes.entry(chain.pid).or_default().locations;
            for place in outermost_first(chain.user_addresses) {
                let location = *known.entry(place).or_insert_with(|| {
                    let location = self.spaces.locate(chain.pid, place.0, place.1, stacks);
                    stacks.add_location(location)
                });
                stack = stacks.push(stack, location);
            }
        }
        for place in outermost_first(chain.kernel_addresses) {
            let location = self.kernel_location(chain, place, stacks);
            stack = stacks.push(stack, location);
        }
        stack
    }
}
