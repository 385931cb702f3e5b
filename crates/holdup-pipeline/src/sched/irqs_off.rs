//! Long sections with interrupts off, as events beside the scheduler's.

use holdup_analysis::latency::place_tick;
use holdup_capture::latency::Timer;
use holdup_capture::sched::Scheduler;
use holdup_model::{Event, EventKind, Hold, Loss, Nanos, WhyNote};

/// Only long sections explain a stall, so the timer can be far cheaper than irqsoff's.
const PERIOD: Nanos = Nanos::from_millis(1);

pub struct IrqsOff(Timer);

impl IrqsOff {
    /// The trace is still worth having without it.
    pub fn start(loss: &mut Loss) -> Option<Self> {
        let started = Timer::start(PERIOD, &Timer::default_cpus());
        let mut timer = started
            .map_err(|error| loss.note(WhyNote::NoIrqsOff { error: error.to_string() }))
            .ok()?;
        timer.watch(Timer::default_threshold(timer.period()));
        Some(Self(timer))
    }

    pub fn drain(&mut self, scheduler: &mut Scheduler) {
        for sampled in self.0.drain(scheduler.stacks()) {
            let section = place_tick(scheduler.stacks(), sampled);
            if section.hold == Hold::IrqsOff && section.end > scheduler.origin() {
                let kind = EventKind::IrqsOff { length: section.length, stack: section.stack };
                scheduler.add(Event {
                    time: section.end,
                    cpu: section.cpu,
                    tid: section.tid,
                    kind,
                });
            }
        }
    }

    pub fn stop(mut self, scheduler: &mut Scheduler, loss: &mut Loss) {
        // Only in words: a missing section leaves the scheduler's events whole.
        self.0.stop().notes.into_iter().for_each(|note| loss.note(note));
        self.drain(scheduler);
    }
}
