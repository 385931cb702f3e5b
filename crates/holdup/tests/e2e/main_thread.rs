//! Processes that outlive their main thread, because it exits first or another thread calls exec.

use std::fs;

use holdup_lab::{Kernel, kernel, live, truth, workload};
use serde_json::Value;

use crate::attach::{Attached, Waiting};
use crate::run::{Run, holdup, live_on_host, passes_through};

const EXITS: &str = "main-thread-exits";
const EXECS: &str = "exec-from-thread";
const NAP_NS: u64 = 100_000_000;

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

fn launch(flags: &str, program: &str, arguments: &[&str]) -> Run {
    holdup(&[&words(flags)[..], &["--", &workload(program)], arguments].concat()).ok()
}

/// The target must end the run by itself. `flag` is `-p`, or `-t` for the second thread.
fn attach(flags: &str, flag: &str, program: &str, arguments: &[&str]) -> Run {
    let target = Waiting::start(program, arguments);
    let id = if flag == "-p" { target.pid() } else { second_thread(&target) };
    let holdup = Attached::start(&[&words(flags)[..], &[flag, &id]].concat());
    target.finish();
    holdup.finish().ok()
}

fn second_thread(target: &Waiting) -> String {
    let threads = fs::read_dir(format!("/proc/{}/task", target.pid())).unwrap();
    let mut ids = threads.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    ids.find(|id| *id != target.pid()).unwrap()
}

/// The count and length of the sleeps in an offwake report that threads of this name made under `frames`.
fn sleeps(report: &Value, comm: &str, frames: &[&str]) -> (u64, u64) {
    let rows = report["stacks"].as_array().unwrap().iter().filter(|row| {
        row["comm"] == comm
            && row["waker"]["comm"] == "[timer]"
            && passes_through(&row["stack"], frames)
    });
    let figure = |row: &Value, key: &str| row[key].as_u64().unwrap();
    rows.fold((0, 0), |(count, ns), row| {
        (count + figure(row, "count"), ns + figure(row, "value") * 1000)
    })
}

fn lines(run: &Run, name: &str) -> Vec<Value> {
    let all = run.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    all.filter(|line| line["name"] == name).collect()
}

fn hits(report: &Value, name: &str) -> u64 {
    let mut rows = report["functions"].as_array().unwrap().iter();
    rows.find(|row| row["name"] == name).map_or(0, |row| row["hits"].as_u64().unwrap())
}

fn owns_up_to_a_gap(report: &Value) -> bool {
    report["notes"].to_string().contains("placed again")
}

#[test]
fn offwake_follows_a_process_whose_main_thread_has_exited() {
    if !live() {
        return;
    }
    let flags = "offwake --json";
    for run in [launch(flags, EXITS, &["3"]), attach(flags, "-p", EXITS, &["3"])] {
        let (count, ns) =
            sleeps(&run.json(), "main-thread-exi", &["start_thread", "worker", "rest"]);
        assert!(count == 3 && ns > 2 * NAP_NS, "{}", run.stdout);
        assert!(
            !run.stdout.contains("[waiting]"),
            "a thread that has exited waits for nothing: {}",
            run.stdout
        );
    }
}

#[test]
fn offwake_follows_a_thread_through_exec() {
    if !live() {
        return;
    }
    let flags = "offwake --json";
    for run in [
        launch(flags, EXECS, &[]),
        attach(flags, "-p", EXECS, &[]),
        attach(flags, "-t", EXECS, &[]),
    ] {
        let report = run.json();
        let before = sleeps(&report, "exec-from-threa", &["replace_program", "rest"]);
        let after = sleeps(&report, "sleep", &["clock_nanosleep"]);
        assert!((before.0, after.0) == (1, 1) && after.1 > 2 * NAP_NS, "{report}");
        assert!(
            !run.stdout.contains("[waiting]"),
            "a thread that has exited waits for nothing: {report}"
        );
    }
}

#[test]
fn trace_follows_a_process_whose_main_thread_has_exited() {
    if !live_on_host() {
        return;
    }
    let flags = "trace --json --call-graph dwarf";
    for run in [launch(flags, EXITS, &["3"]), attach(flags, "-p", EXITS, &["3"])] {
        let naps = lines(&run, "clock_nanosleep");
        assert_eq!(naps.len(), 3, "{}", run.stdout);
        for nap in naps {
            assert!(
                passes_through(&nap["stack"], &["worker", "rest"]) && nap["tid"] != nap["pid"],
                "{nap}"
            );
        }
    }
}

