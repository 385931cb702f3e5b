//! Files that perf records here, of workloads that the tests start.

use std::fs;

use holdup_lab::{installed, live, on_host, workload};

use super::{Scratch, counts, nanos, timeline, view};
use crate::run::{functions, holdup, passes_through};

/// perf mounts tracefs where it is missing, so it gets a mount namespace of its own.
fn record(options: &str) -> Option<Scratch> {
    (on_host() && live() && installed("perf")).then(|| {
        let scratch = Scratch::new();
        let pingpong = workload("pingpong");
        scratch
            .shell(&format!("unshare --mount perf record -q -N -m 8M {options} {pingpong} 200"))
            .ok();
        scratch
    })
}

const SCHEDULER: &str = "-e sched:sched_switch -e sched:sched_waking";

#[test]
fn every_form_has_perf_scripts_events_and_times() {
    for form in ["-o p", "-z -o p", "-o - > p", "-z -o - > p"] {
        let Some(scratch) = record(&format!("{SCHEDULER} -e raw_syscalls:sys_exit {form}")) else {
            return;
        };
        let script = scratch.shell("perf script -i p --ns -F tid,time,event").ok().stdout;
        let event = |line: &str| {
            let words: Vec<_> = line.split_whitespace().collect();
            (
                nanos(words[1]),
                words[0].parse().unwrap_or(0),
                words[2].split(':').nth(1).unwrap().to_owned(),
            )
        };
        let mut theirs: Vec<_> = script.lines().map(event).collect();
        let ours = timeline(&scratch.path("p"));
        assert!(theirs.len() > 1000 && ours.is_sorted_by_key(|event| event.0), "{form}");
        theirs.sort();
        // perf has no id for a thread that has exited, and holdup takes it from the tracepoint.
        let same = |(ours, theirs): (&(u64, u64, String), &(u64, u64, String))| {
            ours == theirs || theirs.1 == 0
        };
        assert!(ours.len() == theirs.len() && ours.iter().zip(&theirs).all(same), "{form}");

        scratch.shell("perf script -i p > script.txt").ok();
        assert_eq!(counts(&scratch.path("script.txt")), counts(&scratch.path("p")));
        assert_eq!(
            scratch.shell("cat p | $HOLDUP print -").ok().stdout,
            scratch.shell("$HOLDUP print p").stdout
        );
    }
}

#[test]
fn dwarf_stacks_are_unwound_as_perf_unwinds_them() {
    let Some(scratch) = record("-e syscalls:sys_enter_write --call-graph dwarf -o p") else {
        return;
    };
    scratch.shell("perf script -i p > script.txt").ok();
    for file in ["p", "script.txt"] {
        let report = view(&scratch.path(file), "stacks");
        let rows = report["stacks"].as_array().unwrap().iter();
        let deep =
            ["play"].into_iter().chain(["descend"; 8]).chain(["exchange"]).collect::<Vec<_>>();
        let writes = rows.filter(|row| passes_through(&row["stack"], &deep));
        assert_eq!(
            writes.map(|row| row["value"].as_u64().unwrap()).sum::<u64>(),
            400,
            "{file}: {report}"
        );
    }
}

#[test]
fn a_thread_that_exits_stops_running() {
    let Some(scratch) = record("-e dummy --switch-events -o p -- sh -c '$0 $1; sleep 1'") else {
        return;
    };
    let report = view(&scratch.path("p"), "why");
    let players =
        report["threads"].as_array().unwrap().iter().filter(|thread| thread["comm"] == "pingpong");
    let lives: Vec<_> = players.map(|thread| thread["wall_ns"].as_u64().unwrap()).collect();
    let whole = report["end_ns"].as_u64().unwrap() - report["start_ns"].as_u64().unwrap();
    assert!(lives.len() == 3 && lives.iter().all(|life| life + 900_000_000 < whole), "{report}");
}

#[test]
fn a_stack_copy_that_is_too_small_is_marked() {
    let Some(scratch) = record("-e syscalls:sys_enter_write --call-graph dwarf,64 -o p") else {
        return;
    };
    let report = view(&scratch.path("p"), "stacks");
    assert_eq!(report["whole_share"], 0.0);
    assert_eq!(
        report["stacks"].as_array().unwrap().last().unwrap()["stack"][0]["function"],
        "[stack cut]"
    );
}

#[test]
fn a_cut_file_gives_what_is_whole_and_a_damaged_one_its_offset() {
    let Some(scratch) = record(&format!("{SCHEDULER} -o - > p")) else { return };
    let (mut bytes, whole) = (fs::read(scratch.path("p")).unwrap(), timeline(&scratch.path("p")));
    let cut = scratch.write("cut", &bytes[..bytes.len() - 9001]);
    let part = timeline(&cut);
    assert!(
        part.len() < whole.len()
            && part.len() + 200 > whole.len()
            && part.iter().all(|event| whole.contains(event))
    );
    assert!(view(&cut, "events")["notes"][0].to_string().contains("cut short"));

    bytes[22..24].fill(0);
    holdup(&["report", &scratch.write("damaged", bytes)]).refused(1, "damaged at offset 16");
}

#[test]
fn system_calls_are_counted_from_events_and_from_perf_traces_text() {
    let Some(scratch) = record("-e raw_syscalls:* -o p") else { return };
    let trace = format!(
        "unshare --mount perf trace -m 8M -e write -o lines.txt {} 200",
        workload("pingpong")
    );
    scratch.shell(&format!("{trace}; {}", trace.replace("-o lines.txt", "-s -o sums.txt"))).ok();
    for file in ["p", "lines.txt", "sums.txt"] {
        let report = holdup(&["report", &scratch.path(file), "--json"]).ok().json();
        let writes =
            report["syscalls"].as_array().unwrap().iter().find(|row| row["name"] == "write");
        // Two for each round trip, and three lines of truth.
        assert_eq!(writes.unwrap()["calls"], 403, "{file}: {report}");
    }
}

#[test]
fn perf_scripts_text_gives_the_same_stacks_with_any_choice_of_fields() {
    for options in ["-g", "--call-graph dwarf", ""] {
        let Some(scratch) = record(&format!("-e page-faults -c 20 --sample-cpu {options} -o p"))
        else {
            return;
        };
        let paths = |fields: &str| {
            let script = format!("perf script -i p {fields} > t; $HOLDUP report t --json");
            let report = scratch.shell(&script).ok().json();
            assert_eq!(report["notes"], serde_json::json!([]), "{options} {fields}");
            let mut paths = std::collections::BTreeMap::<_, u64>::new();
            for row in report["stacks"].as_array().unwrap() {
                *paths.entry(functions(&row["stack"]).join(";")).or_default() +=
                    row["count"].as_u64().unwrap();
            }
            // With nothing but `ip,sym`, perf prints nothing for a sample that has no frames.
            paths.remove("");
            paths
        };
        let usual = paths("");
        assert!(!usual.is_empty());
        for fields in [
            "+pid,+misc",
            "-event",
            "comm,tid,time,ip,sym,dso",
            "comm,period,event,ip,sym",
            "comm,ip,sym",
            "tid,ip,sym",
            "ip,sym",
        ] {
            assert_eq!(paths(&format!("-F {fields}")), usual, "{options} {fields}");
        }
    }
}
