//! What a report lacks. Every source counts it and every report shows it.
//!
//! A note is data, and `holdup_render::notes` has its words. Foreign text in one is a `Name`, or
//! has come through `Name`'s `Display`.

mod file;
mod funcs;
mod latency;
mod live;
mod names;
mod report;
mod requests;
mod why;

pub use file::FileNote;
pub use funcs::FuncsNote;
pub use latency::LatencyNote;
pub use live::{GroupLoss, LiveNote, Overrun};
pub use names::NameNote;
pub use report::ReportNote;
pub use requests::RequestNote;
pub use why::WhyNote;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Loss {
    /// Events that were dropped, as far as the source counts them.
    pub events: u64,
    /// Whatever else the reader must know to trust the report.
    pub notes: Vec<Note>,
}

impl Loss {
    /// Adds a note, once.
    pub fn note(&mut self, note: impl Into<Note>) {
        let note = note.into();
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.events = self.events.saturating_add(other.events);
        other.notes.into_iter().for_each(|note| self.note(note));
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Note {
    File(FileNote),
    Funcs(FuncsNote),
    Latency(LatencyNote),
    Live(LiveNote),
    Name(NameNote),
    Report(ReportNote),
    Request(RequestNote),
    Why(WhyNote),
}

macro_rules! notes_from {
    ($($variant:ident($area:ty)),*) => {$(
        impl From<$area> for Note {
            fn from(note: $area) -> Self {
                Self::$variant(note)
            }
        }
    )*};
}

notes_from!(
    File(FileNote),
    Funcs(FuncsNote),
    Latency(LatencyNote),
    Live(LiveNote),
    Name(NameNote),
    Report(ReportNote),
    Request(RequestNote),
    Why(WhyNote)
);
