//! What writing a report has to tell the reader.

use crate::{Nanos, Note};

#[derive(Clone, Debug, PartialEq)]
pub enum ReportNote {
    UnitAssumed,
    SavedWithTop,
    CallsInProgress { count: u64, time: Nanos },
    OutputTooSlow { lines: u64 },
    OfSide { side: &'static str, note: Box<Note> },
}
