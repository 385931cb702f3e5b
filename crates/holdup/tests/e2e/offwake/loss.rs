//! Under pressure stacks may go, and are counted. Time never goes.

use holdup_lab::{Kernel, kernel, live, truth};
use rustix::process::Signal;

use super::{Report, count, is_whole, live_on_host, nanos, offwake};
use crate::attach::{Attached, Waiting};
use crate::run::{assert_near, holdup};

fn round_trips(on_host: &str) -> &str {
    if kernel() == Kernel::Host { on_host } else { "2000" }
}

/// The workload counts its switches from its start to just before its end.
#[track_caller]
fn assert_all_switches(report: &Report, switches: u64) {
    let seen = count(&report.all());
    assert!(seen.abs_diff(switches) <= 50, "{seen} of {switches}\n{}", report.summary());
}

#[test]
fn fifty_thousand_call_paths_keep_their_time() {
    if !live_on_host() {
        return;
    }
    let run = holdup(&[
        "offwake",
        "-fU",
        "--no-waker",
        "--",
        &holdup_lab::workload("shapes"),
        "paths",
        "50000",
    ])
    .ok();
    let value = |line: &str| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap() * 1000;
    let slept: u64 =
        run.stdout.lines().filter(|line| line.contains(";fork_in_path;")).map(value).sum();
    assert_near(slept, truth(&run.stderr, "off_cpu_ns"), 15);
    assert!(
        run.stderr.ends_with("Lost: 0 events. Whole stacks: 100.0% of the time.\n"),
        "{}",
        run.stderr
    );
}

#[test]
fn a_full_table_loses_nothing() {
    if live() {
        let report = offwake(
            &["-m", "0", "--stack-storage-size", "2"],
            "pingpong",
            &[round_trips("20000"), "1", "4"],
        );
        assert_all_switches(&report, report.truth("switches"));
        assert_eq!(report.json["lost"], 0);
    }
}

#[test]
fn a_stopped_holdup_loses_stacks_and_says_so_but_keeps_every_wait() {
    if !live_on_host() {
        return;
    }
    let waiting = Waiting::start("pingpong", &["150000"]);
    let holdup = Attached::start(&[
        "offwake",
        "--json",
        "-m",
        "0",
        "--stack-storage-size",
        "1",
        "-p",
        &waiting.pid(),
    ]);
    holdup.signal(Signal::STOP);
    let switches = truth(&waiting.finish(), "switches");
    holdup.signal(Signal::CONT);
    let report = Report::of(holdup.finish());
    assert_all_switches(&report, switches);
    assert_eq!(report.json["lost"], count(&report.of_thread("[lost]")));
    assert!(report.json["lost"].as_u64() > Some(0));
    let whole: Vec<_> = report
        .all()
        .into_iter()
        .filter(|row| is_whole(&row["stack"]) && is_whole(&row["waker"]["stack"]))
        .collect();
    let share = nanos(&whole) as f64 / nanos(&report.all()) as f64;
    assert!(share < 0.9 && (report.json["whole_share"].as_f64().unwrap() - share).abs() < 0.01);
}

#[test]
fn past_the_overhead_limit_stacks_are_shed_and_then_the_hooks_detach() {
    if live() {
        let report = offwake(&["--max-overhead", "0.01"], "waits", &["bustle"]);
        assert!(
            report.note("no stacks were taken").is_some()
                && report.note("holdup detached").is_some(),
            "{}",
            report.summary()
        );
        assert!(
            report.json["duration_ns"].as_u64() < Some(report.truth("elapsed_ns")),
            "the command goes on"
        );
        report.under(&["[stack lost]"]);
    }
}

#[test]
fn two_holdups_at_once_both_get_the_answer() {
    if live() {
        let waiting = Waiting::start("waits", &["pipe"]);
        let both = [(); 2].map(|()| Attached::start(&["offwake", "--json", "-p", &waiting.pid()]));
        let waited = truth(&waiting.finish(), "waited_ns");
        for holdup in both {
            assert_near(
                nanos(&Report::of(holdup.finish()).under(&["main", "take_byte", "ksys_read"])),
                waited,
                super::tolerance(),
            );
        }
    }
}
