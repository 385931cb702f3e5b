//! Scheduler events to what each thread was doing, and when.

mod blocked;
mod history;
mod roster;
mod tracker;

pub use blocked::BlockedTime;
pub(crate) use history::Segment;
pub use history::{History, Schedule};
pub(crate) use roster::{NameId, Origin, ThreadId, Wake, WakeId};
pub(crate) use tracker::State;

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
