//! Scheduler events to what each thread was doing, and when.

mod blocked;
mod connection;
mod exchanges;
mod families;
mod history;
mod page;
mod roster;
mod schedule;
mod segment;
mod series;
mod served;
mod slices;
mod snapshot;
mod tracker;

pub use blocked::{BlockedTime, OffCpu};
pub use connection::FIRST_EXCHANGES;
pub(crate) use connection::{ConnectionId, Exchange, Flaw};
pub(crate) use exchanges::Exchanges;
pub use history::History;
pub(crate) use roster::{
    CommandId, Delay, NameId, ObjectId, Origin, ThreadId, Waited, Wake, WakeId,
};
pub use schedule::Schedule;
pub(crate) use segment::{Segment, State};
#[cfg(test)]
pub(crate) use series::Budget;
pub use series::Spool;
pub(crate) use served::{Answer, Move};
pub use snapshot::ThreadStates;
pub(crate) use tracker::{Part, Phase, Tracker};

use holdup_model::{Nanos, Timestamp};

/// From `start` up to `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub start: Timestamp,
    pub end: Timestamp,
}

impl Span {
    pub const ALL: Self = Self { start: Timestamp(0), end: Timestamp(u64::MAX) };

    pub fn length(self) -> Nanos {
        self.end - self.start
    }

    /// What both cover, unless that is nothing.
    pub fn overlap(self, other: Self) -> Option<Self> {
        let (start, end) = (self.start.max(other.start), self.end.min(other.end));
        (start < end).then_some(Self { start, end })
    }
}
