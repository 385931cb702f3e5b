//! The `events` report: a count for each kind of event.

use std::borrow::Cow;
use std::io::{self, Write};

use holdup_analysis::{EventCount, EventSummary};
use holdup_model::{Location, Loss, Name, Profile, Space, Stacks, Unit, WeightedStack};
use serde_json::{Value, json};

use crate::style::STRONG;
use crate::{Folding, Report, Weighted};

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
        let events = self.summary.events.iter().map(|event| {
            json!({ "name": event.name.as_str(), "system": event.system.as_str(), "count": event.count })
        });
        let span = self.summary.span;
        json!({
            "events": events.collect::<Value>(),
            "first_ns": span.map(|span| span.0.0),
            "last_ns": span.map(|span| span.1.0),
        })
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
