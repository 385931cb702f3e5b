//! Finding where calls end: tail calls, cold parts, jump tables and hand-written code.

use holdup_lab::{live, truth, workload};
use serde_json::{Value, json};

use super::{Program, cuts, figure, has_note, hits, row};
use crate::attach::{Attached, Waiting};
use crate::run::{IS_ARM64, holdup, live_on_host, passes_through};

const NAP: u64 = 2_000_000;

/// Each call of these has one nap, and nothing else that the rounds do may be in their times.
fn assert_one_nap_each(report: &Value, names: &[&str], elapsed: u64, naps_elsewhere: u64) {
    let mut all = 0;
    for name in names {
        assert!(
            figure(report, name, "hits") == 5 && figure(report, name, "min_ns") >= NAP,
            "{report}"
        );
        all += figure(report, name, "total_ns");
    }
    assert!(all + 5 * naps_elsewhere * NAP <= elapsed, "{report}");
}

#[test]
fn a_tail_call_ends_when_its_callee_returns() {
    if !live() {
        return;
    }
    let names = ["called_tail", "pointed_tail", "near_tail", "called_dispatch"];
    let run = Program::new("exits").run(&names, &[], &["tails", "5"]).ok();
    assert_one_nap_each(&run.json(), &names, truth(&run.stderr, "elapsed_ns"), 4);
    assert_eq!(cuts(&run.json()), json!({}));
}

#[test]
fn tail_calls_are_followed_however_the_program_was_linked() {
    if !live_on_host() {
        return;
    }
    let names = ["pointed_tail", "ifunc_tail", "near_tail"];
    for name in ["exits", "exits-fixed", "exits-stripped"] {
        let program = Program::new(name);
        let run = program.run(&names, &[], &["tails", "5"]).ok();
        assert_one_nap_each(&run.json(), &names, truth(&run.stderr, "elapsed_ns"), 5);
    }
    let target = Waiting::start("exits", &["tails", "5"]);
    let holdup = Attached::start(&["funcs", "--json", ":*_tail", "-p", &target.pid()]);
    let elapsed = truth(&target.finish(), "elapsed_ns");
    assert_one_nap_each(&holdup.finish().ok().json(), &names, elapsed, 5);
}

#[test]
fn a_profiled_callee_of_a_tail_call_is_inside_its_caller() {
    if !live_on_host() {
        return;
    }
    let names = ["near_tail", "pointed_dispatch", "neighbour", "pointed_tail", "usleep"];
    let program = Program::new("exits");
    let mut patterns = names.map(|name| format!("{}:{name}", program.path));
    patterns[4] = "libc:usleep".into();
    let patterns = patterns.each_ref().map(String::as_str);
    let rest = ["--json", "--tree", "--callers", "--", &program.path, "tails", "5"];
    let report = holdup(&[&["funcs"], &patterns[..], &rest].concat()).ok().json();
    assert_eq!((hits(&report, names), cuts(&report)), ([5, 5, 20, 5, 40], json!({})));
    for name in ["near_tail", "pointed_dispatch", "pointed_tail"] {
        let outside = figure(&report, name, "total_ns") - figure(&report, name, "self_ns");
        assert!(outside >= 5 * NAP, "{report}");
        assert!(
            passes_through(&row(&report, name)["slowest"][0]["stack"], &["main", name]),
            "{report}"
        );
    }
}

#[test]
fn a_jump_that_cannot_be_followed_is_counted_and_return_probes_time_it() {
    if !live() {
        return;
    }
    let run = |flags| {
        Program::new("exits").run(&["pointed_dispatch"], flags, &["tails", "5"]).ok().json()
    };
    let report = run(&[]);
    assert_eq!(report["functions"], json!([{ "name": "pointed_dispatch", "hits": 5 }]));
    assert!(
        has_note(&report, "pointed_dispatch. --return-probes") && report["cut_calls"] == 0,
        "{report}"
    );
    let report = run(&["--return-probes"]);
    assert_one_nap_each(&report, &["pointed_dispatch"], u64::MAX, 0);
}

#[test]
fn switches_cold_parts_and_loops_are_not_exits() {
    if !live_on_host() {
        return;
    }
    for name in ["exits", "exits-fixed", "exits-stripped"] {
        let names = ["choose", "rarely", "count_down", "is_even", "is_odd"];
        let report = Program::new(name).run(&names, &[], &["shapes", "14"]).ok().json();
        assert_eq!(
            (hits(&report, names), cuts(&report)),
            ([14, 14, 14, 14 * 21, 14 * 20], json!({}))
        );
        assert!(names.iter().all(|name| figure(&report, name, "total_ns") > 0));
        assert!(figure(&report, "rarely", "total_ns") >= 21 * NAP, "{report}");
    }
}

#[test]
fn the_hook_knows_whether_a_jump_is_taken_and_where_it_leads() {
    if !live_on_host() {
        return;
    }
    let report =
        Program::new("exits").run(&["jumps_*", "through_*", "landed"], &[], &["jumps"]).ok().json();
    let rows = report["functions"].as_array().unwrap();
    let computed = if IS_ARM64 { 1 } else { 3 };
    assert!(
        rows.len() == 17 + computed && rows.iter().all(|row| row["total_ns"].is_u64()),
        "{report}"
    );
    // Of each condition and its opposite, one holds.
    assert_eq!((hits(&report, ["landed"]), cuts(&report)), ([8 * 16 + computed as u64], json!({})));
}

#[test]
fn a_jump_into_the_callers_loop_is_no_return() {
    if live() {
        let report = Program::new("exits").run(&["escape"], &[], &["loops", "3"]).ok().json();
        assert_eq!((hits(&report, ["escape"]), cuts(&report)), ([3], json!({ "escape": 3 })));
    }
}

#[test]
fn no_probe_goes_into_data_or_where_the_kernel_would_misread_it() {
    if !live() {
        return;
    }
    if IS_ARM64 {
        // A trap between an exclusive load and its store would make the program spin for ever.
        let run = Program::new("exits-stripped").run(&["starts_locked"], &[], &["assembly", "3"]);
        run.refused(1, "cannot probe");
        let names = ["reads_own_code", "skips_data"];
        let report =
            Program::new("exits-stripped").run(&names, &[], &["assembly", "3"]).ok().json();
        assert_eq!(hits(&report, names), [3; 2]);
        return assert!(has_note(&report, "reads_own_code (has data among its code)"), "{report}");
    }
    let names = ["reads_own_code", "skips_data", "starts_locked"];
    let globs = [&names[..], &["starts_with_avx"]].concat();
    let report = Program::new("exits-stripped").run(&globs, &[], &["assembly", "3"]).ok().json();
    assert_eq!(hits(&report, names), [3; 3]);
    assert_eq!(names.map(|name| row(&report, name)["total_ns"].is_u64()), [false, true, true]);
    assert!(has_note(&report, "reads_own_code (has data among its code)"), "{report}");
}

#[test]
fn a_target_that_dies_is_reported() {
    if !live() {
        return;
    }
    let mut target = Waiting::start("exits", &["crash"]);
    let pattern = format!("{}:fall", workload("exits"));
    let holdup = Attached::start(&["funcs", "--json", &pattern, "-p", &target.pid()]);
    target.go();
    let report = holdup.finish().ok().json();
    let words = format!("exits (pid {}) died during the run, of SIGSEGV", target.pid());
    assert!(has_note(&report, &words), "{report}");
    assert_eq!(cuts(&report), json!({ "fall": 1 }));
}
