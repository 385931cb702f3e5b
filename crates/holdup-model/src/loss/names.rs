//! What unwinding and naming frames has to tell the reader.

use crate::Name;

#[derive(Clone, Debug, PartialEq)]
pub enum NameNote {
    MappingsLost,
    Code32Bit,
    Overwritten { path: Name },
    PerfMapCut { path: Name, mebibytes: u64 },
    Unreadable { path: Name, reason: String },
    MoreUnreadable { more: usize },
    NoDebugFile { path: Name, id: String },
    DebuginfodFailed { server: Name, error: Name },
    UnknownPython { path: Name, what: String },
    UnknownJvm { version: Option<u32> },
    UnreadableJvm,
    JvmOnArm64,
    OtherProcessor,
    NoKallsyms,
    Goroutines,
    NodeWithoutPerfMap,
}
