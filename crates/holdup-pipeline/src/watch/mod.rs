//! `watch`: a trace that does not end, as a folder of tables and recordings.
//!
//! The hooks are attached for one stint at a time. A stint ends when the overhead is too high or the
//! cgroup is replaced, and has its own clock and stacks. Periods go on through stints and the gaps
//! between them. The thread that drains the rings only decodes, and another does all the rest.

mod cgroups;
mod collector;
mod folder;
mod limiter;
mod memory;
mod outbox;
mod stalls;
mod stint;
mod tables;
mod verdict;
mod worker;

use std::path::PathBuf;

pub use collector::Watch;
use holdup_analysis::why::Query;
use holdup_model::{Name, Nanos};

#[derive(Clone)]
pub struct WatchOptions {
    pub folder: PathBuf,
    /// The most bytes that holdup's files in the folder may take.
    pub keep: u64,
    /// What the tables call this machine, if not by its own name.
    pub host: Option<Name>,
    /// The length of a period.
    pub every: Nanos,
    /// How far back a wait is explained.
    pub horizon: Nanos,
    /// Whose time is explained.
    pub query: Query,
    /// A longer stall is saved.
    pub trigger: Option<Nanos>,
    /// The length of a recording.
    pub last: Nanos,
    /// For one period.
    pub max_recordings: u64,
}
