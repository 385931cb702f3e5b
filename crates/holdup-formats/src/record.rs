//! One entry of a kernel trace, the same from ftrace text, trace.dat and perf.data.
//!
//! A record borrows from the reader and lives for one call. Readers pair nothing and guess nothing:
//! what the source lacks is `None` or empty. Bytes are foreign, so print them through `Name`.

use holdup_model::{Cpu, Name, Nanos, Pid, Space, TaskState, Tid, Timestamp};

use crate::text::Cursor;
use crate::{Callers, Change, Flags, Raw, Tracepoint};

/// Takes records in the file's order, which is time order.
pub trait RecordSink {
    /// Comes before the records that it describes, and again for each trace in the same file.
    fn header(&mut self, _header: &Header) {}

    fn record(&mut self, record: &Record<'_>);
}

impl<F: FnMut(&Record<'_>)> RecordSink for F {
    fn record(&mut self, record: &Record<'_>) {
        self(record);
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub context: Context<'a>,
    pub body: Body<'a>,
    /// From text, all that follows the context columns. Empty otherwise.
    pub text: &'a [u8],
    /// From a binary file, the bytes themselves.
    pub raw: Option<Raw<'a>>,
}

/// The columns that all records share.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Context<'a> {
    /// The latency layouts count from the trace's start, the others from boot.
    pub time: Option<Timestamp>,
    pub cpu: Option<Cpu>,
    pub tid: Option<Tid>,
    pub pid: Option<Pid>,
    /// Empty where the kernel forgot it (`<...>`). Some layouts cut it to 7 or 8 bytes.
    pub comm: &'a [u8],
    pub flags: Option<Flags>,
}

impl Context<'_> {
    /// A copy that can be kept.
    pub(crate) fn without_name(self) -> Context<'static> {
        Context { comm: b"", ..self }
    }
}

