//! What looking for latency has to tell the reader.

use crate::{Cpu, Nanos};

#[derive(Clone, Debug, PartialEq)]
pub enum LatencyNote {
    TracerMissedWorst { traced: Nanos },
    CutInSection { after: Nanos, seen: u64, kept: u64 },
    CutBeforeStack { seen: u64, kept: u64 },
    SectionsOverrun,
    HooksSkipped { skipped: u64 },
    NoKernelNames { problem: String },
    TimerStopped { cpu: Cpu },
    NewCpuUnwatched { cpu: Cpu },
    StolenTime { stolen: Nanos },
    LowerBounds { why: String },
    IsolatedCpusSpared { list: String },
}
