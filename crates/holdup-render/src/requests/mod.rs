//! The `requests` report.

mod json;
mod text;

use std::borrow::Cow;
use std::cell::OnceCell;
use std::io::{self, Write};

use holdup_analysis::sched::Schedule;
use holdup_analysis::why::{Group, Requests};
use holdup_model::{Loss, Stacks, Timeline};
use serde_json::Value;

use crate::{Folding, Period, Provenance, Report, StackChanges, Weighted};

pub struct RequestsReport<'a> {
    found: &'a Requests,
    schedule: &'a Schedule,
    stacks: &'a Stacks,
    loss: Loss,
    /// How many causes and requests the text shows, if not as many as fit a screen.
    top: Option<usize>,
    changes: OnceCell<StackChanges>,
    period: Period,
}

impl<'a> RequestsReport<'a> {
    pub fn new(
        found: &'a Requests,
        schedule: &'a Schedule,
        stacks: &'a Stacks,
        mut loss: Loss,
        top: Option<usize>,
        provenance: &Provenance,
    ) -> Self {
        loss.merge(found.loss.clone());
        let mut period = Period::of_trace(provenance, found.span, loss.events);
        found.causes.iter().for_each(|cause| period.add_compared(cause, stacks));
        Self { found, schedule, stacks, loss, top, period, changes: OnceCell::new() }
    }

    fn time_of(&self, group: &'a Group) -> Weighted<'a> {
        let profile = Cow::Borrowed(&group.profile);
        Weighted {
            title: "Time of slow requests",
            stacks: self.stacks,
            profile,
            folding: Folding::default(),
        }
    }
}

impl Report for RequestsReport<'_> {
    fn kind(&self) -> &'static str {
        "requests"
    }

    fn loss(&self) -> &Loss {
        &self.loss
    }

    fn text(&self, out: &mut dyn Write) -> io::Result<()> {
        text::write(self.found, self.stacks, self.top, out)
    }

    fn json(&self) -> Value {
        crate::json::value(json::document(self.found, self.stacks))
    }

    fn weighted(&self) -> Option<Weighted<'_>> {
        Some(self.time_of(&self.found.slow))
    }

    fn changes(&self) -> Option<&StackChanges> {
        let side = |group| (self.time_of(group), group.explained);
        let both = || StackChanges::of_requests(side(&self.found.typical), side(&self.found.slow));
        Some(self.changes.get_or_init(both))
    }

    fn table(&self) -> Option<&[Period]> {
        Some(std::slice::from_ref(&self.period))
    }

    fn timeline(&self) -> Option<(Timeline, &Stacks)> {
        Some((self.schedule.timeline_of_requests(self.found, self.stacks), self.stacks))
    }
}