/// `depth` counts the traced calls open around this one; `None` if a text lost its indentation.
#[derive(Clone, Copy, Debug)]
pub enum Body<'a> {
    /// `f(args) <-caller`, `f (caller)` or a bare `f`.
    Function { function: Place<'a>, args: &'a [u8], caller: Option<Place<'a>> },
    /// `f(args) {`
    Enter { function: Place<'a>, args: &'a [u8], depth: Option<u32> },
    /// `f(args);`, a whole call that starts at the record's time. Only text has these.
    Leaf { function: Place<'a>, args: &'a [u8], depth: Option<u32>, duration: Option<Nanos> },
    /// `}` or `} /* f */`
    Exit { function: Option<Place<'a>>, depth: Option<u32>, duration: Option<Nanos> },
    /// function_graph's `a-1 => b-2`: the next line on this CPU is another thread's.
    Banner { prev: Tid, prev_comm: &'a [u8], next: Tid, next_comm: &'a [u8] },
    /// `==========>`
    InterruptEntry,
    /// `<==========`
    InterruptExit,
    /// A tracepoint, or an entry of the `timerlat`, `osnoise` or `hwlat` tracer under that name.
    Event(Tracepoint<'a>),
    /// The wakeup tracers' `0:120:R + [003] 312:100:R comm`.
    Wakeup(Handover<'a>),
    /// The wakeup tracers' `0:120:R ==> [003] 312:100:R comm`.
    Switch(Handover<'a>),
    /// Belongs to the last record on the same CPU. Innermost frame first.
    Stack { space: Space, frames: &'a [Place<'a>] },
    /// A marker, `trace_printk` output or other free text.
    Print { text: &'a [u8] },
    /// perf's sample of a clock or a counter, which stands for `period` of it.
    Sample { name: &'a [u8], period: Option<u64> },
    /// perf's stack for the record just before.
    Callers(Callers<'a>),
    /// perf's word of a change to the context's process.
    Change(Change<'a>),
    /// perf's own record of a thread leaving its CPU, or coming onto it if `out` is `None`.
    Switched { out: Option<TaskState>, other: Option<Tid> },
    /// One of `perf trace`'s calls, or a row of its summary.
    Syscalls {
        name: &'a [u8],
        calls: u64,
        errors: u64,
        /// The error's name.
        error: &'a [u8],
        time: Option<Nanos>,
        /// The shortest call and the longest.
        extremes: Option<(Nanos, Nanos)>,
    },
    /// A binary record that the file has no description for.
    Unknown { id: u16 },
    /// Events are missing on this CPU. The reader has counted them in its `Loss`.
    Lost { count: Option<u64> },
    /// `[...]`: somebody left lines out here.
    Elided,
    /// `##### CPU 1 buffer started ####`: this CPU's earlier records were overwritten.
    BufferStarted,
}

impl<'a> Body<'a> {
    /// The system and name of each kernel event that this stands for. A leaf is two, a banner none.
    pub fn events(&self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> + use<'a> {
        let own = |name: &'static str| Some((&b"ftrace"[..], name.as_bytes()));
        let first = match self {
            Self::Event(event) => Some((event.system, event.name)),
            Self::Function { .. } => own("function"),
            Self::Enter { .. } | Self::Leaf { .. } => own("funcgraph_entry"),
            Self::Exit { .. } => own("funcgraph_exit"),
            Self::Wakeup(_) => own("wakeup"),
            Self::Switch(_) => own("context_switch"),
            Self::Stack { space: Space::Kernel, .. } => own("kernel_stack"),
            Self::Stack { space: Space::User, .. } => own("user_stack"),
            Self::Print { .. } => own("print"),
            Self::Sample { name, .. } => Some((&[][..], *name)),
            Self::Switched { .. } => Some((&b"perf"[..], &b"switch"[..])),
            Self::Syscalls { name, .. } => Some((&b"syscalls"[..], *name)),
            Self::Unknown { .. } => own("[unknown type]"),
            _ => None,
        };
        first.into_iter().chain(own("funcgraph_exit").filter(|_| matches!(self, Self::Leaf { .. })))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handover<'a> {
    pub prev: Tid,
    pub prev_prio: i32,
    pub next: Tid,
    pub next_prio: i32,
    pub next_cpu: Cpu,
    pub next_comm: &'a [u8],
}

/// A place in code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place<'a> {
    /// Without offset or module. An address in hexadecimal where the name is unknown.
    pub name: &'a [u8],
    /// A kernel module or a user file. Empty for the kernel itself, and if unknown.
    pub module: &'a [u8],
    pub offset: Option<u64>,
}

impl<'a> Place<'a> {
    /// Stands where a text's frames are missing, or could not be read.
    pub(crate) const GAP: Self = Self { name: b"[stack cut]", module: b"", offset: None };

    /// Reads the kernel's `name+0x1c/0x90 [module] <address>`, in which only the name is required.
    pub fn parse(text: &'a [u8]) -> Self {
        Self::take(&mut Cursor(text))
    }

    #[inline(always)]
    pub(crate) fn take(at: &mut Cursor<'a>) -> Self {
        let mut place = Self { name: at.symbol(), ..Self::default() };
        if at.eat(b"+0x") {
            place.offset = at.hex();
            if at.eat(b"/0x") {
                at.hex();
            }
        }
        let mut ahead = *at;
        if ahead.eat(b" [")
            && let Some(module) = ahead.until(b']')
        {
            (place.module, *at) = (module, ahead);
        }
        ahead = *at;
        if ahead.eat(b" <") && ahead.hex().is_some() && ahead.eat(b">") {
            *at = ahead;
        }
        place
    }
}

/// What a trace says about itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Header {
    pub tracer: Option<Name>,
    pub kernel: Option<Name>,
    /// As `uname -m` has it.
    pub machine: Option<Name>,
    /// Entries in the buffer and entries written. The reader counts the difference as lost.
    pub entries: Option<(u64, u64)>,
    /// The `latency:` line. Any tracer prints one under `latency-format`, with a latency of 0.
    pub latency: Option<Nanos>,
    pub cpu: Option<Cpu>,
    /// The preemption model, such as `preempt_rt`.
    pub preemption: Option<Name>,
    pub task: Option<HeaderTask>,
    pub started_at: Option<Name>,
    pub ended_at: Option<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HeaderTask {
    pub comm: Name,
    pub tid: Tid,
    pub uid: u32,
    pub nice: i32,
    pub policy: u32,
    pub rt_prio: u32,
}
