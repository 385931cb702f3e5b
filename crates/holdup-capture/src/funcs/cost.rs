//! What a hit costs: a function that does next to nothing, timed before and after it is hooked.

use std::hint::black_box;
use std::time::Instant;

use holdup_model::Nanos;

/// The fastest round counts, as the others were disturbed.
const ROUNDS: u32 = 8;
const CALLS: u32 = 64;

/// Every `getppid` calls it once.
pub(super) const KERNEL_FUNCTION: &str = "__task_pid_nr_ns";

pub(super) fn call_kernel() {
    black_box(rustix::process::getppid());
}

/// The time of one call.
pub(super) fn time(call: impl Fn()) -> Nanos {
    let round = |_| {
        let start = Instant::now();
        (0..CALLS).for_each(|_| call());
        start.elapsed() / CALLS
    };
    (0..ROUNDS).map(round).min().unwrap_or_default().into()
}
