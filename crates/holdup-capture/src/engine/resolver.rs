//! Answers the hooks' copies with memos, and turns the names that hooks use into stacks.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicU32, AtomicU64};

use holdup_model::{
    Gap, Location, Loss, Name, NameNote, Pid, Space, StackId, Stacks, Tid, WakeContext, Waker,
};
use holdup_symbols::{StackUpdate, UnwindOptions};
use rustc_hash::FxHashMap;
use zerocopy::FromBytes;

use super::epochs::Epochs;
use super::kernel::KernelStacks;
use super::memo::{self, Memos};
use super::pages::Pages;
use super::processes::Processes;
use super::python::{self, Python};
use super::tickets::Tickets;
use super::user::{self, Copy};
use super::wire::{self, STACK_LOST, STACK_NONE, STACK_TICKET};
use crate::bpf::Mapped;

/// More unfinished copies than any machine has hooks running: their records did not fit in the ring.
const MAX_PENDING: usize = 4096;

pub type MappedMemos = Memos<Mapped<[AtomicU64; 2]>, Mapped<[AtomicU32; 32]>>;

#[derive(Default)]
pub struct Counts {
    pub unwound: u64,
    pub checked: u64,
    pub differed: u64,
    pub had_32_bit: bool,
}

pub struct Resolver {
    pub stacks: Stacks,
    pub(super) kernel: KernelStacks,
    /// `None` without user stacks.
    pub(super) processes: Option<Processes>,
    pub(super) counts: Counts,
    pub(super) epochs: Epochs,
    memos: MappedMemos,
    python: Python,
    tickets: Tickets,
    options: UnwindOptions,
    pending: FxHashMap<u32, Copy>,
    pages: Pages,
    irq_names: FxHashMap<u32, Option<Name>>,
}

impl Resolver {
    pub(super) fn new(
        kernel: KernelStacks,
        processes: Option<Processes>,
        memos: MappedMemos,
        python: Python,
        options: UnwindOptions,
    ) -> Self {
        Self {
            stacks: Stacks::default(),
            kernel,
            processes,
            counts: Counts::default(),
            epochs: Epochs::default(),
            memos,
            python,
            tickets: Tickets::new(),
            options,
            pending: FxHashMap::default(),
            pages: Pages::default(),
            irq_names: FxHashMap::default(),
        }
    }

    pub fn kernel_symbols(&self) -> &holdup_model::KernelSymbols {
        &self.kernel.symbols
    }

    /// The stack that a hook's two names stand for. Either may be zero, for none.
    pub fn stack(&mut self, user: u32, kernel: u32) -> StackId {
        let (user, kernel) = (self.half(user, Space::User), self.half(kernel, Space::Kernel));
        self.stacks.join(user, kernel)
    }

    fn half(&mut self, name: u32, space: Space) -> StackId {
        let found = match name {
            STACK_NONE => Some(StackId::EMPTY),
            STACK_LOST => None,
            STACK_TICKET.. => {
                self.tickets.get(name).and_then(|id| self.epochs.stack_of(id, &mut self.stacks))
            }
            id => self.epochs.stack_of(id, &mut self.stacks),
        };
        found.unwrap_or_else(|| self.stacks.add([Location::gap(space, Gap::Lost)]))
    }

    /// What `take_waker` saw, ready for `holdup_analysis::waker`. `None` if it never ran.
    pub fn waker(&mut self, seen: &wire::Waker) -> Option<(Waker, WakeContext)> {
        let context = self.wake_context(seen.kind)?;
        let stack = self.stack(seen.user, seen.kernel);
        Some((
            Waker { comm: Name::from_bytes(&seen.comm), tid: Some(Tid(seen.tid)), stack },
            context,
        ))
    }

    /// The global variable that an address of a process lies in.
    pub fn variable(&mut self, pid: Pid, address: u64) -> Option<Name> {
        self.processes.as_mut()?.spaces.variable(pid, address)
    }

    /// The start of the GIL that an address of a process lies in.
    pub fn gil_at(&mut self, pid: Pid, address: u64) -> Option<u64> {
        self.python.gil_at(pid, address, &mut self.processes.as_mut()?.spaces)
    }

    /// The thread pointer of the thread that has that GIL now.
    pub fn gil_holder(&mut self, pid: Pid, address: u64) -> Option<u64> {
        let gil = self.gil_at(pid, address)?;
        self.python.gil_holder(pid, gil)
    }

