//! Function calls as a tracer saw them: what function_graph and function traces become.
//!
//! A source reports what its lines or records say and pairs nothing. What it lacks is `None`.

use crate::{Cpu, FunctionTable, Nanos, Tid, Timestamp};

/// A function's name, interned by a [`CallSink`]. Ids count from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FunctionId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallEvent {
    pub time: Option<Timestamp>,
    /// CPU 0 if the source has no such column.
    pub cpu: Cpu,
    /// The thread that was on the CPU.
    pub tid: Option<Tid>,
    /// What the flags show. `Task` if the source has none.
    pub level: Level,
    pub kind: CallKind,
}

/// What a CPU is running. A higher level interrupts a lower one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    #[default]
    Task,
    Softirq,
    /// A hardware interrupt or an NMI.
    Hardirq,
}

/// `depth` counts the traced calls that are open around this one. It may be off by a constant, and
/// is `None` where a text has lost its indentation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallKind {
    /// `f() {`
    Enter { function: FunctionId, depth: Option<u32> },
    /// `}`, or `} /* f */`
    Exit { function: Option<FunctionId>, depth: Option<u32>, duration: Option<Nanos> },
    /// `f();`: a whole call that made no traced call. The event's time is its start.
    Leaf { function: FunctionId, depth: Option<u32>, duration: Option<Nanos> },
    /// `f <-caller`, from the function tracer.
    Hit { function: FunctionId, caller: Option<FunctionId>, times: u64 },
    /// A `sched_switch` event.
    Switch { prev: Tid, next: Tid },
    /// function_graph's `a-1 => b-2` banner: the next line on this CPU is another thread's.
    /// Threads that made no traced call may have run in between, so it times no switch.
    Banner { prev: Tid, next: Tid },
    /// `==========>`, or a hard or soft interrupt's entry event.
    InterruptEntry(Level),
    /// `<==========`, or a hard or soft interrupt's exit event.
    InterruptExit,
    /// Events are missing on this CPU, so nothing may be paired across this one. The source counts them.
    Lost,
    /// The trace stops here, on every CPU, and what follows is another piece.
    Break,
}

/// Takes call events in time order.
pub trait CallSink {
    /// The id of a name, given without `()`, arguments or `[module]`.
    fn function(&mut self, name: &[u8]) -> FunctionId;

    /// What a thread is called. Sources may repeat it, though once for each change is enough.
    fn thread(&mut self, tid: Tid, comm: &[u8]);

    fn event(&mut self, event: &CallEvent);

    /// The table so far. Calls that are still open are cut.
    fn table(&self) -> FunctionTable;
}
