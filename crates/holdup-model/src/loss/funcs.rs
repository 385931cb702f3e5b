//! What profiling functions has to tell the reader.

use crate::{Name, Nanos};

#[derive(Clone, Debug, PartialEq)]
pub enum FuncsNote {
    PathsCountAsCaller { limit: usize },
    SplitTablesFull,
    DeepRecursion,
    UnseenSwitches { missed: u64 },
    PathsLeftOut { limit: usize },
    ChildrenProbedLate { name: Name, children: u64 },
    ProbesPlacedAgain { processes: usize },
    SkippedElsewhere { hooks: u64 },
    CostAssumed { cost: Nanos },
    GraphOverrun,
    Clones { clones: String, pattern: Name },
    FirstMethodFailed { error: Name },
    NotHooked { functions: String },
    Inlined { functions: String },
    Hazard { file: Name, hazard: &'static str },
    Longjmp { file: Name },
    Stopped { after: Nanos, why: String },
    KernelRefused { functions: String },
    OnlyEnds,
    NoSwitches,
    SwitchesMissing,
    CutAtGaps,
    TooDeep { limit: usize },
    TooManyFunctions { limit: usize },
    WholeSystem,
    NoSleepTime,
    NoGraphTime,
    CgroupMembersAtStart,
}
