//! The tracer method, on the rt kernel.

use std::process::Command;

use holdup_lab::guest::{self, MODULE, PLANT};

use super::{count_in, finds_20_of_20, irqsoff, planted, the_maximum_hides_nothing};
use crate::run::{HOLDUP, Run, holdup, passes_through};

#[test]
fn every_irqs_off_section_is_found_and_the_worst_is_saved() {
    if !guest::rt() {
        return;
    }
    let live = finds_20_of_20("--save /tmp/worst.txt", &["irqs 200000"], "plant_irqs_off");
    assert_eq!(
        [&live["method"], &live["tracer"], &live["comm"]],
        ["tracer", "irqsoff", "sections"]
    );
    assert!(passes_through(&live["stack"], &["plant_write", "plant_irqs_off"]));
    let saved = holdup(&["report", "/tmp/worst.txt", "--json"]).ok().json();
    for key in ["latency_us", "pid", "started_at", "ended_at", "gaps"] {
        assert_eq!(saved[key], live[key], "{key}");
    }
}

#[test]
fn every_preempt_off_section_is_found() {
    if guest::rt() {
        finds_20_of_20("--tracer preemptoff", &["preempt 200000"], "plant_preempt_off");
    }
}

#[test]
fn every_late_wakeup_is_found_with_what_held_it() {
    if guest::rt() {
        let report =
            finds_20_of_20("--tracer wakeup_rt", &["-w", "preempt 200000"], "plant_preempt_off");
        assert_eq!(report["section"], "wakeup");
    }
}

#[test]
fn preemptirqsoff_sees_both_kinds_and_no_idle_time() {
    if !guest::rt() {
        return;
    }
    let flags = "--tracer preemptirqsoff --threshold 90ms --fail-over 50ms";
    let run = planted(flags, &["irqs 100000", "2", "preempt 100000", "3"]);
    let report = run.json();
    assert_eq!(["plant_irqs_off", "plant_preempt_off"].map(|name| count_in(&report, name)), [2, 3]);
    assert_eq!((report["sites"].as_array().unwrap().len(), run.status), (2, Some(3)), "{report}");
}

#[test]
fn a_longer_section_hides_no_shorter_ones() {
    if guest::rt() {
        the_maximum_hides_nothing("--method tracer");
    }
}

#[test]
fn functions_shows_the_interrupts_inside_a_section() {
    if !guest::rt() {
        return;
    }
    let flags = "--tracer preemptoff --functions --threshold 90ms";
    let report = planted(flags, &["preempt 100000", "1"]).ok().json();
    // With frame pointers, this kernel says that every section starts at preempt_count_add.
    assert_eq!([&report["ended_at"], &report["holder"]], ["plant_preempt_off"; 2]);
    assert!(report["traced_calls"].as_u64().unwrap() > 100, "{report}");
    assert_eq!(report["gaps"][0]["function"], "plant_preempt_off");
    let interrupts = report["interrupts"].as_array().unwrap();
    assert!(interrupts.iter().any(|one| one["name"] == "apic_timer_interrupt"), "{report}");
    for own in ["bpf", "unwind"] {
        assert!(!report["gaps"].to_string().contains(own), "{}", report["gaps"]);
    }
}

#[test]
fn only_the_chosen_cpus_are_watched() {
    if !guest::any() {
        return;
    }
    let _two = guest::two_cpus();
    let script = "taskset -c 0 sections 'irqs 400000' 1; taskset -c 1 sections 'irqs2 400000' 1";
    let report = irqsoff("--json --cpus 1 --threshold 300ms", &["sh", "-c", script]).ok().json();
    let counts = ["plant_irqs_off", "plant_irqs_off_elsewhere"].map(|name| count_in(&report, name));
    assert_eq!((counts, &report["cpu"]), ([0, 1], &1.into()), "{report}");
}

#[test]
fn a_module_that_comes_and_goes_is_named() {
    if !guest::any() {
        return;
    }
    let busybox = |line: &str| Run::of(Command::new("busybox").args(line.split(' '))).ok();
    busybox("rmmod holdup_plant");
    let script = format!(
        "busybox insmod {MODULE} && echo irqs 200000 > {PLANT} && busybox rmmod holdup_plant"
    );
    // A reschedule that happens to be pending is held off too, which is a second kind of section.
    let run = irqsoff("--json --tracer irqsoff --threshold 100ms", &["sh", "-c", &script]);
    busybox(&format!("insmod {MODULE}"));
    let report = run.ok().json();
    assert_eq!(
        (count_in(&report, "plant_irqs_off"), &report["ended_at"]),
        (1, &"plant_irqs_off".into())
    );
    assert!(
        passes_through(&report["stack"], &["vfs_write", "plant_write", "plant_irqs_off"]),
        "{report}"
    );
}

#[test]
fn without_bpf_the_tracer_still_works_and_says_what_it_may_miss() {
    if !guest::rt() {
        return;
    }
    let script = format!(
        "mount --bind /dev/null /sys/kernel/btf/vmlinux && \
         {HOLDUP} irqsoff --json --threshold 90ms -- sh -c \
         'sections \"irqs 200000\" 1; sections \"irqs2 100000\" 1'"
    );
    let report = Run::of(Command::new("unshare").args(["-m", "sh", "-c", &script])).ok().json();
    let counts = ["plant_irqs_off", "plant_irqs_off_elsewhere"].map(|name| count_in(&report, name));
    assert_eq!((counts, &report["started_at"]), ([1, 1], &"plant_irqs_off".into()), "{report}");
    assert!(report["notes"].to_string().contains("CONFIG_DEBUG_INFO_BTF"), "{report}");
}
