//! What a test may use inside a guest: its kernel, its CPUs, its disk and the planting module.
//!
//! Tests run one at a time there, on one CPU unless they ask for [`two_cpus`].

use std::fs;

use crate::marks::{self, Mark, condition};
use crate::{Kernel, kernel, need};

/// A folder on an ext4 file system on a virtio disk.
pub const DISK: &str = "/run/disk";
pub const TRACEFS: &str = "/sys/kernel/tracing";
/// The planting module's file. `guest/plant/holdup_plant.c` lists its orders.
pub const PLANT: &str = "/proc/holdup_plant";
/// The planting module itself, for a test that unloads it.
pub const MODULE: &str = "/run/holdup_plant.ko";

const SECOND_CPU: &str = "/sys/devices/system/cpu/cpu1/online";

/// Whether this is any guest.
#[must_use]
pub fn any() -> bool {
    if kernel() != Kernel::Host {
        Mark::InGuest.leave();
        true
    } else if std::env::var_os(marks::FILE_VARIABLE).is_some() {
        // The suite will come back with a guest.
        condition(false)
    } else {
        need(false, "a guest (cargo xtask test)")
    }
}

/// Whether this is the rt guest. The others pass over such a test in silence.
#[must_use]
pub fn rt() -> bool {
    any() && condition(kernel() == Kernel::Rt)
}

/// Whether the guest has a kernel that Debian built. The others pass over such a test in silence.
#[must_use]
pub fn stock() -> bool {
    any() && condition(kernel() != Kernel::Rt)
}

/// Runs an order such as `irqs 200000` in this thread. Returns lines for [`crate::truth`].
pub fn plant(order: &str) -> String {
    fs::write(PLANT, order).expect("an order that the planting module knows");
    fs::read_to_string(PLANT).expect("the planting module")
}

/// Puts the second CPU back as it was when dropped.
#[must_use]
pub struct Cpus(String);

/// Two CPUs take turns of up to 100 ms on one host thread, which looks like latency.
pub fn two_cpus() -> Cpus {
    second_cpu("1")
}

pub fn one_cpu() -> Cpus {
    second_cpu("0")
}

fn second_cpu(online: &str) -> Cpus {
    assert_ne!(kernel(), Kernel::Host, "only a guest's CPUs may be switched");
    let before = fs::read_to_string(SECOND_CPU).expect("a second CPU");
    fs::write(SECOND_CPU, online).expect("CPU hotplug");
    Cpus(before)
}

impl Drop for Cpus {
    fn drop(&mut self) {
        let _ = fs::write(SECOND_CPU, &self.0);
    }
}
