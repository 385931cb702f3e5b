//! The flight recorder: a window of the latest events, which a long stall brings to an end.

use holdup_analysis::why::{Fired, Query, Trigger};
use holdup_model::{Event, EventKind, Nanos, Sink, Stacks, Timestamp};
use holdup_symbols::Absorbed;

use super::window::Window;

pub struct FlightRecorder {
    pub window: Window,
    pub length: Nanos,
    pub trigger: Option<Trigger>,
    /// The stall that set off the trigger, and where the window ends because of it.
    pub fired: Option<(Fired, Timestamp)>,
}

impl FlightRecorder {
    pub fn new(length: Nanos, query: Option<Query>) -> Self {
        Self { window: Window::new(length), length, trigger: query.map(Trigger::new), fired: None }
    }

    pub fn absorb(&mut self, absorbed: Absorbed) {
        if absorbed.ended_epoch.is_some() || !absorbed.late.is_empty() {
            self.trigger.iter_mut().for_each(Trigger::forget_stacks);
        }
        self.window.absorb(absorbed);
    }

    /// `taken` is when the batch was handed over. Events that are not kept are removed from it.
    pub fn add(&mut self, events: &mut Vec<Event>, taken: Timestamp, stacks: &Stacks) {
        if self.fired.is_none() {
            self.fired = self.look_for_stall(events, taken, stacks);
        }
        // However late the stall was noticed, it must not roll out of the window.
        if let Some((_, end)) = self.fired {
            events.retain(|event| {
                event.time <= end || matches!(event.kind, EventKind::Examined(_) | EventKind::End)
            });
            events.iter_mut().for_each(|event| event.time = event.time.min(end));
        }
        events.iter().for_each(|event| self.window.push(event));
    }

    fn look_for_stall(
        &mut self,
        events: &[Event],
        taken: Timestamp,
        stacks: &Stacks,
    ) -> Option<(Fired, Timestamp)> {
        let trigger = self.trigger.as_mut()?;
        events.iter().for_each(|event| trigger.event(event, stacks));
        // Behind a backlog, the clock is far ahead of what has been seen.
        let now = events.last().map_or(taken, |last| last.time);
        // The rest of the window is for what came before the stall, or after.
        let margin = Nanos(self.length.0 / 4);
        let stall = trigger.fired(now, self.length - margin)?;
        let end = taken.min(stall.at + margin.min(self.length - stall.length));
        Some((stall, end))
    }
}
