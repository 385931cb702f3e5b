//! Whole stacks without frame pointers, and a mark where they are not.

use std::process::Command;

use holdup_lab::{installed, live, workload};

use super::{is_whole, live_on_host, offwake, offwake_command};
use crate::run::functions;

#[test]
fn a_hundred_frames_of_400_bytes_reach_main() {
    if live() {
        let report = offwake(&[], "shapes", &["fixed", "100"]);
        report.blocked_under(&[&["_start", "main"], &["fixed_size"; 100][..], &["rest"]].concat());
    }
}

#[test]
fn stacks_are_whole_up_to_the_limits_and_marked_as_cut_beyond() {
    if !live_on_host() {
        return;
    }
    // Large frames leave pages untouched, which a copy has to skip.
    for (frames, bytes, whole) in [
        ("495", "16", true),
        ("600", "16", false),
        ("12", "20000", true),
        ("20", "20000", false),
        ("2", "1000000", false),
    ] {
        let report = offwake(&[], "shapes", &["deep", frames, bytes]);
        let stack = &report.blocked_under(&["deep", "rest"])[0]["stack"];
        assert_eq!(
            functions(stack)[0],
            if whole { "_start" } else { "[stack cut]" },
            "{frames} frames of {bytes}"
        );
        assert_eq!(report.json["whole_share"] == 1.0, whole);
    }
}

#[test]
fn one_huge_frame_is_stepped_over() {
    if live_on_host() {
        offwake(&[], "shapes", &["deep", "1", "1000000"])
            .blocked_under(&["_start", "main", "deep", "rest"]);
    }
}

#[test]
fn a_process_of_three_milliseconds_is_named_inside_a_library_that_it_has_just_opened() {
    if live() {
        let report = offwake(&[], "shapes", &["libraries", "1", &workload("plugin_a.so")]);
        let stack =
            &report.blocked_under(&["_start", "main", "in_library", "plugin_sleep", "inside_a"])[0]
                ["stack"];
        assert!(
            functions(stack).iter().all(|name| !name.contains("+0x") && !name.starts_with('[')),
            "{stack}"
        );
    }
}

#[test]
fn every_instruction_of_the_c_runtimes_stubs_has_a_whole_stack() {
    if !live_on_host() {
        return;
    }
    for program in ["shapes", "shapes_anonymous"] {
        let report = offwake(&[], program, &["stubs"]);
        for stub in ["_init", "register_tm_clones", "__do_global_dtors_aux", "_fini"] {
            report.under(&["_start", "main", "step_through_stubs", stub, "handler"]);
        }
        for row in report.under(&["handler"]) {
            let frames = functions(&row["stack"]);
            assert!(
                is_whole(&row["stack"]) && frames.contains(&"step_through_stubs"),
                "{frames:?}"
            );
        }
    }
}

#[test]
fn a_static_program_has_whole_stacks() {
    if live_on_host() {
        offwake(&[], "shapes_static", &["fixed", "3"]).blocked_under(&[
            "_start",
            "main",
            "fixed_size",
            "rest",
        ]);
    }
}

#[test]
fn a_thread_that_is_preempted_in_the_vdso_has_a_whole_stack() {
    if live_on_host() {
        let report = offwake(&["-U"], "waits", &["spinners"]);
        let in_vdso = |row: &&&serde_json::Value| {
            row["stack"].as_array().unwrap().iter().any(|frame| frame["module"] == "[vdso]")
        };
        assert!(
            report.under(&["start_thread", "spin"]).iter().filter(in_vdso).count() > 0,
            "{}",
            report.summary()
        );
    }
}

#[test]
fn generated_code_is_crossed_by_frame_pointer_and_named_by_its_perf_map() {
    if live() {
        let report = offwake(&[], "shapes", &["jit"]);
        std::fs::remove_file(format!("/tmp/perf-{}.map", report.truth("pid"))).unwrap();
        report.blocked_under(&[
            "_start",
            "main",
            "through_generated_code",
            "jitted method",
            "rest",
        ]);
    }
}

#[test]
fn a_perf_map_of_a_terabyte_is_read_in_part() {
    if live_on_host() {
        let report = offwake(&[], "shapes", &["jit", "1000000000000"]);
        std::fs::remove_file(format!("/tmp/perf-{}.map", report.truth("pid"))).unwrap();
        report.blocked_under(&["through_generated_code", "jitted method"]);
        assert!(report.json["notes"].to_string().contains("first 128 MiB"), "{}", report.summary());
    }
}

const GO: &str = "package main
import \"syscall\"
//go:noinline
func inner() { syscall.Nanosleep(&syscall.Timespec{Nsec: 50e6}, nil) }
//go:noinline
func outer() { inner() }
func main() { outer() }
";

#[test]
fn go_with_its_symbols_has_whole_stacks() {
    if !(live_on_host() && installed("go")) {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("nap.go"), GO).unwrap();
    let cache = concat!(env!("CARGO_TARGET_TMPDIR"), "/go");
    assert!(
        Command::new("go")
            .args(["build", "nap.go"])
            .env("GOCACHE", cache)
            .current_dir(&folder)
            .status()
            .unwrap()
            .success()
    );
    let report = offwake_command(&[], &[folder.path().join("nap").to_str().unwrap()]);
    let naps = report.blocked_under(&[
        "runtime.main",
        "main.main",
        "main.outer",
        "main.inner",
        "syscall.Nanosleep",
        "syscall.Syscall",
    ]);
    assert!(is_whole(&naps[0]["stack"]), "{}", naps[0]);
}
