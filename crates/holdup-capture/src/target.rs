//! What to trace, and the clock that it is traced on.

use std::path::PathBuf;
use std::time::Duration;

use holdup_model::{Nanos, Pid, Tid, Timestamp};
use rustix::time::{ClockId, clock_gettime};

/// Ids are those of holdup's own PID namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// Everything but holdup itself and the idle tasks.
    All,
    /// These processes, with the threads that they have or start.
    Processes(Vec<Pid>),
    Threads(Vec<Tid>),
    /// A folder of the cgroup v2 hierarchy, and everything below it.
    Cgroup(PathBuf),
    /// A child of ours that has not called exec yet: from that exec on, with its descendants.
    Launched(Pid),
}

/// The time on the clock that live events use.
pub fn now() -> Timestamp {
    read_clock(ClockId::Monotonic)
}

pub(crate) fn read_clock(clock: ClockId) -> Timestamp {
    let now = Duration::try_from(clock_gettime(clock)).unwrap_or_default();
    Timestamp(Nanos::from(now).0)
}
