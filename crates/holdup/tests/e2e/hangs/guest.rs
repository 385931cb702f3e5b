//! The kernel's own sleeping locks.

use std::fs;
use std::time::Duration;

use holdup_lab::guest;

use super::{Hung, assert_says, called, names};
use crate::attach::{Attached, Waiting};
use crate::run::passes_through;
use crate::why::tracer;

#[test]
fn a_wait_for_a_kernel_lock_names_its_owner() {
    if !guest::any() {
        return;
    }
    for lock in ["mutex", "rwsem"] {
        let order = |microseconds| format!("echo {lock} {microseconds} >/proc/holdup_plant");
        let mut waiter = std::process::Command::new("sh");
        let mut waiter = Waiting::of(waiter.args(["-c", &format!("echo; read go; {}", order(0))]));
        // It is dropped first, since its waiter cannot be killed.
        let owner = Hung::start(&["bash", "-c", &format!("echo; {}", order(120_000_000))]);
        let tracing = Attached::of(&mut tracer("why", &["--json", "-p", &waiter.pid()]));
        waiter.go();
        let is_waiting = || {
            fs::read_to_string(format!("/proc/{}/stack", waiter.pid()))
                .unwrap()
                .contains("plant_locked")
        };
        while !is_waiting() {
            std::thread::sleep(Duration::from_millis(10));
        }
        let report = tracing.interrupt().ok().json();
        let blocked = called(&report, "still_blocked", "sh");
        assert_eq!(names(&blocked["holders"]), ["bash"], "{blocked}");
        assert_eq!(blocked["holders"][0]["pid"], owner.pid);
        // PREEMPT_RT builds both on one sort of lock.
        let sort = if holdup_lab::kernel() == holdup_lab::Kernel::Rt { "rt_mutex" } else { lock };
        assert_says(&blocked["on"].to_string(), &["lock", &format!("[kernel {sort}]")]);
        assert!(passes_through(
            &called(&report, "holding", "bash")["stack"],
            &["plant_write", "plant_locked"]
        ));
    }
}
