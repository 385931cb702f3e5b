//! The vocabulary that every other crate speaks. No I/O.

mod call;
mod event;
mod loss;
mod name;
mod profile;
mod stack;
mod task;
mod time;
mod timeline;

pub use call::{CallEvent, CallKind, CallSink, FunctionId};
pub use event::{Event, EventKind, LockId, Sink, WakeContext};
pub use loss::Loss;
pub use name::Name;
pub use profile::{Profile, Unit, Waker, WeightedStack};
pub use stack::{
    Frame, Gap, Location, LocationId, Module, ModuleId, Space, StackId, Stacks, Symbol,
};
pub use task::{Cpu, Pid, TaskState, Tid};
pub use time::{Nanos, ParseDurationError, Timestamp};
pub use timeline::{Arrow, Label, Mark, Slice, Timeline, Tone, Track};
