//! Several files in one report: each counts or is said to be left out, whatever their order.

use serde_json::Value;

use super::{Scratch, TURNS};
use crate::run::{holdup, live_on_host};

const CALL: &str = "a-1 [0] 1.0: sys_enter: NR 162 (0, 0)\na-1 [0] 3.0: sys_exit: NR 162 = 0\n";
const HIT: &str = "a-1 [000] ..... 1.000000: vfs_read <-ksys_read\n";
const SECTION: &str = "\
a-1 [000] d.... 1.000000: irq_disable: caller=lock+0x1/0x9 parent=f+0x1/0x9
a-1 [000] d.... 1.000500: irq_enable: caller=unlock+0x1/0x9 parent=f+0x1/0x9
";

/// The report of two files, which must not depend on their order.
#[track_caller]
fn both_ways(one: &str, other: &str, flags: &[&str]) -> Value {
    let [forwards, backwards] = [[one, other], [other, one]]
        .map(|files| holdup(&[&["report", "--json"], flags, &files].concat()).ok().json());
    assert_eq!(forwards, backwards);
    forwards
}

#[test]
fn a_file_that_has_nothing_for_the_view_is_named() {
    let scratch = Scratch::new();
    let other = scratch.write("other.txt", TURNS);
    for (view, text) in [("syscalls", CALL), ("functions", HIT), ("latency", SECTION)] {
        let useful = scratch.write("useful.txt", text);
        let notes = both_ways(&useful, &other, &["--view", view])["notes"].to_string();
        assert!(notes.contains("other.txt is left out") && !notes.contains("useful"), "{notes}");
        let twice = both_ways(&useful, &useful, &["--view", view])["notes"].to_string();
        assert!(!twice.contains("left out"), "{twice}");
        holdup(&["report", &other, &other, "--view", view]).refused(1, "nothing for the");
    }
}

#[test]
fn the_default_view_does_not_depend_on_the_order() {
    let scratch = Scratch::new();
    let report = both_ways(&scratch.write("call.txt", CALL), &scratch.write("hit.txt", HIT), &[]);
    assert!(report["notes"].to_string().contains("call.txt is left out"), "{report}");
}

#[test]
fn the_calls_of_a_recording_and_of_a_trace_add_up() {
    if !live_on_host() {
        return;
    }
    let scratch = Scratch::new();
    let (recording, trace) = (scratch.path("a.holdup"), scratch.write("b.txt", CALL));
    let sleeper = holdup_lab::workload("shapes");
    holdup(&["record", "--syscalls", "-o", &recording, "--", &sleeper, "who"]).ok();
    let report = both_ways(&recording, &trace, &["--view", "syscalls"]);
    let calls = |name: &str| {
        let mut rows = report["syscalls"].as_array().unwrap().iter();
        rows.find(|row| row["name"] == name).and_then(|row| row["calls"].as_u64())
    };
    assert_eq!((calls("clock_nanosleep"), calls("sync")), (Some(20), Some(1)));
}
