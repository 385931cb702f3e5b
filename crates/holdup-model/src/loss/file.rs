//! What reading a file has to tell the reader.

use crate::{Name, Nanos};

#[derive(Clone, Debug, PartialEq)]
pub enum FileNote {
    LinesElided,
    UncountedLoss,
    BufferWrapped { count: u64 },
    StraySamples { count: u64 },
    OnlyGroupLeaders,
    LateRecords { late: u64 },
    PerfEndingMissing,
    RecordingCut { whole: Nanos },
    EventChosen { chosen: Name, others: String },
    UnreadableSchedulerEvents { count: u64 },
    NoWakingEvents,
    NoWakeups,
    OnlySwitchOuts,
    StateNumberInDoubt,
    FractionsRounded { scale: u64 },
    ToolWarning { said: Name },
    TimesWrapped,
    CallsByNumber,
    OnlySummary,
    CutAfterLine { lines: u64 },
    ColourCodes,
    LineNotUnderstood { number: u64, line: Name },
    LinesNotUnderstood { count: u64, number: u64, line: Name },
    InstancesMerged { names: Name },
    CpuTableCut,
    CounterClock,
    CutAtOffset { offset: u64 },
    NothingForView { file: Name, view: String },
    Saved { sentence: Name },
}
