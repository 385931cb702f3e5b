//! A trace of any length needs a fixed amount of memory.

use std::fs;
use std::process::Command;

use holdup_lab::{installed, truth, workload};

use super::{alone, causes, list, number};
use crate::record::path;
use crate::run::{HOLDUP, Run, live_on_host};

/// Each round trip is two switches and two wakeups.
const ROUND_TRIPS: &str = "6000000";

#[test]
fn twenty_four_million_events_are_followed_to_their_end_in_bounded_memory() {
    if !live_on_host() || !installed("time") {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let [recording, peak] = ["long.holdup", "peak"].map(|name| path(&folder, name));
    let measured = |arguments: &[&str]| {
        let run =
            Run::of(Command::new("time").args(["-f", "%M", "-o", &peak, HOLDUP]).args(arguments))
                .ok();
        (run, fs::read_to_string(&peak).unwrap().trim().parse::<u64>().unwrap() * 1024 / 1_000_000)
    };
    let _alone = alone();
    let (live, megabytes) =
        measured(&["why", "--json", "-o", &recording, "--", &workload("pingpong"), ROUND_TRIPS]);
    let report = live.json();
    assert!(megabytes < 300, "{megabytes} MB");
    assert!(
        number(&report, "total_ns") >= truth(&live.stderr, "elapsed_ns")
            && !causes(&report).is_empty()
    );

    let (read, whole) = measured(&["report", "--json", &recording]);
    assert!(whole < 200, "{whole} MB");
    assert_eq!(read.json(), report);
    let (part, windowed) =
        measured(&["report", "--json", &recording, "--from", "2", "--to", "2.01"]);
    assert!(windowed < 30, "{windowed} MB");
    assert_eq!(number(&part.json(), "total_ns"), 10_000_000);
}

#[test]
fn a_full_disk_ends_the_trace_with_a_report_and_leaves_the_command_alone() {
    if !live_on_host() {
        return;
    }
    let script = r#"trap '' XFSZ; ulimit -f 1000; exec "$0" why --json -- "$1" 1000000"#;
    let _alone = alone();
    let run = Run::of(Command::new("sh").args(["-c", script, HOLDUP, &workload("pingpong")])).ok();
    let report = run.json();
    assert!(run.stderr.contains("stopped tracing: its temporary file"), "{}", run.stderr);
    assert!(
        list(&report, "notes")
            .iter()
            .any(|note| note.as_str().unwrap().starts_with("The trace ends early"))
    );
    assert!(
        number(&report, "total_ns") < truth(&run.stderr, "elapsed_ns")
            && !causes(&report).is_empty()
    );
}
