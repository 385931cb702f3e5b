//! Processes, threads, CPUs and scheduler states.

use std::fmt;

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

id!(
    /// A process: the kernel's thread group id.
    Pid
);
id!(
    /// A thread: what the kernel's traces call `pid`.
    Tid
);
id!(Cpu);

impl Cpu {
    /// Stands in where the source does not say.
    pub const UNKNOWN: Self = Self(u32::MAX);
}

impl Tid {
    /// Every CPU's idle task has this id, so it names no single thread.
    pub const IDLE: Self = Self(0);
}

/// What a thread was when it left its CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TaskState {
    /// Preempted or yielding: `R`.
    Runnable,
    /// An interruptible sleep: `S`.
    Sleeping,
    /// An uninterruptible sleep, often for a disk or a kernel lock: `D`.
    Uninterruptible,
    /// A kernel thread without work, or a parked one: `I`, `P`.
    Idle,
    /// Stopped by a signal or a debugger: `T`, `t`.
    Stopped,
    /// It never runs again: `X`, `Z`.
    Dead,
}
