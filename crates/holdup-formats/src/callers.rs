//! The stacks that come with events, and how they become interned stacks.
//!
//! perf.data holds addresses and copies of memory, which mean something only beside the files that
//! the process had mapped. That is an [`Unwinder`]'s business; stacks of names need none.

use std::collections::VecDeque;

use holdup_model::{
    Cpu, FrameRole, Location, Module, Name, Pid, Space, StackId, Stacks, Symbol, Tid,
};
use rustc_hash::FxHashMap;

use crate::{Body, Context, Kernel, Place, Record};

/// perf's stack for the record just before, innermost first.
#[derive(Clone, Copy, Debug)]
pub enum Callers<'a> {
    Named { kernel: &'a [Place<'a>], user: &'a [Place<'a>] },
    Sampled(&'a Chain<'a>),
}

pub struct Chain<'a> {
    pub pid: Pid,
    pub kernel: &'a Kernel,
    pub kernel_addresses: &'a [u64],
    pub user_addresses: &'a [u64],
    /// With `--call-graph dwarf`.
    pub copy: Option<StackCopy<'a>>,
}

impl std::fmt::Debug for Chain<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:x?} {:x?}", self.kernel_addresses, self.user_addresses)
    }
}

pub struct StackCopy<'a> {
    /// As `uname -m` has it. Empty for a 32-bit process.
    pub machine: &'a str,
    /// A bit for each register in `registers`, by perf's numbers.
    pub mask: u64,
    pub registers: &'a [u64],
    /// From the stack pointer up.
    pub bytes: &'a [u8],
    /// The copy has the full size asked for, so the stack may go on.
    pub is_full: bool,
}

/// A change to a process.
#[derive(Clone, Copy, Debug)]
pub enum Change<'a> {
    Map {
        start: u64,
        length: u64,
        offset: u64,
        path: &'a [u8],
        file: FileId<'a>,
    },
    Fork {
        parent: Pid,
    },
    Exec,
    /// Of the context's thread, where no switch will follow.
    Exit,
}

#[derive(Clone, Copy, Debug)]
pub enum FileId<'a> {
    BuildId(&'a [u8]),
    /// The device is its major number, then 32 bits of its minor.
    Inode {
        device: u64,
        inode: u64,
    },
}

pub trait Unwinder {
    fn change(&mut self, pid: Pid, change: &Change<'_>);

    fn stack(&mut self, chain: &Chain<'_>, stacks: &mut Stacks) -> StackId;
}

/// How many items wait for their stacks. Other CPUs' records come between an event and its stack.
const WAITING: usize = 4096;

/// Holds items back, in order, until the stacks that follow their records have had time to come.
pub(crate) struct Stacked<'a, T> {
    pub stacks: &'a mut Stacks,
    unwinder: &'a mut dyn Unwinder,
    queue: VecDeque<(T, StackId)>,
    /// How many items have left the queue.
    released: u64,
    /// The item that a stack from this CPU, thread and level of interrupt would belong to.
    open: FxHashMap<(Option<Cpu>, u8), (Option<Tid>, u64)>,
    /// Stacks of names that were seen before, by their text.
    known: FxHashMap<Box<[u8]>, StackId>,
    key: Vec<u8>,
    trimmed: FxHashMap<StackId, StackId>,
}

fn slot(context: &Context<'_>) -> (Option<Cpu>, u8) {
    let flags = context.flags.unwrap_or_default();
    (
        context.cpu,
        u8::from(flags.softirq()) | u8::from(flags.hardirq()) << 1 | u8::from(flags.nmi()) << 2,
    )
}

impl<'a, T> Stacked<'a, T> {
    pub fn new(stacks: &'a mut Stacks, unwinder: &'a mut dyn Unwinder) -> Self {
        let (queue, released, open, known, key, trimmed) = Default::default();
        Self { stacks, unwinder, queue, released, open, known, key, trimmed }
    }

    /// Sees every record first. `true` if it was a stack or a change, and is dealt with.
    pub fn absorb(&mut self, record: &Record<'_>) -> bool {
        let context = &record.context;
        if let (Body::Change(change), Some(pid)) = (&record.body, context.pid) {
            self.unwinder.change(pid, change);
            return true;
        }
        if !matches!(record.body, Body::Stack { .. } | Body::Callers(_)) {
            self.open.remove(&slot(context));
            return false;
        }
        let owner = self.open.get(&slot(context)).filter(|open| open.0 == context.tid);
        let Some(index) = owner.and_then(|open| open.1.checked_sub(self.released)) else {
            return true;
        };
        let so_far = self.queue[index as usize].1;
        self.queue[index as usize].1 = match record.body {
            Body::Stack { space: Space::Kernel, frames } => self.named(Space::Kernel, frames),
            Body::Stack { space: Space::User, frames } => {
                self.open.remove(&slot(context));
                let user = self.named(Space::User, frames);
                self.stacks.join(user, so_far)
            }
            Body::Callers(Callers::Named { kernel, user }) => {
                let (user, kernel) =
                    (self.named(Space::User, user), self.named(Space::Kernel, kernel));
                self.stacks.join(user, kernel)
            }
            Body::Callers(Callers::Sampled(chain)) => self.unwinder.stack(chain, self.stacks),
            _ => so_far,
        };
        true
    }

    /// Adds an item that takes no stack.
    pub fn push(&mut self, item: T) {
        self.queue.push_back((item, StackId::EMPTY));
    }

    /// Adds an item that takes the stack that follows the record with this context.
    pub fn push_open(&mut self, context: &Context<'_>, item: T) {
        self.open.insert(slot(context), (context.tid, self.released + self.queue.len() as u64));
        self.push(item);
    }

    /// The oldest item, if it has waited long enough or the trace is `over`.
    pub fn pop(&mut self, over: bool) -> Option<(T, StackId)> {
        (over || self.queue.len() > WAITING)
            .then(|| self.queue.pop_front())?
            .inspect(|_| self.released += 1)
    }

    /// A tracepoint's stack without the frames of the tracing.
    pub fn without_tracing(&mut self, stack: StackId) -> StackId {
        *self.trimmed.entry(stack).or_insert_with(|| {
            let mut rest = stack;
            while let Some((callers, at)) = self.stacks.split(rest)
                && let Location { space: Space::Kernel, symbols, .. } = self.stacks.location(at)
                && let Some(symbol) = symbols.first()
                && FrameRole::Tracer.has(symbol.function.as_str())
            {
                rest = callers;
            }
            rest
        })
    }

    fn named(&mut self, space: Space, frames: &[Place<'_>]) -> StackId {
        self.key.clear();
        self.key.push(space as u8);
        for frame in frames {
            [frame.name, b"\0", frame.module, b"\0"]
                .iter()
                .for_each(|part| self.key.extend_from_slice(part));
        }
        if let Some(&stack) = self.known.get(&self.key[..]) {
            return stack;
        }
        let locations: Vec<_> =
            frames.iter().rev().map(|frame| location(space, frame, self.stacks)).collect();
        let stack = self.stacks.add(locations);
        self.known.insert(self.key[..].into(), stack);
        stack
    }
}

fn location(space: Space, place: &Place<'_>, stacks: &mut Stacks) -> Location {
    let path = Name::from_bytes(place.module);
    let module =
        (!place.module.is_empty()).then(|| stacks.add_module(Module { path, build_id: None }));
    let function = Name::from_bytes(place.name);
    let symbol = (!place.name.is_empty()).then(|| Symbol { function, ..Symbol::default() });
    Location { space, module, symbols: symbol.into_iter().collect(), ..Location::default() }
}
