//! Sections seen by a timer on each CPU: ticks that come late, and ticks that keep finding a
//! reschedule pending.
//!
//! A section's stack is that of its tick. `holdup_analysis::latency::place_tick` finds the
//! interrupted code in it, and sets apart idle exits and stolen time.

use std::fs;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;

use holdup_model::{
    Cpu, Gap, Hold, LatencyNote, Location, Loss, Nanos, Sampled, Section, Space, Stacks,
};
use perf_event_open_sys::bindings::{PERF_COUNT_SW_CPU_CLOCK, PERF_TYPE_SOFTWARE, perf_event_attr};
use rustc_hash::FxHashMap;

use super::Feed;
use super::wire::{self, Mode};
use crate::bpf::{Object, Spec, object_bytes};
use crate::{CaptureError, now, perf, processor};

const TRACEPOINTS: [&str; 4] =
    ["hrtimer_expire_exit", "irq_handler_exit", "hrtimer_expire_entry", "irq_handler_entry"];
const CALIBRATION: Nanos = Nanos::from_millis(50);
/// A period must be this many times what a tick takes, counted from when it was due.
const HEADROOM: u64 = 4;
/// What a period may be lengthened to, in microseconds.
const LONGER_PERIODS: [u64; 9] = [20, 50, 100, 200, 500, 1_000, 2_000, 5_000, 10_000];
const USER_HZ: u64 = 100;

pub struct Timer {
    /// Dropped first, so that no timer outlives the hooks.
    events: Vec<OwnedFd>,
    feed: Feed,
    period: Nanos,
    /// The samples of the reschedule that each CPU is holding off.
    pending: FxHashMap<Cpu, Vec<Section>>,
    stolen_before: Nanos,
}

impl Timer {
    pub const DEFAULT_PERIOD: Nanos = Nanos::from_micros(100);
    /// perf's own limit.
    pub const SHORTEST_PERIOD: Nanos = Nanos::from_micros(10);

    /// The online CPUs that are not set aside for undisturbed work.
    pub fn default_cpus() -> Vec<Cpu> {
        let spared = perf::spared_cpus();
        perf::cpus("online").into_iter().filter(|cpu| !spared.contains(cpu)).collect()
    }

    /// Nothing shorter than the period is sure to be seen, and QEMU without hardware help makes
    /// pauses of milliseconds that look like sections.
    pub fn default_threshold(period: Nanos) -> Nanos {
        period.max(if processor::is_emulated() {
            Nanos::from_millis(15)
        } else {
            Self::DEFAULT_PERIOD
        })
    }

    /// Starts the timers at `period`, or at a longer one if the machine cannot keep up with it.
    /// Nothing is reported until [`Timer::watch`].
    pub fn start(period: Nanos, cpus: &[Cpu]) -> Result<Self, CaptureError> {
        let cookie = now().0;
        let (cookie_bytes, flag) =
            (cookie.to_ne_bytes(), processor::need_resched_flag().to_ne_bytes());
        let constants = vec![("cookie", &cookie_bytes[..]), ("need_resched_flag", &flag[..])];
        let feed = Feed::load(object_bytes!("timer"), constants, &TRACEPOINTS, cpus)?;
        feed.set_mode(Mode::Calibrating);
        let mut timer = Self {
            events: Vec::new(),
            feed,
            period,
            pending: FxHashMap::default(),
            stolen_before: Nanos::ZERO,
        };
        let longer = LONGER_PERIODS.map(Nanos::from_micros).into_iter().filter(|&to| to > period);
        for period in [period].into_iter().chain(longer) {
            timer.events.clear();
            timer.events =
                cpus.iter().map(|&cpu| open(period, cookie, cpu)).collect::<Result<_, _>>()?;
            timer.period = period;
            // Twice, so that one bad moment does not decide.
            if period >= CALIBRATION || timer.keeps_up()? || timer.keeps_up()? {
                break;
            }
        }
        Ok(timer)
    }

    /// Has the kernel check the hooks, and attaches none.
    pub fn probe() -> Result<(), CaptureError> {
        let mut object = Object::load(&Spec { bytes: object_bytes!("timer"), ..Spec::default() })?;
        TRACEPOINTS.iter().try_for_each(|at| object.verify(&format!("on_{at}"), at))
    }

