//! One stretch for which the hooks are attached: its latest events, and their way into periods.
//!
//! Events are kept packed, as far back as the horizon. At the end of a period they are played into a
//! fresh history, so a period is explained by the same code as a recording, and nothing else lasts.

use holdup_analysis::why::{Periods, WhyError};
use holdup_model::{Event, EventKind, Loss, Nanos, Timestamp};
use holdup_symbols::{Absorbed, Namer, StackUpdate};

use super::WatchOptions;
use super::cgroups::Cgroups;
use super::memory::return_free_memory;
use super::stalls::Stalls;
use super::tables::Tables;
use crate::sched::{Replayed, Window};

/// No event takes this long from its hook to a batch, unless others come before it.
const IN_FLIGHT: Nanos = Nanos::from_millis(200);
/// Past this many bytes of events, the time so far is charged at once and the horizon is shortened.
const MAX_WINDOW: usize = 64 << 20;

pub struct Stint {
    /// The moment on `CLOCK_MONOTONIC` that events count as 0.
    origin: Timestamp,
    /// How far the events have come.
    now: Timestamp,
    namer: Namer,
    window: Window,
    /// Where the window begins.
    kept_from: Timestamp,
    horizon: Nanos,
    periods: Periods,
    cgroups: Cgroups,
    stalls: Option<Stalls>,
    /// All that the hooks have lost so far.
    pub loss: Loss,
}

impl Stint {
    pub fn new(origin: Timestamp, options: &WatchOptions) -> Self {
        Self {
            origin,
            now: Timestamp(0),
            namer: Namer::default(),
            window: Window::new(Nanos(u64::MAX)),
            kept_from: Timestamp(0),
            horizon: options.horizon,
            periods: Periods::new(options.query.clone()),
            cgroups: Cgroups::default(),
            stalls: options.trigger.map(|trigger| Stalls::new(origin, trigger, options)),
            loss: Loss::default(),
        }
    }

    /// `taken` is when the batch was handed over, on `CLOCK_MONOTONIC`.
    pub fn add(
        &mut self,
        events: &[Event],
        stacks: StackUpdate,
        taken: Timestamp,
        tables: &mut Tables,
    ) {
        let Absorbed { ended_epoch, late } = self.namer.absorb(stacks);
        if let Some(stalls) = &mut self.stalls {
            stalls.absorb(Absorbed { ended_epoch: ended_epoch.clone(), late: late.clone() });
        }
        self.window.absorb(Absorbed { ended_epoch, late });
        for event in events {
            self.advance(event.time, tables);
            if let EventKind::Lost { count } = event.kind {
                tables.period.lost += count;
            }
            // The end of the stint is the last replay's own.
            if event.kind != EventKind::End {
                self.window.push(event);
                self.cgroups.event(event);
            }
            if let Some(stalls) = &mut self.stalls {
                stalls.event(event, self.namer.stacks());
            }
        }
        // Behind a backlog, the clock is far ahead of what has been seen.
        if events.is_empty() {
            self.advance(self.own_time(taken - IN_FLIGHT), tables);
        }
        if let Some(stalls) = &mut self.stalls {
            stalls.look_for_overdue(self.now);
        }
        if self.window.size() > MAX_WINDOW {
            let horizon = self.horizon.min(Nanos((self.now - self.kept_from).0 / 4));
            if horizon < self.horizon {
                tables.note_once(format!(
                    "The events did not fit in memory, so waits were explained only {horizon} back."
                ));
            }
            self.charge(horizon, tables);
        }
    }

    /// No wait can be put off any longer.
    pub fn end(mut self, tables: &mut Tables) {
        let late = self.namer.last_try();
        self.window.absorb(Absorbed { ended_epoch: None, late });
        if let Some(stalls) = &mut self.stalls {
            stalls.end(self.now, (self.namer.stacks(), &self.loss), tables);
        }
        self.charge(Nanos::ZERO, tables);
        tables.end_stint(self.origin + Nanos(self.now.0));
    }

    fn own_time(&self, monotonic: Timestamp) -> Timestamp {
        Timestamp((monotonic - self.origin).0)
    }

    /// Ends each recording and each period that is over by then, in their order.
    fn advance(&mut self, to: Timestamp, tables: &mut Tables) {
        loop {
            let period_end = self.own_time(tables.period_end());
            if let Some(stalls) = &mut self.stalls {
                stalls.save_if_due(to.min(period_end), (self.namer.stacks(), &self.loss), tables);
            }
            self.now = self.now.max(to.min(period_end));
            if to < period_end {
                return;
            }
            self.charge(self.horizon, tables);
            tables.close_period();
            return_free_memory();
        }
    }

    fn charge(&mut self, horizon: Nanos, tables: &mut Tables) {
        let (all, new) = (self.kept_from..self.now, self.periods.charged());
        let Replayed { schedule, mut stacks, uncounted } =
            self.window.schedule(all, new, self.namer.stacks());
        let mut loss = self.loss.clone();
        loss.merge(self.namer.loss());
        match self.periods.charge(&schedule, horizon, |tid| self.cgroups.of(tid), &mut stacks) {
            Ok(charged) => {
                for (cgroup, causes) in charged.groups {
                    causes
                        .iter()
                        .for_each(|cause| tables.period.add(cause, cgroup.as_ref(), &stacks));
                }
                loss.merge(charged.loss);
            }
            Err(WhyError::Empty) => {}
            Err(error) => tables.note_once(format!("Nothing matched: {error}.")),
        }
        tables.period.lost += uncounted;
        holdup_render::notes::sentences(&loss).into_iter().for_each(|note| tables.note_once(note));
        self.cgroups.forget_dead();
        self.kept_from = self.kept_from.max(self.now - horizon);
        self.window.roll_out(self.kept_from);
    }
}
