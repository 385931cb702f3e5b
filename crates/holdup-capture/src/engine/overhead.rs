//! What tracing costs, and when that is too much.

use aya::maps::{MapData, PerCpuArray};
use holdup_model::{LiveNote, Nanos, Timestamp};
use rustix::time::ClockId;

use crate::target::read_clock;

/// Long enough to even out the misses at a program's start.
const WINDOW: Nanos = Nanos::from_millis(250);

/// `struct hook_times` of `bpf/hook.h`: the total, the worst, then calls by the power of two above their time.
type Times = [u64; 26];

pub struct Overhead {
    times: PerCpuArray<MapData, Times>,
    since: Timestamp,
    /// At `since`: the hooks' time on each CPU, and our own CPU time.
    spent: (Vec<u64>, Timestamp),
}

impl Overhead {
    pub fn new(times: PerCpuArray<MapData, Times>) -> Self {
        Self { times, since: Timestamp(0), spent: Default::default() }
    }

    fn read(&self) -> Vec<Times> {
        self.times.get(&0, 0).map(|cpus| cpus.to_vec()).unwrap_or_default()
    }

    /// At the end of each window, the cost in percent: the hooks' share of the busiest CPU, or the
    /// share of the whole machine that they and holdup take, whichever is larger.
    pub fn percent(&mut self, now: Timestamp) -> Option<f64> {
        let window = Some(now - self.since).filter(|&length| length >= WINDOW)?;
        self.since = now;
        let spent = (
            self.read().iter().map(|times| times[0]).collect(),
            read_clock(ClockId::ProcessCPUTime),
        );
        let (hooks_before, own_before) = std::mem::replace(&mut self.spent, spent);
        let hooks = || self.spent.0.iter().zip(&hooks_before).map(|(now, before)| now - before);
        let machine = (hooks().sum::<u64>() + (self.spent.1 - own_before).0)
            / crate::perf::cpus("online").len().max(1) as u64;
        Some(100.0 * hooks().max()?.max(machine) as f64 / window.0 as f64)
    }

    pub fn summary(&self) -> LiveNote {
        let cpus = self.read();
        let sum = |index: usize| cpus.iter().map(|times| times[index]).sum::<u64>();
        let calls: u64 = (2..26).map(sum).sum();
        let under = |thousandths: u64| {
            let bucket = (2..26)
                .position(|last| (2..=last).map(sum).sum::<u64>() * 1000 >= calls * thousandths);
            Nanos(1 << bucket.unwrap_or(0))
        };
        let (mean, worst) =
            (sum(0) / calls.max(1), cpus.iter().map(|times| times[1]).max().unwrap_or(0));
        LiveNote::HookTimes {
            calls,
            mean_ns: mean,
            p99: under(990),
            p999: under(999),
            worst_ns: worst,
        }
    }
}
