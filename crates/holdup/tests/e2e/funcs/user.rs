//! Uprobes on the lab's own programs.

use std::fs;
use std::process::Command;

use holdup_lab::{Kernel, kernel, live, truth};
use serde_json::{Value, json};

use super::{Program, figure, has_note, row};
use crate::attach::{Attached, Cgroup, Waiting};
use crate::run::{
    HOLDUP, Run, assert_near, functions, holdup, live_on_host, passes_through, spawn,
};

fn profile(globs: &[&str], flags: &[&str], words: &[&str]) -> (Value, String) {
    let run = Program::new("calls").run(globs, flags, words).ok();
    (run.json(), run.stderr)
}

#[test]
fn running_is_told_from_sleeping() {
    if !live() {
        return;
    }
    let (report, stderr) = profile(&["work", "burn", "nap"], &["--tree"], &["work", "40"]);
    let (cpu, wall) = (truth(&stderr, "cpu_ns"), truth(&stderr, "elapsed_ns"));
    let of_work = |key| figure(&report, "work", key);
    assert_eq!(
        (&report["method"], of_work("hits"), &report["lost"]),
        (&json!("uprobe"), 40, &json!(0))
    );
    // The kernel's CPU clock includes interrupts, and leaves out time that a hypervisor took.
    let on = of_work("on_cpu_ns") + of_work("irq_ns");
    assert!(on * 10 >= cpu * 9 && of_work("off_cpu_ns") >= 570_000_000, "{report}");
    assert_near(of_work("off_cpu_ns"), wall - cpu, 10);
    assert_near(of_work("total_ns"), wall, 5);
    assert!(of_work("self_ns") < of_work("total_ns") / 10, "{report}");
    assert!(report["cost_per_hit_ns"].as_u64() > report["cost_inside_ns"].as_u64());
    let tree: Vec<_> =
        report["tree"].as_array().unwrap().iter().map(|l| json!([l["depth"], l["hits"]])).collect();
    assert_eq!(json!(tree), json!([[0, 40], [1, 40], [1, 40]]));
}

#[test]
fn recursion_is_not_counted_twice_even_past_the_kernels_depth() {
    if !live_on_host() {
        return;
    }
    for (depth, flags) in [(200, &[][..]), (10, &["--return-probes"]), (100, &["--return-probes"])]
    {
        let (report, stderr) = profile(&["descend"], flags, &["recurse", &depth.to_string()]);
        assert_eq!(figure(&report, "descend", "hits"), depth);
        let total = figure(&report, "descend", "total_ns");
        assert!((50_000_000..=truth(&stderr, "elapsed_ns")).contains(&total), "{report}");
    }
}

#[test]
fn longjmp_cuts_calls_and_a_tail_call_does_not() {
    if !live() {
        return;
    }
    for (name, flags) in
        [("calls", &[][..]), ("calls-exported", &[]), ("calls", &["--return-probes"])]
    {
        let program = Program::new(name);
        let report = program.run(&["land", "leap", "tiny"], flags, &["jump", "100"]).ok().json();
        assert_eq!(["land", "tiny"].map(|name| figure(&report, name, "hits")), [1, 100]);
        assert_eq!(report["cut"], json!([{ "name": "leap", "calls": 100, "longest_ns": 0 }]));
        assert!(has_note(&report, "longjmp"));
        let report = program.run(&["hop", "tiny"], flags, &["tail", "100"]).ok().json();
        assert_eq!(
            (["hop", "tiny"].map(|name| figure(&report, name, "hits")), &report["cut_calls"]),
            ([100; 2], &json!(0))
        );
    }
}

#[test]
fn a_call_that_outlasts_the_run_is_cut_and_judged() {
    if !live_on_host() {
        return;
    }
    let run = Program::new("calls").run(
        &["tiny", "hang"],
        &["--for", "1s", "--fail-over", "100ms"],
        &["stuck"],
    );
    let report = run.json();
    assert_eq!(
        (run.status, figure(&report, "tiny", "hits"), &report["cut"][0]["name"]),
        (Some(3), 1, &json!("hang"))
    );
}

#[test]
fn threads_and_children_count_and_a_bystander_does_not() {
    if !live() {
        return;
    }
    let program = Program::new("calls");
    let check = |shared| {
        let report =
            program.run(&["tiny", "work"], &["--per-thread"], &["threads", "500"]).ok().json();
        let threads = report["threads"].as_array().unwrap();
        assert_eq!(
            threads.iter().map(|thread| figure(thread, "tiny", "hits")).collect::<Vec<_>>(),
            [500; 4]
        );
        assert_eq!(
            (report["functions"].as_array().unwrap().len(), has_note(&report, "Other processes")),
            (1, shared)
        );
    };
    check(false);
    if kernel() == Kernel::Host {
        let mut bystander = spawn(Command::new(&program.path).arg("loop"));
        check(true);
        bystander.kill().unwrap();
        bystander.wait().unwrap();
    }
}

