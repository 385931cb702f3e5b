//! The right time, and the right waker.

use std::process::Command;

use holdup_lab::{live, workload};

use super::{Report, count, is_whole, nanos, offwake, tolerance, waker};
use crate::attach::{Attached, Waiting};
use crate::run::{assert_near, functions, passes_through};

/// Up to `deferred` of the packets may have been left to ksoftirqd.
fn assert_woken_by_producer(report: &Report, deferred: u64) {
    let waits = report.blocked_under(&["_start", "main", "consume", "take_byte", "ksys_read"]);
    assert_near(
        nanos(&report.under(&["main", "take_byte", "ksys_read"])),
        report.truth("waited_ns"),
        tolerance(),
    );
    assert_eq!(count(&waits), 5, "{}", report.summary());
    let (by_kernel, waits): (Vec<_>, Vec<_>) =
        waits.into_iter().partition(|wait| waker(wait) == "[net]");
    assert!(count(&by_kernel) <= deferred && !waits.is_empty(), "{}", report.summary());
    for wait in waits {
        let stack = &wait["waker"]["stack"];
        assert_eq!(waker(wait), "producer");
        assert!(
            is_whole(stack)
                && passes_through(
                    stack,
                    &["start_thread", "producer", "give_byte", "try_to_wake_up"]
                )
        );
        assert_eq!(
            functions(&wait["stack"]).last(),
            Some(&"__schedule"),
            "the hook's own frames are left out"
        );
    }
}

#[test]
fn a_planted_wait_has_its_length_its_waker_and_both_stacks() {
    if live() {
        let report = offwake(&[], "waits", &["pipe"]);
        assert_woken_by_producer(&report, 0);
        assert_eq!(
            (&report.json["kind"], &report.json["unit"], &report.json["lost"]),
            (&"stacks".into(), &"us".into(), &0.into())
        );
        assert_eq!(report.json["total"], nanos(&report.all()) / 1000);
    }
}

#[test]
fn loopback_traffic_is_woken_by_its_sender() {
    if live() {
        let report = offwake(&[], "waits", &["loopback"]);
        assert_woken_by_producer(&report, report.truth("at_risk") - report.truth("direct"));
    }
}

#[test]
fn a_timer_is_not_its_bystander_and_preempted_time_is_not_blocked() {
    if !live() {
        return;
    }
    let report = offwake(&[], "waits", &["spinners"]);
    for nap in report.blocked_under(&["main", "nap", "do_nanosleep"]) {
        assert_eq!(waker(nap), "[timer]");
        let frames = nap["waker"]["stack"].as_array().unwrap();
        assert!(
            passes_through(&nap["waker"]["stack"], &["hrtimer_wakeup"])
                && frames.iter().all(|frame| frame["kernel"] == true)
        );
    }
    let (preempted, blocked): (Vec<_>, Vec<_>) =
        report.of_thread("spinner").into_iter().partition(|row| waker(row) == "[preempted]");
    // Its own figure has all the waits in its loop, and only some of those as it starts and ends.
    let is_timed = |row: &&serde_json::Value| passes_through(&row["stack"], &["until_done"]);
    let timed: Vec<_> = preempted.iter().copied().filter(is_timed).collect();
    let own = report.truth("off_cpu_ns");
    assert_near(own.clamp(nanos(&timed), nanos(&preempted)), own, 10);
    assert!(nanos(&timed) > nanos(&preempted) / 2, "{}", report.summary());
    assert!(nanos(&blocked) < nanos(&preempted) / 10, "{}", report.summary());
    // Caught at any instruction, most of them in the vDSO.
    assert!(preempted.iter().all(|row| is_whole(&row["stack"])), "{}", report.summary());
}

#[test]
fn a_waker_in_another_program_has_its_own_names() {
    if !live() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let [there, back] =
        ["there", "back"].map(|name| folder.path().join(name).to_str().unwrap().to_owned());
    assert!(Command::new("mkfifo").args([&there, &back]).status().unwrap().success());
    let (mut other, traced) = (
        Waiting::start("talker_b", &[&there, &back]),
        Waiting::start("talker_a", &[&back, &there]),
    );
    let holdup = Attached::start(&["offwake", "--json", "-p", &traced.pid()]);
    other.go();
    traced.finish();
    let report = Report::of(holdup.finish());
    for wait in report.blocked_under(&["start_thread", "talk", "listen_a"]) {
        assert_eq!(waker(wait), "talker_b");
        assert!(
            passes_through(&wait["waker"]["stack"], &["start_thread", "talk", "speak_b"]),
            "{wait}"
        );
    }
    assert!(report.of_thread("talker_b").is_empty());
}

#[test]
fn an_exiting_child_wakes_its_parent_with_its_last_stack() {
    if live() {
        let report = offwake(&[], "shapes", &["twins", &workload("shapes"), &workload("shapes")]);
        for wait in report.blocked_under(&["main", "run_twins", "do_wait"]) {
            assert!(
                passes_through(&wait["waker"]["stack"], &["_start", "exit", "do_exit"]),
                "{wait}"
            );
        }
    }
}

#[test]
fn waits_across_the_edges_of_the_trace_are_clipped() {
    if !live() {
        return;
    }
    let mut edges = Waiting::start("edges", &[]);
    let holdup = Attached::start(&["offwake", "--json", "-p", &edges.pid()]);
    edges.go();
    edges.next_line();
    let report = Report::of(holdup.interrupt());
    let duration = report.json["duration_ns"].as_u64().unwrap();
    let [throughout, early, late] = ["throughout", "before_the_start", "past_the_end"]
        .map(|name| report.blocked_under(&["start_thread", name]));
    assert_eq!(
        [&throughout, &early, &late].map(|rows| waker(rows[rows.len() - 1])),
        ["[waiting]", "edges", "[waiting]"]
    );
    let is_marked = |row: &serde_json::Value| {
        crate::run::passes_through(&row["stack"], &["[began before the trace]"])
    };
    assert_eq!(
        [&throughout, &early, &late].map(|rows| is_marked(rows[rows.len() - 1])),
        [true, true, false]
    );
    assert!(nanos(&throughout).abs_diff(duration) <= 1000);
    assert!(
        nanos(&early) >= 200_000_000
            && nanos(&late) >= 100_000_000
            && nanos(&early) + nanos(&late) <= duration
    );
}
