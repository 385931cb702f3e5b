//! Go, musl, coroutines, generated code and programs without `.eh_frame`.

use std::process::Command;

use holdup_lab::installed;
use serde_json::Value;
use tempfile::TempDir;

use super::{Report, is_whole, live_on_host, nanos, offwake, offwake_command};
use crate::run::{Run, functions, holdup};

/// Returns the folder and the path of `app` in it, which the command makes from the source.
fn build(command: &str, file: &str, source: &str) -> (TempDir, String) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(file), source).unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-c", command]).env("GOCACHE", concat!(env!("CARGO_TARGET_TMPDIR"), "/go"));
    Run::of(shell.current_dir(&folder)).ok();
    let program = folder.path().join("app").display().to_string();
    (folder, program)
}

fn frame<'a>(report: &'a Report, path: &[&str], function: &str) -> &'a Value {
    let stack = report.blocked_under(path)[0]["stack"].as_array().unwrap();
    stack.iter().find(|frame| frame["function"] == function).unwrap()
}

#[track_caller]
fn assert_nearly_all_whole(report: &Report) {
    let whole: Vec<_> = report.all().into_iter().filter(|row| is_whole(&row["stack"])).collect();
    assert!(nanos(&whole) * 100 >= nanos(&report.all()) * 99, "{}", report.summary());
}

const GO: &str = "package main
import (\"syscall\"; \"time\")
func inner() { syscall.Nanosleep(&syscall.Timespec{Nsec: 200e6}, nil) }
//go:noinline
func outer() { inner() }
func main() { outer(); time.Sleep(200e6) }
";

fn check_stripped_go(go: &str) {
    for mode in ["exe", "pie"] {
        let command = format!("{go} build -buildmode={mode} -ldflags='-s -w' app.go");
        let (_folder, app) = build(&command, "app.go", GO);
        // Other programs would preempt it as it starts its threads, where its stacks are cut.
        let report = offwake_command(&[], &["chrt", "--rr", "1", &app]);
        let path = ["runtime.goexit", "main.main", "main.outer", "main.inner", "syscall.Nanosleep"];
        let [outer, inner] = ["main.outer", "main.inner"].map(|name| frame(&report, &path, name));
        assert!(outer["line"] == 5 && inner["line"] == 3 && inner["inlined"] == true, "{inner}");
        assert!(inner["file"].as_str().unwrap().ends_with("/app.go"));
        assert_nearly_all_whole(&report);
        assert!(report.note("Goroutines that wait without a thread").is_some());

        let busy = holdup(&["why", "--busy", "--json", "--", &app]).ok().json();
        let waits = busy["causes"].as_array().unwrap().iter();
        for cause in waits.filter(|cause| cause["ns"].as_u64() > Some(150_000_000)) {
            assert!(!functions(&cause["stack"]).contains(&"runtime.stopm"), "{cause}");
        }
    }
}

#[test]
fn stripped_go_has_names_lines_and_whole_stacks() {
    if live_on_host() && installed("go") {
        check_stripped_go("go");
    }
}

#[test]
fn a_current_go_has_them_too() {
    if live_on_host()
        && let Some(go) = holdup_lab::conda_program("go-nocgo-1.26", "go")
    {
        check_stripped_go(&format!("CGO_ENABLED=0 {go}"));
    }
}

const MUSL: &str = "#include <pthread.h>
#include <unistd.h>
#define FRAME __attribute__((noipa))
pthread_mutex_t lock;
FRAME void inner(void) { pthread_mutex_lock(&lock); usleep(100000); pthread_mutex_unlock(&lock); }
FRAME void outer(void) { inner(); }
FRAME void *worker(void *unused) { outer(); return 0; }
int main(void) { pthread_t t; pthread_create(&t, 0, worker, 0); outer(); pthread_join(t, 0); }
";

#[test]
fn musl_reaches_main_and_marks_what_it_guessed() {
    if !live_on_host() || !installed("musl-gcc") {
        return;
    }
    for flags in ["", "-g", "-static", "-static -g"] {
        let command = format!("musl-gcc -O2 -fno-optimize-sibling-calls {flags} a.c -o app");
        let (folder, app) = build(&command, "a.c", MUSL);
        let report = offwake_command(&[], &[&app]);
        for path in [["main", "outer", "inner", "usleep"], ["worker", "outer", "inner", "usleep"]] {
            let guessed = ["outer", "inner"].map(|it| frame(&report, &path, it)["guessed"] == true);
            assert_eq!(guessed, [false, true]);
        }
        assert_nearly_all_whole(&report);
        let file = folder.path().join("a.holdup").display().to_string();
        holdup(&["record", "-o", &file, "--", &app]).ok();
        let text = holdup(&["report", &file]).ok().stdout;
        assert!(text.contains("inner [guessed]"), "{text}");
    }
}

#[test]
fn a_program_without_eh_frame_loses_no_caller() {
    if !live_on_host() {
        return;
    }
    for (program, guessed) in [("foreign_debug_frame", false), ("foreign_no_tables", true)] {
        let report = offwake(&[], program, &[]);
        let outer = frame(&report, &["_start", "main", "outer", "inner"], "outer");
        assert_eq!(outer["guessed"] == true, guessed);
    }
}

#[test]
fn a_coroutines_stack_is_whole() {
    if live_on_host() {
        let report = offwake(&[], "foreign", &["coroutine"]);
        let stack = &report.blocked_under(&["outer", "inner"])[0]["stack"];
        assert!(is_whole(stack) && functions(stack)[1] == "outer", "{stack}");
    }
}

#[test]
fn code_in_a_memfd_is_crossed_and_named() {
    if live_on_host() {
        let report = offwake(&[], "foreign", &["memfd"]);
        std::fs::remove_file(format!("/tmp/perf-{}.map", report.truth("pid"))).unwrap();
        let rows = report.blocked_under(&["_start", "through_memfd", "Shop.Add", "outer"]);
        assert!(is_whole(&rows[0]["stack"]));
    }
}

#[test]
fn node_is_told_how_to_name_its_frames() {
    if live_on_host() && installed("node") {
        let script = "Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 200)";
        let report = offwake_command(&[], &["node", "-e", script]);
        assert!(report.note("--perf-basic-prof").is_some());
        assert_nearly_all_whole(&report);
    }
}
