//! A thread is running only where the trace shows it.

use serde_json::Value;

use super::{Scratch, view};
use crate::run::holdup;

/// A thread's id is the length of its name.
fn switch(prev: &str, state: &str, next: &str) -> String {
    let side =
        |side, name: &str| format!("{side}_comm={name} {side}_pid={} {side}_prio=120", name.len());
    format!("sched_switch: {} prev_state={state} ==> {}", side("prev", prev), side("next", next))
}

/// Lines of ftrace text on one CPU, from each one's thread, microseconds and event.
fn why(lines: &[(&str, u64, String)]) -> Value {
    let line = |(name, at, event): &(&str, u64, String)| {
        format!("{name}-{} [000] 1.{at:06}: {event}\n", name.len())
    };
    view(&Scratch::new().write("t", lines.iter().map(line).collect::<String>()), "why")
}

/// A thread's running and blocked microseconds.
fn times(report: &Value, name: &str) -> Option<[u64; 2]> {
    let thread = report["threads"].as_array()?.iter().find(|thread| thread["comm"] == name)?;
    Some(["running_ns", "blocked_ns"].map(|key| thread[key].as_u64().unwrap() / 1000))
}

fn says(report: &Value, phrase: &str) -> bool {
    report["notes"].to_string().contains(phrase)
}

#[test]
fn one_processs_switches_say_nothing_of_the_threads_that_follow_it() {
    let sample = |(at, next)| {
        format!(
            "app 3 [000] 1.{at}00000: sched:{}\n\t1130 nap (/app)\n\n",
            switch("app", "S", next)
        )
    };
    let scratch = Scratch::new();
    let file = scratch.write("t", [(0, "bystander"), (1, ""), (2, "")].map(sample).concat());
    let report = view(&file, "why");
    assert_eq!((&report["subject"], times(&report, "bystander")), (&3.into(), None));
    assert!(says(&report, "one process's switch-outs") && says(&report, "perf record -a"));
    assert_eq!(holdup(&["report", &file, "-f"]).ok().stdout, "app;nap 3\n");
}

#[test]
fn a_thread_whose_switch_out_is_missing_runs_only_while_it_is_seen() {
    let report = why(&[
        ("app", 0, switch("app", "S", "other")),
        ("other", 10, "sched_waking: comm=app pid=3 prio=120 target_cpu=000".into()),
        ("", 500, switch("", "R", "app")),
        ("app", 900, switch("app", "S", "")),
    ]);
    assert_eq!((times(&report, "other").unwrap()[0], &report["lost"]), (10, &1.into()));
    assert!(!says(&report, "switch-outs"));
}

#[test]
fn an_event_during_a_switch_does_not_bring_the_thread_back() {
    let waking =
        |name: &str| format!("sched_waking: comm={name} pid={} prio=1 target_cpu=0", name.len());
    let report = why(&[
        ("", 0, switch("", "R", "app")),
        ("app", 1000, switch("app", "S", "")),
        ("app", 1010, waking("other")),
        ("", 9000, waking("app")),
        ("", 9000, switch("", "R", "app")),
        ("app", 9500, switch("app", "S", "")),
    ]);
    assert_eq!((times(&report, "app"), &report["lost"]), (Some([1500, 8000]), &0.into()));
}

#[test]
fn the_other_numbers_say_whether_64_is_dead_or_parked() {
    for (preempted, blocked, is_in_doubt) in
        [("4096", 0, false), ("256", 900, false), ("0", 0, true)]
    {
        let report = why(&[
            ("", 0, switch("", "0", "app")),
            ("app", 100, switch("app", "64", "busy")),
            ("busy", 1000, switch("busy", preempted, "other")),
        ]);
        assert_eq!(times(&report, "app"), Some([100, blocked]), "{preempted}");
        assert_eq!(says(&report, "prev_state=64"), is_in_doubt, "{preempted}");
    }
}
