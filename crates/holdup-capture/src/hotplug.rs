//! CPUs that come online during a run. Hooks run there by themselves, but perf events do not.

use std::collections::BTreeSet;

use holdup_model::{Cpu, Nanos, Timestamp};

use crate::{now, perf};

const INTERVAL: Nanos = Nanos::from_millis(50);

pub struct NewCpus {
    /// Those that have been online all along. One that goes offline loses its events for good.
    steady: Vec<Cpu>,
    new: BTreeSet<Cpu>,
    checked: Timestamp,
}

impl NewCpus {
    /// Call it before the events are opened.
    pub fn from_now() -> Self {
        Self { steady: perf::cpus("online"), new: BTreeSet::new(), checked: now() }
    }

    pub fn check_if_due(&mut self) {
        if now() - self.checked >= INTERVAL {
            self.check();
        }
    }

    pub fn check(&mut self) {
        let online = perf::cpus("online");
        // The list is empty if it could not be read.
        self.steady.retain(|cpu| online.is_empty() || online.contains(cpu));
        self.new.extend(online.iter().filter(|cpu| !self.steady.contains(cpu)));
        self.checked = now();
    }

    pub fn found(&self) -> impl Iterator<Item = Cpu> {
        self.new.iter().copied()
    }
}
