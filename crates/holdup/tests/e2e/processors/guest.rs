//! A CPU that comes online during a run.

use holdup_lab::{guest, workload};
use serde_json::Value;

use crate::run::{holdup, passes_through};

/// Runs a workload on the second CPU, once that has come online.
fn on_a_new_cpu(command: &str) -> Value {
    let _one = guest::one_cpu();
    let script = format!(
        "echo 1 > /sys/devices/system/cpu/cpu1/online; sleep 0.5; taskset -c 1 {}",
        workload("foreign")
    );
    let words: Vec<_> = command.split(' ').chain(["--json", "--", "sh", "-c", &script]).collect();
    holdup(&words).ok().json()
}

#[test]
fn waits_on_a_new_cpu_are_traced() {
    if guest::any() {
        let report = on_a_new_cpu("offwake");
        let mut stacks = report["stacks"].as_array().unwrap().iter().map(|row| &row["stack"]);
        assert!(stacks.any(|stack| passes_through(stack, &["main", "outer", "inner"])), "{report}");
    }
}

#[test]
fn a_new_cpu_that_has_no_timer_is_named() {
    if guest::any() {
        for command in ["why", "irqsoff --method timer --period 10ms"] {
            let notes = on_a_new_cpu(command)["notes"].to_string();
            assert!(notes.contains("CPU 1 came online"), "{command}: {notes}");
        }
    }
}