#[test]
fn trace_follows_a_thread_through_exec() {
    if !live() {
        return;
    }
    let (flags, sleep) = ("trace --json -e execve,clock_nanosleep,pause", ["/bin/sleep", "0.3"]);
    for run in [
        launch(flags, EXECS, &sleep),
        attach(flags, "-p", EXECS, &sleep),
        attach(flags, "-t", EXECS, &sleep),
    ] {
        let [before, after] = &lines(&run, "clock_nanosleep")[..] else { panic!("{}", run.stdout) };
        assert!(before["tid"] != before["pid"] && after["tid"] == before["pid"], "{}", run.stdout);
        assert!(after["comm"] == "sleep" && after["ret"] == 0, "{after}");
        let exec = lines(&run, "execve").pop().unwrap();
        assert!(exec["ret"] == 0 && exec["args"].to_string().contains("/bin/sleep"), "{exec}");
        // The main thread's call ends with that thread.
        let end = |line: &Value| {
            line["start_ns"].as_u64().unwrap() + line["duration_ns"].as_u64().unwrap()
        };
        assert!(lines(&run, "pause").iter().all(|pause| end(pause) < end(after)), "{}", run.stdout);
    }
}

#[test]
fn funcs_counts_each_call_after_the_main_thread_has_exited() {
    if !live() {
        return;
    }
    let flags = "funcs --json :rest";
    let by_name = format!("funcs --json {EXITS}:rest");
    for run in [
        attach(flags, "-p", EXITS, &["3"]),
        attach(flags, "-t", EXITS, &["3"]),
        attach(&by_name, "-p", EXITS, &["3"]),
    ] {
        assert!(hits(&run.json(), "rest") == 3 && !owns_up_to_a_gap(&run.json()), "{}", run.stdout);
    }
}

#[test]
fn funcs_goes_on_when_the_main_thread_exits_during_the_run() {
    if !live() {
        return;
    }
    // Other processes use libc, so its probes are this process's own.
    let run = launch("funcs --json libc:usleep", EXITS, &["30"]);
    let (report, calls) = (run.json(), hits(&run.json(), "usleep"));
    assert!(truth(&run.stderr, "rest_ns") >= 30 * NAP_NS);
    // Linux 6.1 has no probes that outlive the thread which they were placed through.
    assert!(owns_up_to_a_gap(&report) || kernel() != Kernel::Stock, "{report}");
    let least = if owns_up_to_a_gap(&report) { 10 } else { 30 };
    assert!((least..=30).contains(&calls), "{report}");
}

#[test]
fn funcs_follows_a_thread_through_exec() {
    if !live() {
        return;
    }
    // The new program sleeps for long enough to be probed, and then starts a shell, which calls getppid.
    let (flags, next) = ("funcs --json libc:getppid", ["sh", "-c", "sleep 3; exec sh -c :"]);
    for run in [launch(flags, EXECS, &next), attach(flags, "-p", EXECS, &next)] {
        let report = run.json();
        assert!(
            (1..=2).contains(&hits(&report, "getppid")) && owns_up_to_a_gap(&report),
            "{report}"
        );
    }
}

#[test]
fn a_main_thread_that_has_exited_is_refused_as_a_thread() {
    if live_on_host() {
        let target = Waiting::start(EXITS, &[]);
        let stat = format!("/proc/{}/stat", target.pid());
        while !fs::read_to_string(&stat).unwrap().contains(") Z ") {
            std::thread::yield_now();
        }
        holdup(&["offwake", "-t", &target.pid()]).refused(1, &format!("use -p {}", target.pid()));
    }
}

mod guest {
    use holdup_lab::guest;

    use super::*;

    #[test]
    fn irqsoff_lasts_as_long_as_the_process() {
        if !guest::stock() {
            return;
        }
        for (program, arguments) in [(EXITS, &["4"][..]), (EXECS, &[])] {
            let report = launch("irqsoff --json", program, arguments).json();
            assert!(report["duration_ns"].as_u64() >= Some(4 * NAP_NS), "{report}");
        }
    }

    #[test]
    fn kernel_functions_are_counted_with_every_method() {
        if !guest::any() {
            return;
        }
        // The shell's child is not the traced thread, and leaves time to follow that to its new id.
        let later = ["sh", "-c", "sleep 1; exec sleep 0.1"];
        for method in ["fentry", "graph"] {
            let flags = format!("funcs --json do_nanosleep --method {method}");
            assert_eq!(
                hits(&attach(&flags, "-p", EXITS, &["3"]).json(), "do_nanosleep"),
                3,
                "{method}"
            );
            assert_eq!(
                hits(&attach(&flags, "-t", EXECS, &later).json(), "do_nanosleep"),
                2,
                "{method}"
            );
            assert_eq!(hits(&launch(&flags, EXECS, &[]).json(), "do_nanosleep"), 2, "{method}");
        }
    }
}
