//! The sums.

use holdup_lab::{Kernel, kernel, live};

use super::{assert_has, trace};
use crate::run::{holdup, live_on_host, passes_through};

#[test]
fn a_million_calls_are_counted_exactly_even_through_a_tiny_buffer() {
    if live() {
        let calls = if kernel() == Kernel::Host { 1_000_000 } else { 20_000 };
        let json = trace(&["-s", "--json", "-m", "1"], &["loop", &calls.to_string()]).json();
        let row = json["syscalls"]
            .as_array()
            .unwrap()
            .iter()
            .find(|row| row["name"] == "getppid")
            .unwrap();
        assert!(
            json["kind"] == "syscalls"
                && json["lost"] == 0
                && row["calls"] == calls
                && row["errors"] == 0,
            "{row}"
        );
        assert!(
            ["min_ns", "p50_ns", "p99_ns", "max_ns", "total_ns"]
                .map(|key| row[key].as_u64().unwrap())
                .is_sorted(),
            "{row}"
        );
    }
}

#[test]
fn the_summary_has_errors_percentiles_and_call_sites() {
    if !live_on_host() {
        return;
    }
    let run = trace(&["-S", "--errno-summary", "-e", "connect"], &["arguments"]);
    assert_has(
        &run.stdout,
        &["syscall calls errors total min avg p50 p99 max", "\nconnect 1 1 ", "\nENOENT 1\n"],
    );
    assert_has(&run.stderr, &[" connect(fd: "]);

    let json =
        trace(&["-s", "--json", "--call-graph", "dwarf", "-e", "clock_nanosleep"], &["fed"]).json();
    let site = &json["sites"][0];
    assert!(
        site["calls"] == 10 && passes_through(&site["stack"], &["start_thread", "feed"]),
        "{json}"
    );
    assert!(
        site["p50_ns"].as_u64() >= Some(20_000_000)
            && site["total_ns"] == json["syscalls"][0]["total_ns"]
    );
}

#[test]
fn folded_output_gives_time_in_calls_by_stack() {
    if live_on_host() {
        let file = tempfile::Builder::new().suffix(".folded").tempfile().unwrap();
        trace(&["-o", file.path().to_str().unwrap()], &["fed"]);
        let folded = std::fs::read_to_string(file.path()).unwrap();
        let micros = folded
            .lines()
            .find_map(|line| line.split_once(";main;wait_for_feeder;read;read() "))
            .unwrap()
            .1;
        assert!(micros.parse::<u64>().unwrap() >= 150_000, "{folded}");
    }
}

#[test]
fn the_longest_call_can_fail_a_gate() {
    if live_on_host() {
        let status = |limit| holdup(&["trace", "-s", "--fail-over", limit, "sleep", "0.05"]).status;
        assert_eq!((status("40ms"), status("1m")), (Some(3), Some(0)));
    }
}

#[test]
fn a_call_that_hangs_fails_the_gate_of_a_summary_too() {
    if live_on_host() {
        let flags = ["trace", "-s", "--for", "2s", "--fail-over", "900ms", "sleep", "60"];
        assert_eq!(holdup(&flags).status, Some(3));
    }
}