    fn keeps_up(&self) -> Result<bool, CaptureError> {
        let totals = || {
            let each = self.feed.states().map(|(_, cpu)| [&cpu.ticks, &cpu.tick_cost]);
            each.fold((0, 0), |sum, [ticks, cost]| {
                (sum.0 + ticks.load(Relaxed), sum.1 + cost.load(Relaxed))
            })
        };
        let before = totals();
        sleep(CALIBRATION.max(self.period + self.period).into());
        let after = totals();
        let mean = (after.1 - before.1).checked_div(after.0 - before.0).ok_or_else(|| {
            CaptureError::Refused(
                "the timer does not tick: perf's cpu-clock event never fired".into(),
            )
        })?;
        Ok(mean.saturating_mul(HEADROOM) <= self.period.0)
    }

    /// The period in use.
    pub fn period(&self) -> Nanos {
        self.period
    }

    /// From now on, reports ticks that are `threshold` late, and reschedules held off for as long.
    pub fn watch(&mut self, threshold: Nanos) {
        self.stolen_before = self.stolen();
        self.feed.watch(threshold);
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.feed.descriptor()
    }

    pub fn drain(&mut self, stacks: &mut Stacks) -> Vec<Sampled> {
        let mut found = Vec::new();
        for (kind, section) in self.feed.records(stacks) {
            if section.hold == Hold::IrqsOff {
                let section = Section { slack: self.period, ..section };
                found.push(Sampled { section, samples: Vec::new() });
                continue;
            }
            let so_far = self.pending.entry(section.cpu).or_default();
            so_far.retain(|sample| sample.start() == section.start());
            if kind == wire::RESCHEDULE_SO_FAR {
                so_far.push(section);
                continue;
            }
            // The tick that finds it over belongs to another thread.
            let lost = || Section {
                stack: stacks.add([Location::gap(Space::Kernel, Gap::Lost)]),
                ..Section::default()
            };
            let Section { tid, comm, stack, .. } = so_far.last().cloned().unwrap_or_else(lost);
            let samples = so_far.drain(..).map(|sample| (sample.length, sample.stack)).collect();
            // Both its ends fell between ticks.
            let slack = self.period + self.period;
            found
                .push(Sampled { section: Section { tid, comm, stack, slack, ..section }, samples });
        }
        found
    }

    /// Stops reporting. Drain once more afterwards.
    pub fn stop(&mut self) -> Loss {
        // A section that has just ended is reported by the next tick.
        let asked = now();
        let silent = || self.feed.states().filter(|(_, cpu)| cpu.last_tick.load(Relaxed) < asked.0);
        let patience = CALIBRATION + CALIBRATION + self.period;
        while silent().next().is_some() && now() - asked < patience {
            sleep(self.period.min(CALIBRATION).into());
        }
        let silent: Vec<_> = silent().map(|(cpu, _)| cpu).collect();
        let mut loss = self.feed.stop();
        self.events.clear();
        for cpu in silent {
            loss.note(LatencyNote::TimerStopped { cpu });
        }
        let stolen = self.stolen() - self.stolen_before;
        if stolen > Nanos::ZERO {
            loss.note(LatencyNote::StolenTime { stolen });
        }
        loss
    }

    /// The `steal` column of /proc/stat.
    fn stolen(&self) -> Nanos {
        let stat = fs::read_to_string("/proc/stat").unwrap_or_default();
        let of = |cpu: Cpu| {
            let label = format!("cpu{cpu} ");
            let columns = stat.lines().find_map(|line| line.strip_prefix(&label))?;
            columns.split_whitespace().nth(7)?.parse::<u64>().ok()
        };
        Nanos::from_millis(
            self.feed.states().filter_map(|(cpu, _)| of(cpu)).sum::<u64>() * 1000 / USER_HZ,
        )
    }
}

fn open(period: Nanos, cookie: u64, cpu: Cpu) -> Result<OwnedFd, CaptureError> {
    let mut attributes = perf_event_attr {
        type_: PERF_TYPE_SOFTWARE,
        config: PERF_COUNT_SW_CPU_CLOCK.into(),
        ..perf_event_attr::default()
    };
    attributes.sample_period = period.0;
    attributes.config2 = cookie;
    attributes.set_pinned(1);
    attributes.set_exclude_kernel(1);
    attributes.set_exclude_user(1);
    perf::open(attributes, cpu)
}
