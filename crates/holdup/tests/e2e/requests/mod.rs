//! `holdup requests` on a planted server. `programs::requests` has the real ones.

use std::fs;
use std::process::Command;

use holdup_lab::{Kernel, kernel, live, truth, workload};
use serde_json::Value;

use crate::outputs::page::{browse, can_browse};
use crate::record::path;
use crate::run::{Run, assert_near, holdup, live_on_host, passes_through, spawn};
use crate::why::{Server, alone, list, number, sum, summaries, tracer};

/// `served loop tcp`, recorded with `--requests` in the third version of the format.
const VERSION_3: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/record/v3.holdup");

fn served(command: &str, flags: &[&str], arguments: [&str; 2]) -> Run {
    let _alone = alone();
    let words = ["--", "chrt", "--rr", "1", &workload("served")];
    Run::of(tracer(command, flags).args(words).args(arguments))
}

/// Beside a running process that has no unix listener, newer kernels get no hook on system calls.
fn attached(flags: &[&str], arguments: [&str; 2]) -> Run {
    let idle = Server(spawn(Command::new("sleep").arg("600")));
    served("requests", &[flags, &["-p", &idle.pid()]].concat(), arguments)
}

fn launched(flags: &[&str], arguments: [&str; 2]) -> Run {
    served("requests", flags, arguments)
}

type Start = fn(&[&str], [&str; 2]) -> Run;

/// The report's causes, once its totals are seen to add up.
#[track_caller]
pub fn compared(report: &Value) -> &[Value] {
    let causes = list(report, "causes");
    assert_eq!(sum(causes, "slow_ns"), number(&report["slow"], "mean_ns"));
    assert_eq!(sum(causes, "typical_ns"), number(&report["typical"], "mean_ns"));
    assert_eq!(sum(list(report, "histogram"), "count"), number(report, "count"));
    for request in list(report, "worst") {
        assert_eq!(sum(list(request, "causes"), "ns"), number(request, "ns"));
    }
    assert_eq!(report["lost"], 0);
    causes
}

fn has_note(report: &Value, phrase: &str) -> bool {
    list(report, "notes").iter().any(|note| note.as_str().unwrap().contains(phrase))
}

fn check_rare_and_queued(start: Start, arguments: [&str; 2]) {
    let run = start(&["--json", "--slow", "200ms"], arguments).ok();
    let report = run.json();
    let (causes, worst) = (compared(&report), list(&report, "worst"));
    assert_eq!(number(&report, "count"), truth(&run.stderr, "requests"), "{}", report["notes"]);
    assert!(passes_through(&causes[0]["stack"], &["handle", "rare_cost"]), "{}", summaries(causes));
    assert_eq!(causes[0]["typical_ns"], 0);
    // Emulation makes the client's own wakeup slow.
    let percent = if kernel() == Kernel::Host { 5 } else { 10 };
    for (request, name) in worst.iter().zip(["rare", "queued"]) {
        assert_near(number(request, "ns"), truth(&run.stderr, name), percent);
        let cause = &request["causes"][0];
        assert!(
            passes_through(&cause["stack"], &["rare_cost"]),
            "{}",
            summaries(list(request, "causes"))
        );
        assert_eq!(cause["detail"] == "other_request", name == "queued");
        assert_eq!(request["first"] == true, name == "queued");
        let peer = if arguments[1] == "tcp" { "127.0.0.1:" } else { "@served-" };
        assert!(request["peer"].as_str().unwrap().starts_with(peer), "{}", request["peer"]);
    }
}

#[test]
fn a_request_in_the_queue_waits_for_the_one_that_holds_the_loop() {
    if live() {
        check_rare_and_queued(launched, ["loop", "tcp"]);
    }
}

#[test]
fn a_pool_behind_a_unix_socket_gives_the_same() {
    if live() {
        check_rare_and_queued(launched, ["pool", "unix"]);
    }
}

#[test]
fn the_sockets_own_tracepoints_give_the_same() {
    if live() {
        check_rare_and_queued(attached, ["loop", "tcp"]);
    }
    if live_on_host() {
        check_rare_and_queued(attached, ["pool", "tcp"]);
    }
}

#[test]
fn a_unix_listener_that_comes_too_late_for_its_hooks_has_a_note() {
    if !live_on_host() {
        return;
    }
    let types = fs::read("/sys/kernel/btf/vmlinux").unwrap();
    let spares_calls = String::from_utf8_lossy(&types).contains("btf_trace_sched_prepare_exec");
    let report = attached(&["--json"], ["loop", "unix"]).ok().json();
    assert_eq!(has_note(&report, "no unix listener"), spares_calls, "{}", report["notes"]);
}

#[test]
fn a_request_that_is_closed_without_a_reply_is_not_waiting_for_one() {
    if !live_on_host() {
        return;
    }
    let cases = [
        (launched as Start, ["curt", "unix"]),
        (attached, ["curt", "tcp"]),
        (launched, ["reset", "tcp"]),
        (attached, ["reset", "tcp"]),
    ];
    for (start, arguments) in cases {
        let run = start(&["--json"], arguments).ok();
        let report = run.json();
        assert_eq!(number(&report, "count"), truth(&run.stderr, "requests"));
        assert!(!has_note(&report, "had no reply"), "{arguments:?}: {}", report["notes"]);
    }
}

