//! Tracks of slices over time: what the page's timeline and Perfetto files are made from.

use crate::{Name, Pid, StackId, Tid, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Timeline {
    /// What slices are called. There are few of these and millions of slices.
    pub labels: Vec<Label>,
    pub tracks: Vec<Track>,
    /// In time order.
    pub arrows: Vec<Arrow>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Label {
    pub name: Name,
    pub tone: Tone,
    pub stack: StackId,
}

/// Picks a slice's colour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Tone {
    Running,
    Runnable,
    Blocked,
    /// Something that should not have taken this long.
    Alert,
    Plain,
}

/// A thread, or any other row.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Track {
    pub name: Name,
    pub pid: Option<Pid>,
    pub tid: Option<Tid>,
    /// In time order, and never overlapping.
    pub slices: Vec<Slice>,
    /// Where the critical path runs along this track. In time order, and never overlapping.
    pub path: Vec<Mark>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slice {
    pub start: Timestamp,
    pub end: Timestamp,
    /// An index into `labels`.
    pub label: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark {
    pub start: Timestamp,
    pub end: Timestamp,
}

/// A wakeup, between two indices into `tracks`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Arrow {
    pub time: Timestamp,
    pub from: u32,
    pub to: u32,
}