#[test]
fn a_thread_or_a_cgroup_is_profiled_without_the_others() {
    if !live() {
        return;
    }
    let program = Program::new("calls");
    let waiting = || Waiting::of(Command::new(&program.path).args(["threads", "500"]));
    let hits = |target: Waiting, flags: [&str; 2]| {
        let (bystander, pattern) = (waiting(), format!("{}:tiny", program.path));
        let holdup = Attached::start(&[&["funcs", "--json", &pattern], &flags[..]].concat());
        bystander.finish();
        target.finish();
        figure(&holdup.interrupt().ok().json(), "tiny", "hits")
    };
    let target = waiting();
    let main_thread = target.pid();
    assert_eq!(hits(target, ["-t", &main_thread]), 500);

    let Some(group) = Cgroup::new("funcs") else { return };
    let target = waiting();
    group.add_below(&target);
    assert_eq!(hits(target, ["--cgroup", &group.path]), 4 * 500);
}

#[test]
fn intervals_end_when_their_output_is_closed() {
    if live_on_host() {
        let program = Program::new("calls");
        let target = Waiting::of(Command::new(&program.path).arg("loop"));
        let script =
            "{ timeout -s KILL 60 $0 funcs :work -i 50ms -p $1; echo status $? >&2; } | head -1";
        let run = Run::of(Command::new("sh").args(["-c", script, HOLDUP, &target.pid()]));
        assert!(run.stderr.ends_with("status 0\n"), "{}", run.stderr);
    }
}

#[test]
fn past_the_overhead_limit_the_command_runs_on_untraced() {
    if !live_on_host() {
        return;
    }
    let (report, stderr) = profile(&["tiny"], &["--max-overhead", "1"], &["hits", "20000000"]);
    assert_eq!(truth(&stderr, "operations"), 20_000_000);
    assert!(
        figure(&report, "tiny", "hits") < 10_000_000 && has_note(&report, "over --max-overhead")
    );
}

#[test]
fn a_running_process_is_profiled_by_interval_after_its_file_has_gone() {
    if !live_on_host() {
        return;
    }
    let program = Program::new("calls");
    let mut target = spawn(Command::new(&program.path).arg("loop"));
    fs::remove_file(&program.path).unwrap();
    let pid = target.id().to_string();
    let run = holdup(&[
        "funcs",
        "calls:work",
        "-p",
        &pid,
        "--for",
        "1100ms",
        "--interval",
        "250ms",
        "--json",
    ]);
    target.kill().unwrap();
    target.wait().unwrap();
    let reports: Vec<Value> =
        run.ok().stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let (whole, intervals) = reports.split_last().unwrap();
    let hits: u64 =
        intervals.iter().filter_map(|report| report["functions"][0]["hits"].as_u64()).sum();
    assert!(
        intervals.len() >= 2 && (1..=figure(whole, "work", "hits")).contains(&hits),
        "{reports:?}"
    );
}

#[test]
fn the_slowest_calls_stack_is_whole_at_an_exit_and_across_return_probes() {
    if !live() {
        return;
    }
    for flags in [&["--callers"][..], &["--callers", "--return-probes"]] {
        let (report, _) = profile(&["nap", "slow", "outer", "main"], flags, &["callers"]);
        let slowest = &row(&report, "nap")["slowest"];
        assert!(
            passes_through(&slowest[0]["stack"], &["_start", "main", "outer", "slow", "nap"]),
            "{slowest}"
        );
        assert!(
            functions(&slowest[1]["stack"]).ends_with(&["main", "outer", "quick", "nap"]),
            "{slowest}"
        );
    }
}

#[test]
fn every_function_of_a_program_can_be_hooked_without_harm() {
    if !live_on_host() {
        return;
    }
    let program = Program::new("calls");
    let report =
        program.run(&["*"], &["-o", &program.folder.path("tree.folded")], &["callers"]).ok().json();
    assert!(has_note(&report, "_start (is not entered by a call)"));
    assert!(program.folder.read("tree.folded").contains(";main;outer;slow;nap "));
}

#[test]
fn cpp_names_match_demangled_and_return_probes_are_warned_of() {
    if !live_on_host() {
        return;
    }
    let run = Program::new("shop").run(&["shop::Cart::add"], &["--return-probes"], &[]).ok();
    let hits = ["shop::Cart::add(int)", "shop::Cart::add(double)"]
        .map(|name| figure(&run.json(), name, "hits"));
    assert_eq!(hits, [4, 1]);
    assert!(run.stderr.contains("C++ exceptions"));
}

#[test]
fn a_name_that_is_not_there_is_found_or_explained() {
    let program = Program::new("calls");
    program.run(&["wrok"], &[], &[]).refused(1, "the nearest names are work");
    program.run(&["vanished"], &[], &[]).refused(1, "vanished was inlined into host");
    program.run(&["_start"], &[], &[]).refused(1, "not entered by a call");
    holdup(&["funcs", "./no-such-file:f", "--", "true"]).refused(1, "no program or library");
    if live_on_host() {
        let report = program.run(&["cloned"], &[], &["renamed"]).ok().json();
        assert!(report["functions"][0]["name"].as_str().unwrap().starts_with("cloned."));
        assert!(
            report["functions"][0]["hits"] == 2 && has_note(&report, "The compiler made cloned.")
        );
    }
}
