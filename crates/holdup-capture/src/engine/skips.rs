//! How often the kernel has skipped one of a collector's hooks, which it does when one interrupts itself.
//!
//! The kernel keeps only a count, so a skip is marked up to a tick after it happened.

use holdup_model::{Nanos, Timestamp};

use crate::bpf::Object;
use crate::now;

/// A profile can have thousands of programs. Reading their counts takes at most one part in this many of the time.
const SHARE: u64 = 200;

#[derive(Default)]
pub struct SkippedHooks {
    before_start: u64,
    /// Since the start, as of the last reading.
    pub count: u64,
    next_reading: Timestamp,
}

impl SkippedHooks {
    pub fn start(&mut self, object: &Object) {
        self.before_start = read(object);
    }

    pub fn update_if_due(&mut self, object: &Object, time: Timestamp) {
        if time >= self.next_reading {
            self.update(object);
            self.next_reading = time + Nanos((now() - time).0 * SHARE).max(super::TICK.into());
        }
    }

    pub fn update(&mut self, object: &Object) {
        self.count = self.count.max(read(object).saturating_sub(self.before_start));
    }
}

fn read(object: &Object) -> u64 {
    object.statistic("recursion_misses", |name| !name.starts_with("engine_"))
}
