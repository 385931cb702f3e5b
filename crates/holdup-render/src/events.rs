//! The `events` report: a count for each kind of event.

use std::borrow::Cow;
use std::io::{self, Write};

use holdup_analysis::{EventCount, EventSummary};
use holdup_model::{Location, Loss, Name, Profile, Space, Stacks, Unit, WeightedStack};
use serde::Serialize;
use serde_json::Value;

use crate::style::STRONG;
use crate::{Folding, Report, Weighted, json};

pub struct EventsReport {
    summary: EventSummary,
    loss: Loss,
    /// Each event under its system, for the formats that draw stacks.
    stacks: Stacks,
    profile: Profile,
}

impl EventsReport {
    pub fn new(summary: EventSummary, loss: Loss) -> Self {
        let mut stacks = Stacks::default();
        let rows = summary.events.iter().map(|event| WeightedStack {
            value: event.count,
            count: Some(event.count),
            comm: if event.system == Name::default() {
                "events".into()
            } else {
                event.system.clone()
            },
            tid: None,
            stack: stacks.add([Location::named(Space::Kernel, event.name.clone())]),
            waker: None,
        });
        let profile = Profile { unit: Unit::Count, rows: rows.collect() };
        Self { summary, loss, stacks, profile }
    }
}

impl Report for EventsReport {
    fn kind(&self) -> &'static str {
        "events"
    }

    fn loss(&self) -> &Loss {
        &self.loss
    }

    fn text(&self, out: &mut dyn Write) -> io::Result<()> {
        let total = self.profile.total();
        write!(out, "{STRONG}{total} event{}{STRONG:#}", if total == 1 { "" } else { "s" })?;
        if let Some((first, last)) = self.summary.span {
            write!(out, " in {}, from {first} to {last}", last - first)?;
        }
        writeln!(out, "\n\n{STRONG}{:>12} {:>7}  Event{STRONG:#}", "Count", "Share")?;
        for EventCount { name, system, count } in &self.summary.events {
            let share = *count as f64 * 100.0 / total as f64;
            let colon = if system.as_str().is_empty() { "" } else { ":" };
            writeln!(out, "{count:>12} {share:>6.1}%  {system}{colon}{name}")?;
        }
        writeln!(out)
    }

    fn json(&self) -> Value {
        let events = self.summary.events.iter().map(|event| EventJson {
            name: event.name.as_str(),
            system: event.system.as_str(),
            count: event.count,
        });
        let (first_ns, last_ns) = self.summary.span.map(|(first, last)| (first.0, last.0)).unzip();
        json::value(EventsJson { events: events.collect(), first_ns, last_ns })
    }

    fn weighted(&self) -> Option<Weighted<'_>> {
        let profile = Cow::Borrowed(&self.profile);
        Some(Weighted {
            title: "Events",
            stacks: &self.stacks,
            profile,
            folding: Folding::default(),
        })
    }
}

#[derive(Serialize)]
struct EventsJson<'a> {
    events: Vec<EventJson<'a>>,
    first_ns: Option<u64>,
    last_ns: Option<u64>,
}

#[derive(Serialize)]
struct EventJson<'a> {
    name: &'a str,
    system: &'a str,
    count: u64,
}