    /// Reads what is needed of a process that was there before the trace.
    pub(super) fn meet(&mut self, pid: Pid) -> Option<()> {
        let processes = self.processes.as_mut()?;
        if processes.spaces.needs_seed(pid).is_some() {
            processes.seed(pid);
            self.python.prepare(pid, &mut processes.spaces);
        }
        Some(())
    }

    /// A JVM's threads that are blocked on a monitor now, by their ids in its own PID namespace.
    pub fn contended_monitors(&self, pid: Pid) -> Vec<(u32, holdup_symbols::JavaMonitor)> {
        self.processes.as_ref().map(|all| all.spaces.contended_monitors(pid)).unwrap_or_default()
    }

    /// The frame that a return address has in a kernel stack.
    pub fn kernel_caller(&mut self, return_address: u64) -> holdup_model::Location {
        self.kernel.location(return_address, true, &mut self.stacks)
    }

    /// For the `kind` that `take_waker` gave.
    pub fn wake_context(&mut self, kind: u32) -> Option<WakeContext> {
        match kind & 0xff {
            wire::WAKER_THREAD => Some(WakeContext::Task),
            wire::WAKER_INTERRUPT => Some(WakeContext::Irq(None)),
            wire::WAKER_DEVICE => Some(WakeContext::Irq(self.irq_name(kind >> 8))),
            _ => None,
        }
    }

    fn irq_name(&mut self, number: u32) -> Option<Name> {
        let read = || {
            Some(Name::from_bytes(
                fs::read(format!("/sys/kernel/irq/{number}/actions")).ok()?.trim_ascii(),
            ))
        };
        self.irq_names.entry(number).or_insert_with(read).clone()
    }

    /// Takes one of the engine's own records. `None` if it cannot be decoded.
    pub(super) fn absorb(&mut self, kind: u32, record: &[u8]) -> Option<()> {
        match kind {
            wire::RECORD_PIECE => {
                let (piece, bytes) = wire::Piece::ref_from_prefix(record).ok()?;
                self.pending(piece.ticket)
                    .pieces
                    .push((piece.address, bytes.get(..piece.size as usize)?.into()));
            }
            wire::RECORD_PAGE => {
                let (page, bytes) = wire::Page::ref_from_prefix(record).ok()?;
                let bytes = self.pages.get(page, bytes)?;
                self.pending(page.ticket).pieces.push((page.address, bytes));
            }
            wire::RECORD_PROBES => {
                let probe = wire::ReturnProbe::ref_from_bytes(record).ok()?;
                let probes = &mut self.pending(probe.ticket).probes;
                probes.trampoline = probe.trampoline;
                probes.replaced.push((probe.slot, probe.original));
            }
            wire::RECORD_USER_STACK => {
                // A stack that cannot be unwound shows as a gap in the events that name it.
                self.user_stack(wire::UserStack::ref_from_bytes(record).ok()?);
            }
            wire::RECORD_KERNEL_STACK => {
                let (header, frames) = wire::KernelStack::ref_from_prefix(record).ok()?;
                self.kernel_stack(header, <[u64]>::ref_from_bytes(frames).ok()?);
            }
            wire::RECORD_PROCESS => {
                self.meet(Pid(wire::Process::ref_from_bytes(record).ok()?.pid))?
            }
            python::RECORD_PYTHON_FRAMES => {
                let (head, frames) = python::FramesRecord::read_from_prefix(record).ok()?;
                let frames = <[python::SentFrame]>::ref_from_bytes(frames).ok()?.to_vec();
                self.pending(head.ticket).python = Some(python::Sent(head, frames));
            }
            python::RECORD_PYTHON_CODE => {
                let code = python::CodeRecord::ref_from_bytes(record).ok()?;
                let copy = self.pending.remove(&code.ticket).unwrap_or_default();
                self.python.add_code(code, &copy.pieces);
            }
            _ => return None,
        }
        Some(())
    }

    fn pending(&mut self, ticket: u32) -> &mut Copy {
        if self.pending.len() > MAX_PENDING {
            self.pending.retain(|other, _| other.abs_diff(ticket) < MAX_PENDING as u32 / 2);
        }
        self.pending.entry(ticket).or_default()
    }

