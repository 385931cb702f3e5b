//! The timer method, which needs nothing that a distribution's kernel lacks.

use std::process::Command;

use holdup_lab::guest;

use super::{count_in, finds_20_of_20, irqsoff, planted, the_maximum_hides_nothing};
use crate::run::{HOLDUP, Run, passes_through};

#[test]
fn every_irqs_off_section_is_found() {
    if !guest::any() {
        return;
    }
    let report = finds_20_of_20("--method timer", &["irqs 200000"], "plant_irqs_off");
    assert_eq!([&report["method"], &report["section"]], ["timer", "irqs_off"]);
    assert!(passes_through(&report["stack"], &["plant_write", "plant_irqs_off"]));
    let figure = |key: &str| report[key].as_u64().unwrap();
    assert!(figure("at_most_us").abs_diff(figure("latency_us") + figure("period_us")) <= 1);
}

#[test]
fn every_reschedule_held_off_is_found() {
    if guest::any() {
        let report =
            finds_20_of_20("--method timer", &["-w", "preempt 200000"], "plant_preempt_off");
        assert_eq!(report["section"], "reschedule_held_off");
    }
}

#[test]
fn a_longer_section_hides_no_shorter_ones() {
    if guest::any() {
        the_maximum_hides_nothing("--method timer --tracer irqsoff");
    }
}

#[test]
fn an_idle_guest_has_no_section_and_auto_says_what_it_chose() {
    if !guest::stock() {
        return;
    }
    let run = irqsoff("--json --for 3s", &[]).ok();
    let report = run.json();
    assert_eq!((report["sites"].to_string(), &report["latency_us"]), ("[]".into(), &0.into()));
    assert_eq!(report["method"], "timer");
    assert!(
        run.stderr.contains("using the timer method")
            && run.stderr.contains("CONFIG_IRQSOFF_TRACER")
    );
    assert!(run.stderr.contains("cannot keep up"), "{}", run.stderr);
}

#[test]
fn a_cpu_that_goes_offline_is_noted() {
    if !guest::stock() {
        return;
    }
    let _two = guest::two_cpus();
    let script = "echo 0 > /sys/devices/system/cpu/cpu1/online; sleep 0.2";
    let report = irqsoff("--json --period 10ms", &["sh", "-c", script]).ok().json();
    assert!(report["notes"].to_string().contains("timer on CPU 1 had stopped"), "{report}");
}

#[test]
fn a_slow_interrupt_handler_is_named_though_it_has_returned() {
    if guest::any() {
        let report =
            planted("--method timer --threshold 90ms", &["handler 100000", "3"]).ok().json();
        assert_eq!(count_in(&report, "plant_in_handler"), 3, "{report}");
    }
}

#[test]
fn isolated_cpus_get_no_timer_unless_they_are_named() {
    if !guest::stock() {
        return;
    }
    let _two = guest::two_cpus();
    let watched = |flags: &str| {
        let script = format!(
            "echo 1 > /tmp/isolated && mount --bind /tmp/isolated /sys/devices/system/cpu/isolated \
             && {HOLDUP} irqsoff --json --period 50ms --for 1ms {flags}"
        );
        Run::of(Command::new("unshare").args(["-m", "sh", "-c", &script])).ok().json()
    };
    let spared = watched("");
    assert_eq!([&spared["cpus"], &watched("--cpus 0,1")["cpus"]], ["0", "0-1"]);
    assert!(spared["notes"].to_string().contains("isolated"));
}
