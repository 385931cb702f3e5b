//! What a hit costs: a function that does next to nothing, timed before and after it is hooked.

use std::hint::black_box;
use std::time::Instant;

use holdup_model::Nanos;

/// The fastest round counts, as the others were disturbed.
const ROUNDS: u32 = 8;
const CALLS: u32 = 64;

/// Every `getppid` calls it once.
pub(super) const KERNEL_FUNCTION: &str = "__task_pid_nr_ns";

/// The times of a system call that reaches `KERNEL_FUNCTION`, and of a like one that does not.
#[derive(Clone, Copy)]
pub(super) struct KernelTimes {
    yardstick: Nanos,
    control: Nanos,
}

impl KernelTimes {
    pub fn take() -> Self {
        let mut fastest = Self { yardstick: Nanos(u64::MAX), control: Nanos(u64::MAX) };
        for _ in 0..ROUNDS {
            fastest.yardstick = fastest.yardstick.min(round(rustix::process::getppid));
            fastest.control = fastest.control.min(round(rustix::process::getuid));
        }
        fastest
    }

    /// Hooking takes a while, in which a machine can change its speed by more than a hit costs.
    /// The control says by how much it did.
    pub fn added_since(self, before: Self) -> Nanos {
        let unhooked =
            before.yardstick.0.saturating_mul(self.control.0).checked_div(before.control.0);
        self.yardstick - unhooked.map_or(before.yardstick, Nanos)
    }
}

/// The time of one call.
pub(super) fn time(call: impl Fn()) -> Nanos {
    (0..ROUNDS).map(|_| round(&call)).min().unwrap_or_default()
}

fn round<T>(call: impl Fn() -> T) -> Nanos {
    let start = Instant::now();
    (0..CALLS).for_each(|_| drop(black_box(call())));
    (start.elapsed() / CALLS).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_machine_that_speeds_up_does_not_hide_the_cost() {
        let before = KernelTimes { yardstick: Nanos(3_300), control: Nanos(3_000) };
        let after = KernelTimes { yardstick: Nanos(2_600), control: Nanos(1_000) };
        assert_eq!(after.added_since(before), Nanos(1_500));
    }
}
