//! What `holdup trace` sees: system calls, tracepoints and page faults.

use std::borrow::Cow;

use crate::{Name, Nanos, Pid, Processor, StackId, Tid, Timestamp, WakeContext, Waker};

/// A system call's number, which means something only together with its processor and its entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SyscallId {
    pub number: u32,
    pub processor: Processor,
    pub is_32_bit: bool,
}

/// What a hook reads for an argument. `bpf/arguments.h` lists the same kinds, in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Capture {
    #[default]
    Nothing,
    /// Its path. At most two a call.
    Descriptor,
    String,
    /// A list of strings that ends with a null pointer.
    Strings,
    /// 16 bytes, as they were when the call began. At most one a call.
    Time,
    /// A socket address, whose length is the next argument.
    Address,
    /// A socket address, whose length the next argument points to.
    AddressOut,
    /// Data, whose length is the next argument. Only on request.
    Buffer,
    /// Data, whose length is the result. Only on request.
    BufferOut,
    Word,
    /// 8 bytes, if the call succeeded.
    WordOut,
    Pair,
    /// 16 bytes, if the call succeeded.
    PairOut,
}

#[derive(Clone, Debug)]
pub struct TraceEvent {
    /// For a call, when it began.
    pub time: Timestamp,
    pub pid: Pid,
    pub tid: Tid,
    pub comm: Name,
    pub stack: StackId,
    pub kind: TraceEventKind,
}

impl TraceEvent {
    /// Its own stack, and its waker's.
    pub fn stacks_mut(&mut self) -> impl Iterator<Item = &mut StackId> {
        let blocked = match &mut self.kind {
            TraceEventKind::Call(call) => call.blocked.as_mut(),
            _ => None,
        };
        let waker = blocked.and_then(|blocked| Some(&mut blocked.waker.as_mut()?.0.stack));
        [&mut self.stack].into_iter().chain(waker)
    }

    pub fn lost(count: u64, time: Timestamp) -> Self {
        Self {
            time,
            pid: Pid(0),
            tid: Tid::IDLE,
            comm: Name::default(),
            stack: StackId::EMPTY,
            kind: TraceEventKind::Lost(count),
        }
    }
}

#[derive(Clone, Debug)]
pub enum TraceEventKind {
    Call(Syscall),
    /// Which of the tracepoints that were asked for, and its binary record.
    Tracepoint(usize, Box<[u8]>),
    Fault {
        major: bool,
        address: u64,
    },
    /// This many are missing here. The thread means nothing.
    Lost(u64),
}

#[derive(Clone, Debug)]
pub struct Syscall {
    pub id: SyscallId,
    pub arguments: [u64; 6],
    pub ending: Ending,
    /// Within the trace.
    pub duration: Nanos,
    pub began_before_trace: bool,
    /// The kernel ran it again after a signal.
    pub restarted: bool,
    /// By the argument's index. A list has several.
    pub memory: Box<[(u8, Pointee)]>,
    pub blocked: Option<Box<Blocked>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Returned(i64),
    /// An exit.
    NeverReturns,
    /// It was in progress when the trace ended.
    Unfinished,
}

impl Ending {
    pub fn errno(self) -> Option<u16> {
        match self {
            Self::Returned(result @ -4095..0) => Some(result.unsigned_abs() as u16),
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub enum Pointee {
    Path(Name),
    Bytes { bytes: Box<[u8]>, cut: bool },
}

/// The time that a call spent off its CPU.
#[derive(Clone, Debug)]
pub struct Blocked {
    pub slept: Nanos,
    pub runnable: Nanos,
    /// What ended its longest sleep.
    pub waker: Option<(Waker, WakeContext)>,
}

/// Calls that are alike, and whose durations share a bucket of `Histogram`. Or a single call.
#[derive(Clone, Debug)]
pub struct SyscallSum {
    pub comm: Name,
    pub tid: Tid,
    pub stack: StackId,
    /// The error's name, for calls that failed.
    pub error: Option<Name>,
    /// Cut by an end of the trace.
    pub partial: bool,
    pub count: u64,
    pub total: Nanos,
    pub min: Nanos,
    pub max: Nanos,
}

/// An argument or a tracepoint's field, decoded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Argument {
    pub name: Cow<'static, str>,
    pub value: ArgumentValue,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ArgumentValue {
    Signed(i64),
    Unsigned(u64),
    Hex(u64),
    /// Flags, a constant's name or a structure, to be shown as it is.
    Words(Name),
    /// A string from the program, to be quoted.
    Text {
        text: Name,
        cut: bool,
    },
    /// Strings from the program, each with whether it is cut.
    List {
        items: Vec<(Name, bool)>,
        cut: bool,
    },
    Descriptor(i32, Name),
}
