//! When tracing costs too much, and when it is worth another try.

use holdup_capture::Cost;
use holdup_model::{Nanos, Timestamp};

/// The hooks delay the traced program itself, so they are judged soon.
const HOOKS_WINDOW: Nanos = Nanos::from_millis(2_000);
/// holdup's own work comes in a burst at the end of each period, so it is judged over a long time.
const SHORTEST_MACHINE_WINDOW: Nanos = Nanos::from_millis(60_000);
const FIRST_PAUSE: Nanos = Nanos::from_millis(2_000);
const LONGEST_PAUSE: Nanos = Nanos::from_millis(64_000);

pub struct Limiter {
    percent: f64,
    machine_window: Nanos,
    /// The readings with which the two windows began.
    hooks_start: Cost,
    machine_start: Cost,
    next_pause: Nanos,
}

impl Limiter {
    pub fn new(percent: f64, period: Nanos) -> Self {
        Self {
            percent,
            machine_window: period.max(SHORTEST_MACHINE_WINDOW),
            hooks_start: Cost::default(),
            machine_start: Cost::default(),
            next_pause: FIRST_PAUSE,
        }
    }

    /// The hooks have just been attached.
    pub fn begin(&mut self, cost: Cost) {
        (self.hooks_start, self.machine_start) = (cost.clone(), cost);
    }

    pub fn is_due(&self, now: Timestamp) -> bool {
        now - self.hooks_start.at >= HOOKS_WINDOW
    }

    /// The overhead in percent, if it is over the limit.
    pub fn overrun(&mut self, cost: Cost) -> Option<f64> {
        let hooks = cost.percent_of_busiest_cpu(&self.hooks_start);
        let machine = (cost.at - self.machine_start.at >= self.machine_window).then(|| {
            cost.percent_of_machine(&std::mem::replace(&mut self.machine_start, cost.clone()))
        });
        self.hooks_start = cost;
        let overrun = Some(hooks.max(machine.unwrap_or(0.0))).filter(|&it| it > self.percent);
        if overrun.is_none() && machine.is_some() {
            self.next_pause = FIRST_PAUSE;
        }
        overrun
    }

    /// Only tracing shows what tracing costs, so the tries become rarer while they fail.
    pub fn pause(&mut self) -> Nanos {
        let pause = self.next_pause;
        self.next_pause = (pause + pause).min(LONGEST_PAUSE);
        pause
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// On two CPUs, of which only the first has hooks running. Times are milliseconds.
    fn cost(at: u64, hooks: u64, own: u64) -> Cost {
        let [at, hooks, own] = [at, hooks, own].map(Nanos::from_millis);
        Cost { at: Timestamp(at.0), hooks: vec![hooks, Nanos::ZERO], own, cpus: 2 }
    }

    #[test]
    fn a_burst_of_own_work_passes_and_lasting_cost_does_not() {
        let mut limiter = Limiter::new(5.0, Nanos::from_millis(60_000));
        limiter.begin(cost(0, 0, 0));
        assert_eq!(limiter.overrun(cost(2_000, 80, 2_000)), None);
        assert_eq!(limiter.overrun(cost(4_000, 280, 2_000)), Some(10.0));
        assert_eq!(limiter.overrun(cost(60_000, 300, 11_700)), Some(10.0));
    }

    #[test]
    fn pauses_double_up_to_a_bound_and_start_again_after_a_calm_minute() {
        let mut limiter = Limiter::new(5.0, Nanos::from_millis(1_000));
        let seconds: Vec<_> = (0..7).map(|_| limiter.pause().0 / 1_000_000_000).collect();
        assert_eq!(seconds, [2, 4, 8, 16, 32, 64, 64]);
        limiter.begin(cost(0, 0, 0));
        assert_eq!(limiter.overrun(cost(60_000, 10, 10)), None);
        assert_eq!(limiter.pause(), FIRST_PAUSE);
    }
}
