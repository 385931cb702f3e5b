//! The answer of `why` to one question, from a live run or from any number of files.

use anyhow::Result;
use holdup_analysis::sched::Schedule;
use holdup_analysis::why::{Focus, Query, Why, WhyError};
use holdup_model::{Loss, Nanos, Stacks, WhyNote};
use holdup_render::{Period, Provenance, Report, WhyReport};

/// One question, put to one trace after another.
pub struct Answers {
    query: Query,
    why: Option<Why>,
    latest: Option<Schedule>,
    /// How many of each thing the text shows.
    top: Option<usize>,
    /// Of the trace that is added next, with the events that it lost.
    source: (Provenance, u64),
    periods: Vec<Period>,
}

impl Answers {
    pub fn new(mut query: Query, top: Option<usize>) -> Self {
        let top = top.map(|top| if top == 0 { usize::MAX } else { top });
        query.stalls = query.stalls.max(top.unwrap_or(0));
        Self {
            query,
            why: None,
            latest: None,
            top,
            source: Default::default(),
            periods: Vec::new(),
        }
    }

    /// Says where the next trace is from, and how many events it lost, for its rows in a table.
    pub fn describe_next(&mut self, provenance: Provenance, lost: u64) {
        self.source = (provenance, lost);
    }

    pub fn is_empty(&self) -> bool {
        self.why.is_none()
    }

    /// Returns how many rows the profile gained.
    pub fn add(&mut self, schedule: Schedule, stacks: &mut Stacks) -> Result<usize, WhyError> {
        let found = schedule.why(&self.query, stacks);
        if found.is_ok() || self.is_empty() {
            self.latest = Some(schedule);
        }
        let found = found?;
        let rows = found.profile.rows.len();
        let (provenance, lost) = &self.source;
        let mut period =
            Period::of_trace(provenance, found.span, lost.saturating_add(found.uncounted));
        found.causes.iter().for_each(|cause| period.add(cause, None, stacks));
        self.periods.push(period);
        match &mut self.why {
            Some(why) => why.merge(found, stacks),
            None => self.why = Some(found),
        }
        Ok(rows)
    }

    pub fn deadlocks(&self) -> usize {
        self.why.as_ref().map_or(0, |why| why.deadlocks.len())
    }

    /// Returns the longest stall.
    pub fn write(
        &self,
        stacks: &Stacks,
        loss: Loss,
        to: impl FnOnce(&dyn Report) -> Result<()>,
    ) -> Result<Nanos> {
        let why = self.why.as_ref().ok_or(WhyError::Empty)?;
        let schedule = self.latest.as_ref().filter(|_| why.traces == 1);
        to(&WhyReport::new(why, schedule, stacks, loss)
            .with_top(self.top)
            .with_table(&self.periods))?;
        Ok(why.longest)
    }

    /// For a trace in which the thread or the function was not found.
    pub fn write_unfiltered(
        mut self,
        stacks: &mut Stacks,
        (mut loss, note): (Loss, WhyNote),
        to: impl FnOnce(&dyn Report) -> Result<()>,
    ) -> Result<()> {
        (self.query.thread, self.query.focus) = (None, Focus::All);
        self.latest
            .take()
            .into_iter()
            .try_for_each(|schedule| self.add(schedule, stacks).map(drop))?;
        loss.note(note);
        self.write(stacks, loss, to).map(drop)
    }
}
