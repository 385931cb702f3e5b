//! Programs that unwind, move or switch their stacks run as they do untraced. Each checks itself.

use std::process::Command;

use holdup_lab::{installed, live, truth};
use serde_json::{Value, json};

use super::{Folder, Program, cuts, figure, has_note, hits, row, tree};
use crate::run::{Run, holdup, live_on_host, passes_through};

const NAP: u64 = 2_000_000;

/// A report of each build.
fn profile(globs: &[&str], flags: &[&str], mode: &str) -> [Value; 2] {
    ["unwinding", "unwinding-exported"]
        .map(|name| Program::new(name).run(globs, flags, &[mode]).ok().json())
}

#[test]
fn an_exception_is_caught_and_cuts_the_calls_that_it_leaves() {
    if !live() {
        return;
    }
    for report in profile(&["serve", "relay"], &["--tree"], "throw") {
        assert_eq!(cuts(&report), json!({ "relay": 4, "serve": 4 }));
        assert_eq!(tree(&report), json!([[0, "relay", 16], [1, "serve", 16]]));
        assert!(
            report["cut"].as_array().unwrap().iter().all(|cut| cut["longest_ns"] == 0),
            "{report}"
        );
    }
    for report in profile(&["relay"], &[], "throw") {
        assert_eq!((hits(&report, ["relay"]), cuts(&report)), ([16], json!({ "relay": 4 })));
    }
}

#[test]
fn a_rust_panic_is_caught_and_a_cancelled_thread_cleans_up() {
    if !live_on_host() {
        return;
    }
    let report = Program::new("panics").run(&["panics::serve"], &[], &[]).ok().json();
    assert_eq!(
        (hits(&report, ["panics::serve"]), cuts(&report)),
        ([16], json!({ "panics::serve": 4 }))
    );
    assert!(figure(&report, "panics::serve", "min_ns") >= NAP);
    for report in profile(&["wait_forever"], &[], "cancel") {
        assert_eq!(cuts(&report), json!({ "wait_forever": 1 }));
    }
}

#[test]
fn each_fiber_has_its_own_calls_on_whichever_thread() {
    if !live_on_host() {
        return;
    }
    for (mode, fibers) in [("fibers", 100), ("migrate", 1)] {
        for report in profile(&["io_wait"], &[], mode) {
            assert_eq!(
                (hits(&report, ["io_wait"]), cuts(&report)),
                ([3 * fibers], json!({ "io_wait": fibers }))
            );
            assert!(figure(&report, "io_wait", "total_ns") >= 3 * fibers * NAP, "{report}");
            assert!(row(&report, "io_wait")["on_cpu_ns"].is_null() && has_note(&report, "fibers"));
        }
    }
}

#[test]
fn a_handler_on_a_signal_stack_runs_inside_the_interrupted_call() {
    if !live() {
        return;
    }
    for report in profile(&["interrupted", "in_handler"], &["--tree"], "signal") {
        assert_eq!(tree(&report), json!([[0, "interrupted", 1], [1, "in_handler", 1]]));
        assert!(
            figure(&report, "interrupted", "off_cpu_ns") >= NAP / 2 && report["cut_calls"] == 0,
            "{report}"
        );
    }
}

#[test]
fn a_go_call_belongs_to_its_goroutine_and_counts_once_when_the_stack_grows() {
    if !(live_on_host() && installed("go")) {
        return;
    }
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../../lab/workloads/goroutines.go");
    let folder = Folder::new();
    for (name, flags) in [("plain", "-ldflags="), ("stripped", "-ldflags=-s -w")] {
        let path = folder.path(name);
        let mut build = Command::new("go");
        build.env("GOCACHE", concat!(env!("CARGO_TARGET_TMPDIR"), "/go"));
        Run::of(build.args(["build", flags, "-o", &path, source])).ok();
        let pattern = format!("{path}:main.*");
        let run = holdup(&["funcs", &pattern, "--json", "--callers", "--", &path]).ok();
        let (report, names) =
            (run.json(), ["main.handle", "main.descend", "main.guard", "main.risky"]);
        assert_eq!(
            (hits(&report, names), truth(&run.stderr, "recovered")),
            ([200, 200 * 21, 200, 100], 100)
        );
        assert_eq!(cuts(&report)["main.risky"], 100);
        let [handle, descend] = [0, 1].map(|index| figure(&report, names[index], "total_ns"));
        assert!(200 * 10 * NAP <= descend && descend <= handle, "{report}");
        assert!(handle <= truth(&run.stderr, "handle_ns"), "{report}");
        assert!(row(&report, "main.handle")["off_cpu_ns"].is_null(), "{report}");
        let stack = &row(&report, "main.handle")["slowest"][0]["stack"];
        assert!(passes_through(stack, &["main.main.func1", "main.handle"]), "{stack}");
        holdup(&["funcs", &pattern, "--return-probes", "--", &path]).refused(1, "Go program");
    }
}
