//! The stacks that come with events, and how they become interned stacks.
//!
//! perf.data holds addresses and copies of memory, which mean something only beside the files that
//! the process had mapped. That is an [`Unwinder`]'s business; stacks of names need none.

use std::collections::VecDeque;

use holdup_model::{
    FrameRole, Gap, Location, Module, Name, Pid, Space, StackId, Stacks, Symbol, Tid,
};
use rustc_hash::FxHashMap;

use crate::{Body, Context, Kernel, Place, Record};

/// perf's stack for the record just before, innermost first.
#[derive(Clone, Copy, Debug)]
pub enum Callers<'a> {
    Named {
        kernel: &'a [NamedFrame<'a>],
        user: &'a [NamedFrame<'a>],
    },
    Sampled(&'a Chain<'a>),
    /// The user frames will come under this cookie, when the thread returns from the kernel.
    Promised {
        cookie: u64,
    },
    /// Those frames. They belong to every record of the thread that was promised them.
    Deferred {
        cookie: u64,
        user: &'a Callers<'a>,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct NamedFrame<'a> {
    pub place: Place<'a>,
    /// The source file and the line in it.
    pub source: Option<(&'a [u8], u32)>,
}

impl<'a> From<Place<'a>> for NamedFrame<'a> {
    fn from(place: Place<'a>) -> Self {
        Self { place, source: None }
    }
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
/// How many wait behind one that was promised its user frames, which come only after its sleep.
const WAITING_FOR_DEFERRED: usize = 1 << 20;

struct Queued<T> {
    item: T,
    stack: StackId,
    is_promised: bool,
}

/// Holds items back, in order, until the stacks that follow their records have had time to come.
pub(crate) struct Stacked<'a, T> {
    pub stacks: &'a mut Stacks,
    unwinder: &'a mut dyn Unwinder,
    queue: VecDeque<Queued<T>>,
    /// How many items have left the queue.
    released: u64,
    /// By [`slot`], the item that a stack of this thread would belong to.
    open: Vec<Option<(Option<Tid>, u64)>>,
    /// Each thread's latest cookie, and the items that wait for its frames.
    promises: FxHashMap<Option<Tid>, (u64, Vec<u64>)>,
    /// Stacks of names that were seen before, by their text.
    known: FxHashMap<Box<[u8]>, StackId>,
    key: Vec<u8>,
    trimmed: FxHashMap<StackId, StackId>,
}

/// Numbers the pairs of a CPU and a level of interrupt. CPUs that Linux cannot have share theirs.
#[inline]
fn slot(context: &Context<'_>) -> usize {
    const MOST_CPUS: u32 = 8192;
    let flags = context.flags.unwrap_or_default();
    let level =
        u8::from(flags.softirq()) | u8::from(flags.hardirq()) << 1 | u8::from(flags.nmi()) << 2;
    context.cpu.map_or(0, |cpu| cpu.0.min(MOST_CPUS) as usize + 1) << 3 | usize::from(level)
}

impl<'a, T> Stacked<'a, T> {
    pub fn new(stacks: &'a mut Stacks, unwinder: &'a mut dyn Unwinder) -> Self {
        Self {
            stacks,
            unwinder,
            queue: VecDeque::new(),
            released: 0,
            open: Vec::new(),
            promises: FxHashMap::default(),
            known: FxHashMap::default(),
            key: Vec::new(),
            trimmed: FxHashMap::default(),
        }
    }

    /// Sees every record first. `true` if it was a stack or a change, and is dealt with.
    #[inline]
    pub fn absorb(&mut self, record: &Record<'_>) -> bool {
        match (&record.body, record.context.pid) {
            (Body::Change(change), Some(pid)) => self.unwinder.change(pid, change),
            (Body::Stack { .. } | Body::Callers(_), _) => self.take_stack(record),
            _ => {
                self.close(&record.context);
                return false;
            }
        }
        true
    }

    #[inline]
    fn close(&mut self, context: &Context<'_>) {
        if let Some(open) = self.open.get_mut(slot(context)) {
            *open = None;
        }
    }

    fn take_stack(&mut self, record: &Record<'_>) {
        let context = &record.context;
        if let Body::Callers(Callers::Deferred { cookie, user }) = record.body {
            if self.promises.get(&context.tid).is_some_and(|promise| promise.0 == cookie) {
                let user = self.callers(user);
                self.keep_promise(context.tid, user);
            }
            return;
        }
        let Some(index) = self.owner(record) else { return };
        let so_far = self.queue[index].stack;
        self.queue[index].stack = match record.body {
            Body::Stack { space, frames } => {
                let found = self.named(space, frames.iter().map(|&place| place.into()));
                if space == Space::User {
                    self.close(context);
                }
                self.stacks.join(found, so_far)
            }
            Body::Callers(Callers::Promised { cookie }) => {
                self.promise(context.tid, cookie, index);
                so_far
            }
            Body::Callers(callers) => self.callers(&callers),
            _ => so_far,
        };
    }

