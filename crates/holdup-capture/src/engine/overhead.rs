//! What tracing costs, and when that is too much.

use aya::maps::{MapData, PerCpuArray};
use holdup_model::{LiveNote, Nanos, Timestamp};
use rustix::time::ClockId;

use crate::target::read_clock;

/// Long enough to even out the misses at a program's start.
const WINDOW: Nanos = Nanos::from_millis(250);

/// `struct hook_times` of `bpf/hook.h`: the total, the worst, then calls by the power of two above their time.
type Times = [u64; 26];

/// What tracing has cost up to some moment.
#[derive(Clone, Debug, Default)]
pub struct Cost {
    pub at: Timestamp,
    /// The hooks' time on each CPU.
    pub hooks: Vec<Nanos>,
    /// holdup's own CPU time.
    pub own: Nanos,
    /// How many are online.
    pub cpus: usize,
}

impl Cost {
    fn hooks_since(&self, earlier: &Self) -> impl Iterator<Item = Nanos> {
        self.hooks.iter().zip(&earlier.hooks).map(|(&now, &before)| now - before)
    }

    fn percent(&self, spent: Nanos, earlier: &Self) -> f64 {
        100.0 * spent.0 as f64 / (self.at - earlier.at).0.max(1) as f64
    }

    /// The share that the hooks have taken since then.
    pub fn percent_of_busiest_cpu(&self, earlier: &Self) -> f64 {
        self.percent(self.hooks_since(earlier).max().unwrap_or_default(), earlier)
    }

    /// The share that they and holdup have taken since then.
    pub fn percent_of_machine(&self, earlier: &Self) -> f64 {
        let spent = self.hooks_since(earlier).sum::<Nanos>() + (self.own - earlier.own);
        self.percent(spent, earlier) / self.cpus.max(1) as f64
    }
}

pub struct Overhead {
    times: PerCpuArray<MapData, Times>,
    /// When the present window began.
    start: Cost,
}

impl Overhead {
    pub fn new(times: PerCpuArray<MapData, Times>) -> Self {
        Self { times, start: Cost::default() }
    }

    pub fn cost(&self, now: Timestamp) -> Cost {
        Cost {
            at: now,
            hooks: self.read().iter().map(|times| Nanos(times[0])).collect(),
            own: Nanos(read_clock(ClockId::ProcessCPUTime).0),
            cpus: crate::perf::cpus("online").len(),
        }
    }

    fn read(&self) -> Vec<Times> {
        self.times.get(&0, 0).map(|cpus| cpus.to_vec()).unwrap_or_default()
    }

    /// At the end of each window, the cost in percent: the hooks' share of the busiest CPU, or the
    /// share of the whole machine that they and holdup take, whichever is larger.
    pub fn percent(&mut self, now: Timestamp) -> Option<f64> {
        let cost = (now - self.start.at >= WINDOW).then(|| self.cost(now))?;
        let earlier = std::mem::replace(&mut self.start, cost);
        let (hooks, machine) =
            (self.start.percent_of_busiest_cpu(&earlier), self.start.percent_of_machine(&earlier));
        (!earlier.hooks.is_empty()).then_some(hooks.max(machine))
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