    fn user_stack(&mut self, record: &wire::UserStack) -> Option<()> {
        let mut copy = self.pending.remove(&record.ticket).unwrap_or_default();
        let sent = copy.python.take();
        self.counts.had_32_bit |= record.registers.is_32_bit();
        let (stack, checks) =
            user::unwind(record, copy, self.processes.as_mut()?, self.options, &mut self.stacks)?;
        let spaces = &mut self.processes.as_mut()?.spaces;
        let spliced = self.python.splice(record, sent, stack, spaces, &mut self.stacks);
        if let Some(checks) = checks {
            let native = u64::from(self.epochs.id_of(stack));
            if let Some(python::Spliced { stack, hash: Some(hash) }) = spliced {
                self.memos.learn(hash.wrapping_add(native), &[], self.epochs.id_of(stack).into());
            }
            let flags = if spliced.is_some() { python::MEMO_PYTHON } else { 0 };
            self.memos.learn(record.key, &checks, native | flags);
        }
        let stack = spliced.map_or(stack, |spliced| spliced.stack);
        self.settle(record.ticket, record.claimed, stack, Tid(record.tid), Space::User);
        Some(())
    }

    fn kernel_stack(&mut self, record: &wire::KernelStack, frames: &[u64]) {
        let copy = self.pending.remove(&record.ticket).unwrap_or_default();
        let stack = self.kernel.intern(frames, &mut self.stacks);
        let answer = u64::from(self.epochs.id_of(stack))
            | if record.interrupt != 0 { memo::INTERRUPT } else { 0 };
        if record.key != 0 {
            let words = copy
                .pieces
                .iter()
                .flat_map(|(_, bytes)| bytes.as_chunks().0)
                .map(|word| u64::from_ne_bytes(*word));
            let checks = self.kernel.memo(record, frames, &words.collect::<Vec<_>>());
            if let Some((key, checks)) = checks {
                self.memos.learn(key, &checks, answer);
            }
        }
        self.memos.learn(
            record.frames_key,
            &[],
            answer | if self.kernel.wants_copy(record.frames_key) { memo::WANTS_COPY } else { 0 },
        );
        self.settle(record.ticket, record.claimed, stack, Tid(record.tid), Space::Kernel);
    }

    fn settle(&mut self, ticket: u32, claimed: u32, stack: StackId, tid: Tid, space: Space) {
        self.counts.unwound += 1;
        if let Some(claimed) = self.epochs.stack_of(claimed, &mut self.stacks) {
            self.counts.checked += 1;
            self.counts.differed += u64::from(claimed != stack);
        }
        self.tickets.insert(ticket, self.epochs.id_of(stack), tid, space);
    }

    /// What the stacks have gained since the last call. If that ends the epoch, every `StackId`
    /// given out so far belongs to the old one.
    pub(super) fn stack_update(&mut self) -> StackUpdate {
        let (additions, begins_epoch) = self.epochs.gains(&self.stacks);
        let update = match &mut self.processes {
            Some(processes) => processes.spaces.stack_update(additions),
            None => StackUpdate::new(additions),
        };
        let now = crate::now();
        let ends_epoch = self.epochs.is_over(&self.stacks, now);
        if ends_epoch {
            self.processes.iter_mut().for_each(|all| all.spaces.end_epoch(&self.stacks));
            self.kernel.end_epoch();
            self.python.end_epoch();
            self.memos.clear();
            self.epochs.begin(&mut self.stacks, self.tickets.lasting(), now);
        }
        update.at_edges(begins_epoch, ends_epoch)
    }

    /// The present id of a stack that was given out in the epoch before.
    pub fn carry_over(&mut self, stack: StackId) -> StackId {
        self.epochs.carry_over(stack, &mut self.stacks)
    }

    pub(super) fn forget_exited(&mut self) {
        let exited = self.processes.iter_mut().flat_map(|processes| processes.exited.drain(..));
        exited.for_each(|tid| self.tickets.forget(tid));
        self.tickets.forget_unless(|tid| Path::new(&format!("/proc/{tid}")).exists());
    }

    pub(super) fn loss(&self) -> Loss {
        let mut loss =
            self.processes.as_ref().map(|processes| processes.spaces.loss()).unwrap_or_default();
        if self.processes.as_ref().is_some_and(|processes| processes.resets > 0) {
            loss.note(NameNote::MappingsLost);
        }
        loss.merge(self.python.loss.clone());
        if self.counts.had_32_bit {
            loss.note(NameNote::Code32Bit);
        }
        loss
    }
}