    /// Where in the queue the item is that this stack belongs to, if it has not been given one.
    pub fn owner(&self, stack: &Record<'_>) -> Option<usize> {
        let context = &stack.context;
        let open = self.open.get(slot(context))?.filter(|open| open.0 == context.tid)?;
        let index = open.1.checked_sub(self.released)? as usize;
        let is_second = matches!(stack.body, Body::Stack { space: Space::Kernel, .. })
            && self.queue[index].stack != StackId::EMPTY;
        (!is_second).then_some(index)
    }

    fn callers(&mut self, callers: &Callers<'_>) -> StackId {
        match *callers {
            Callers::Named { kernel, user } => {
                let user = self.named(Space::User, user.iter().copied());
                let kernel = self.named(Space::Kernel, kernel.iter().copied());
                self.stacks.join(user, kernel)
            }
            Callers::Sampled(chain) => self.unwinder.stack(chain, self.stacks),
            Callers::Promised { .. } | Callers::Deferred { .. } => StackId::EMPTY,
        }
    }

    fn promise(&mut self, tid: Option<Tid>, cookie: u64, index: usize) {
        // A new cookie means that the thread has been back to user space, so the last one is lost.
        if self.promises.get(&tid).is_some_and(|promise| promise.0 != cookie) {
            let lost = self.lost_user_frames();
            self.keep_promise(tid, lost);
        }
        self.queue[index].is_promised = true;
        self.promises
            .entry(tid)
            .or_insert((cookie, Vec::new()))
            .1
            .push(self.released + index as u64);
    }

    fn keep_promise(&mut self, tid: Option<Tid>, user: StackId) {
        let waiting = self.promises.remove(&tid).into_iter().flat_map(|promise| promise.1);
        for index in waiting.filter_map(|number| number.checked_sub(self.released)) {
            let queued = &mut self.queue[index as usize];
            if std::mem::take(&mut queued.is_promised) {
                queued.stack = self.stacks.join(user, queued.stack);
            }
        }
    }

    fn lost_user_frames(&mut self) -> StackId {
        self.stacks.add([Location::gap(Space::User, Gap::Lost)])
    }

    /// Adds an item that takes no stack.
    pub fn push(&mut self, item: T) {
        self.queue.push_back(Queued { item, stack: StackId::EMPTY, is_promised: false });
    }

    /// Adds an item that takes the stack that follows the record with this context.
    #[inline]
    pub fn push_open(&mut self, context: &Context<'_>, item: T) {
        let slot = slot(context);
        if slot >= self.open.len() {
            self.open.resize(slot + 1, None);
        }
        self.open[slot] = Some((context.tid, self.released + self.queue.len() as u64));
        self.push(item);
    }

    /// The oldest item, if it has waited long enough or the trace is `over`.
    #[inline]
    pub fn pop(&mut self, over: bool) -> Option<(T, StackId)> {
        let patience = if self.queue.front()?.is_promised { WAITING_FOR_DEFERRED } else { WAITING };
        let is_due = over || self.queue.len() > patience;
        let Queued { item, mut stack, is_promised } = self.queue.pop_front_if(|_| is_due)?;
        self.released += 1;
        if is_promised {
            let lost = self.lost_user_frames();
            stack = self.stacks.join(lost, stack);
        }
        Some((item, stack))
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

    fn named<'f>(
        &mut self,
        space: Space,
        frames: impl DoubleEndedIterator<Item = NamedFrame<'f>> + Clone,
    ) -> StackId {
        self.key.clear();
        self.key.push(space as u8);
        for NamedFrame { place, source } in frames.clone() {
            let (file, line) = source.unwrap_or_default();
            [place.name, b"\0", place.module, b"\0", file, b"\0", &line.to_le_bytes()]
                .iter()
                .for_each(|part| self.key.extend_from_slice(part));
        }
        if let Some(&stack) = self.known.get(&self.key[..]) {
            return stack;
        }
        let locations: Vec<_> =
            frames.rev().map(|frame| location(space, &frame, self.stacks)).collect();
        let stack = self.stacks.add(locations);
        self.known.insert(self.key[..].into(), stack);
        stack
    }
}

fn location(space: Space, frame: &NamedFrame<'_>, stacks: &mut Stacks) -> Location {
    let NamedFrame { place, source } = frame;
    if *place == Place::GAP {
        return Location::gap(space, Gap::Cut);
    }
    let path = Name::from_bytes(place.module);
    let module =
        (!place.module.is_empty()).then(|| stacks.add_module(Module { path, build_id: None }));
    let symbol = (!place.name.is_empty()).then(|| Symbol {
        function: Name::from_bytes(place.name),
        file: source.map(|source| Name::from_bytes(source.0)),
        line: source.map(|source| source.1),
        offset: None,
    });
    Location { space, module, symbols: symbol.into_iter().collect(), ..Location::default() }
}