#[test]
fn spliced_requests_count_from_the_first_and_one_without_a_reply_is_seen() {
    if live_on_host() {
        let run = attached(&["--json", "--slow", "8ms", "--for", "4s"], ["spliced", "tcp"]);
        let report = run.json();
        assert_eq!(number(&report["slow"], "count"), truth(&run.stderr, "requests"));
        assert!(has_note(&report, "had no reply"), "{}", report["notes"]);
    }
}

#[test]
fn every_call_that_reads_or_writes_counts() {
    if !live_on_host() {
        return;
    }
    for (start, family) in [(launched as Start, "tcp"), (launched, "unix"), (attached, "tcp")] {
        let run = start(&["--json", "--slow", "8ms"], ["calls", family]).ok();
        assert_eq!(
            number(&run.json()["slow"], "count"),
            truth(&run.stderr, "requests"),
            "{family}"
        );
    }
}

#[test]
fn where_the_rule_fails_there_is_a_note_and_no_figure() {
    if !live_on_host() {
        return;
    }
    for start in [launched, attached] {
        let pipelined = start(&["--json"], ["pipelined", "tcp"]).ok().json();
        assert!(pipelined["count"] == 0 && has_note(&pipelined, "HTTP/2"), "{pipelined}");
        assert!(has_note(&start(&["--json"], ["ring", "tcp"]).ok().json(), "io_uring"));
    }
}

#[test]
fn bytes_that_cross_a_reply_on_its_way_are_no_request() {
    if !live() {
        return;
    }
    for start in [launched, attached] {
        let report = start(&["--json"], ["crossing", "tcp"]).ok().json();
        assert!(report["count"] == 0 && has_note(&report, "HTTP/2"), "{report}");
    }
}

#[test]
fn a_request_without_a_reply_fails_the_gate() {
    if !live_on_host() {
        return;
    }
    for start in [launched, attached] {
        let run = start(&["--json", "--for", "2s", "--fail-over", "500ms"], ["mute", "tcp"]);
        assert!(
            has_note(&run.json(), "had no reply") && run.stderr.contains("over the limit"),
            "{}",
            run.stderr
        );
    }
}

#[test]
fn the_flight_recorder_keeps_a_slow_request() {
    if !live_on_host() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let file = path(&folder, "slow.holdup");
    let record = |limit| {
        served(
            "record",
            &["-o", &file, "--requests", "--last", "2s", "--trigger", limit],
            ["loop", "tcp"],
        )
    };
    assert!(record("1s").ok().stderr.contains("no stall was longer"));
    assert!(record("350ms").stderr.contains("a request to served"));
    let report = holdup(&["report", &file, "--json", "--view", "requests"]).ok().json();
    assert!(passes_through(&compared(&report)[0]["stack"], &["rare_cost"]));
}

#[test]
fn the_third_version_stays_readable_with_its_requests() {
    assert_eq!(fs::read(VERSION_3).unwrap()[8], 3);
    let report =
        |flags: &[&str]| holdup(&[&["report", VERSION_3, "--view", "requests"], flags].concat());
    let whole = report(&["--json"]).ok().json();
    assert!(whole["count"] == 41 && passes_through(&compared(&whole)[0]["stack"], &["rare_cost"]));
    let port = whole["ports"][0]["port"].to_string();
    assert_eq!(report(&["--json", "--port", &port]).ok().json(), whole);
    assert!(report(&["--port", "1"]).ok().stdout.starts_with("No request was seen"));
    assert!(report(&["--slow", "1s"]).ok().stdout.contains("No request was longer"));
    assert!(number(&report(&["--json", "--to", "0.1"]).ok().json(), "max_ns") < 20_000_000);
    assert_eq!(report(&["--fail-over", "300ms"]).status, Some(3));
    report(&["--fail-over", "500ms"]).ok();
    report(&[VERSION_3]).refused(2, "one recording at a time");
    holdup(&["report", crate::record::VERSION_1, "--slow", "1ms"]).refused(1, "record --requests");

    let folder = tempfile::tempdir().unwrap();
    let [folded, graph] = ["a.folded", "a.svg"].map(|name| path(&folder, name));
    report(&["-o", &folded, "-o", &graph]).ok();
    let lines = fs::read_to_string(folded).unwrap();
    let means =
        lines.lines().find(|line| line.contains("rare_cost") && line.contains("[timer]")).unwrap();
    let means: Vec<u64> = means.rsplit(' ').take(2).map(|word| word.parse().unwrap()).collect();
    assert_near(means[0], 400_000_000, 1);
    assert!(
        means[1] == 0
            && fs::read_to_string(graph).unwrap().contains("Red: more than in a typical one")
    );
}

#[test]
fn a_bar_of_the_page_opens_its_request_on_the_timeline() {
    if can_browse() {
        let folder = tempfile::tempdir().unwrap();
        let page = path(&folder, "requests.html");
        holdup(&["report", VERSION_3, "--slow", "200ms", "-o", &page]).ok();
        browse(&[page]);
    }
}
