//! What a live run of the hooks has to tell the reader.

use crate::{Cpu, Nanos};

#[derive(Clone, Debug, PartialEq)]
pub enum LiveNote {
    PidNamespace,
    UnseenSwitches {
        switches: u64,
    },
    ThreadsWithoutState {
        threads: u64,
    },
    ThreadsUnlisted {
        error: String,
    },
    Undecodable {
        records: u64,
    },
    HooksSkipped {
        times: u64,
    },
    Unfinished {
        records: u64,
    },
    LostByRing {
        rings: u32,
        size: u32,
        groups: Vec<GroupLoss>,
    },
    NoKernelNames {
        problem: String,
    },
    Verified {
        checked: u64,
        differed: u64,
    },
    IsolatedCpusNotSampled,
    /// Timers and fault counters are per CPU, and this one got none.
    CpuCameOnline {
        cpu: Cpu,
    },
    Calls32Bit,
    StacksShed {
        overrun: Overrun,
    },
    Detached {
        overrun: Overrun,
    },
    HookTimes {
        calls: u64,
        mean_ns: u64,
        p99: Nanos,
        p999: Nanos,
        worst_ns: u64,
    },
}

/// The events that a group of CPUs lost, which shares a ring.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GroupLoss {
    pub first: Cpu,
    pub last: Cpu,
    pub events: u64,
}

/// The overhead passed its limit. Both are percentages.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Overrun {
    pub after: Nanos,
    pub percent: f64,
    pub limit: f64,
}
