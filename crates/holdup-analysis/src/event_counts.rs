//! How many events of each kind a trace holds, and over what time.

use holdup_model::{Name, Timestamp};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct EventCounts {
    /// By name. Few names are used by more than one system.
    counts: FxHashMap<Box<[u8]>, Vec<Tally>>,
    span: Option<(Timestamp, Timestamp)>,
}

struct Tally {
    system: Box<[u8]>,
    count: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EventCount {
    pub name: Name,
    /// Empty if unknown.
    pub system: Name,
    pub count: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EventSummary {
    /// Most frequent first.
    pub events: Vec<EventCount>,
    /// The earliest and the latest time.
    pub span: Option<(Timestamp, Timestamp)>,
}

impl EventCounts {
    pub fn add(&mut self, system: &[u8], name: &[u8], time: Option<Timestamp>) {
        if let Some(time) = time {
            let (first, last) = self.span.unwrap_or((time, time));
            self.span = Some((first.min(time), last.max(time)));
        }
        let tallies = self.counts.get_mut(name).into_iter().flatten();
        match { tallies }.find(|tally| *tally.system == *system) {
            Some(tally) => tally.count += 1,
            None => {
                let tally = Tally { system: system.into(), count: 1 };
                self.counts.entry(name.into()).or_default().push(tally);
            }
        }
    }

    pub fn finish(self) -> EventSummary {
        let mut events = Vec::new();
        for (name, tallies) in self.counts {
            events.extend(tallies.into_iter().map(|Tally { system, count }| EventCount {
                name: Name::from_bytes(&name),
                system: Name::from_bytes(&system),
                count,
            }));
        }
        events.sort_by(|a, b| (b.count, &a.name, &a.system).cmp(&(a.count, &b.name, &b.system)));
        EventSummary { events, span: self.span }
    }
}
