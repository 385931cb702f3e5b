//! The vocabulary that every other crate speaks. No I/O.

mod call;
mod event;
mod examined;
mod flags;
mod functions;
mod histogram;
mod kallsyms;
mod kernel_frames;
mod latency;
mod loss;
mod name;
mod nearest;
mod object;
mod processor;
mod profile;
mod runtimes;
mod stack;
mod syscall;
mod tally;
mod task;
mod time;
mod timeline;
mod traffic;
mod wait;

pub use call::{CallEvent, CallKind, CallSink, FunctionId, Level};
pub use event::{EndedCall, Event, EventKind, Intake, Sink, WakeContext};
pub use examined::{Blocker, Connection, Evidence, Examined, Holders};
pub use flags::Flags;
pub use functions::{CallPath, Cut, Detail, FunctionTable, HitCost, Rows, Scope, SlowCall, Split};
pub use histogram::{Bucket, Histogram};
pub use kallsyms::{KernelSymbol, KernelSymbols};
pub use kernel_frames::FrameRole;
pub use latency::{Heading, Hold, LatencySink, NoiseSource, Sampled, Section, Step, StepKind};
pub use loss::*;
pub use name::Name;
pub use nearest::{list, nearest, stem};
pub use object::{CommandLine, ObjectKind, WaitObject};
pub use processor::Processor;
pub use profile::{Profile, Unit, Waker, WeightedStack};
pub use runtimes::{JAVA_METHODS, JVM_STUBS, PYTHON_CODE, is_python_interpreter};
pub use stack::{
    Additions, Frame, Gap, Location, LocationId, Module, ModuleId, Space, StackId, Stacks,
    StacksMark, Symbol,
};
pub use syscall::{
    Argument, ArgumentValue, Blocked, Capture, Ending, Pointee, Syscall, SyscallId, SyscallSum,
    TraceEvent, TraceEventKind,
};
pub use tally::{Lengths, Moments, Tally};
pub use task::{Cpu, Pid, TaskState, Tid};
pub use time::{Nanos, ParseDurationError, Timestamp};
pub use timeline::{Arrow, Label, Mark, Slice, Timeline, Tone, Track};
pub use traffic::{Act, Traffic};
pub use wait::{WaitEnd, Waits};
