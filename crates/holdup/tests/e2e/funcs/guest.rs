//! Kernel functions, against the planting module and the kernel's own profiler.

use std::fs;

use holdup_lab::guest::{self, PLANT, TRACEFS};
use holdup_lab::truth;
use serde_json::{Value, json};

use super::{Program, figure, has_note, row};
use crate::attach::Waiting;
use crate::run::{assert_near, holdup, passes_through};

/// Five calls that spin for 10 ms and sleep for 100 ms.
const ORDER: &str = "calls 5 10000 100000";
const SETTINGS: [&str; 9] = [
    "current_tracer",
    "set_ftrace_filter",
    "set_ftrace_pid",
    "set_event",
    "set_event_pid",
    "trace_clock",
    "trace_options",
    "tracing_on",
    "buffer_percent",
];

fn tracefs(path: &str) -> String {
    fs::read_to_string(format!("{TRACEFS}/{path}")).unwrap()
}

fn set(path: &str, value: &str) {
    fs::write(format!("{TRACEFS}/{path}"), value).unwrap();
}

/// The report, and what the module measured.
fn profile(args: &[&str]) -> (Value, String) {
    let before = SETTINGS.map(tracefs);
    let command = format!("echo {ORDER} > {PLANT}");
    let report =
        holdup(&[&["funcs", "--json"], args, &["--", "sh", "-c", &command]].concat()).ok().json();
    assert_eq!(SETTINGS.map(tracefs), before);
    assert_eq!(fs::read_dir(format!("{TRACEFS}/instances")).unwrap().count(), 0);
    assert!(report["lost"] == 0 && report["cost_per_hit_ns"].as_u64() > Some(0), "{report}");
    (report, fs::read_to_string(PLANT).unwrap())
}

#[test]
fn one_function_shows_a_planted_sleep_and_its_callers() {
    if !guest::any() {
        return;
    }
    let (report, truths) = profile(&["schedule_hrtimeout", "--callers"]);
    // Linux 6.1 has no fentry on arm64.
    let method = if crate::run::IS_ARM64 { "kprobe" } else { "fentry" };
    assert_eq!(
        (&report["method"], figure(&report, "schedule_hrtimeout", "hits")),
        (&json!(method), 5)
    );
    // The module's own figure also holds the time that the hooks took to copy the stacks.
    let off_cpu = figure(&report, "schedule_hrtimeout", "off_cpu_ns");
    assert!(
        (475_000_000..=truth(&truths, "plant_sleep")).contains(&off_cpu),
        "{off_cpu}\n{truths}"
    );
    let stack = &row(&report, "schedule_hrtimeout")["slowest"][0]["stack"];
    assert!(
        passes_through(stack, &["write", "vfs_write", "plant_sleep", "schedule_hrtimeout"]),
        "{stack}"
    );
    assert!(!passes_through(stack, &["schedule_hrtimeout"; 2]), "{stack}");
}

#[test]
fn hundreds_of_functions_show_a_planted_sleep() {
    if !guest::any() {
        return;
    }
    let _cpus = guest::two_cpus();
    let (report, truths) =
        profile(&["*:mod:holdup_plant", "*hrtimer*", "vfs_*", "proc_*", "*sched_*"]);
    assert!(
        report["method"] == "graph" && report["hooked"].as_u64() >= Some(400),
        "{}",
        report["hooked"]
    );
    assert_eq!(
        ["plant_outer", "plant_sleep", "plant_leaf"].map(|name| figure(&report, name, "hits")),
        [5, 5, 15]
    );
    assert_near(figure(&report, "plant_sleep", "off_cpu_ns"), truth(&truths, "plant_sleep"), 10);
    assert_near(figure(&report, "plant_outer", "total_ns"), truth(&truths, "plant_outer"), 5);
    assert!(
        figure(&report, "plant_spin", "off_cpu_ns") < figure(&report, "plant_spin", "total_ns") / 2
    );
}

#[test]
fn every_back_end_agrees_with_trace_stat() {
    if !guest::rt() {
        return;
    }
    let all = ["schedule_hrtimeout", "plant_outer", "plant_sleep", "plant_leaf"];
    set("set_ftrace_filter", &all.join(" "));
    set("function_profile_enabled", "1");
    guest::plant(ORDER);
    set("function_profile_enabled", "0");
    set("set_ftrace_filter", "");
    let kernel = holdup(&["report", "--json", &format!("{TRACEFS}/trace_stat")]).ok().json();
    assert_eq!(all.map(|name| figure(&kernel, name, "hits")), [5, 5, 5, 15]);

    // fentry does not reach modules.
    for (method, names) in
        [("fentry", &all[..1]), ("kprobe", &all), ("graph", &all), ("profiler", &all)]
    {
        let (report, _) = profile(&[names, &["--method", method]].concat());
        assert_eq!(report["method"], method);
        for &name in names {
            assert_eq!(
                figure(&report, name, "hits"),
                figure(&kernel, name, "hits"),
                "{method} {name}"
            );
            if name != "plant_leaf" {
                assert_near(
                    figure(&report, name, "total_ns"),
                    figure(&kernel, name, "total_ns"),
                    5,
                );
            }
        }
        if method != "profiler" {
            assert_near(
                figure(&report, all[0], "off_cpu_ns"),
                figure(&kernel, all[0], "total_ns"),
                5,
            );
        }
    }
    let (awake, _) = profile(&["plant_sleep", "--no-sleep-time"]);
    assert!(figure(&awake, "plant_sleep", "total_ns") < 100_000_000, "{awake}");
}

#[test]
fn interrupts_are_left_out_of_time_on_the_cpu() {
    if !guest::any() {
        return;
    }
    for method in ["kprobe", "graph"] {
        let (report, _) = profile(&["plant_spin", "--method", method]);
        let [total, own, on, off, irq] =
            ["total_ns", "self_ns", "on_cpu_ns", "off_cpu_ns", "irq_ns"]
                .map(|key| figure(&report, "plant_spin", key));
        assert!(irq > 0 && on > 0 && on + off + irq == total && own + irq == total, "{report}");
    }
}

#[test]
fn a_skipped_hook_is_lost_only_in_a_traced_thread() {
    if !guest::stock() {
        return;
    }
    // Ticks land in the hook of a function that the busy thread keeps calling, and call it too.
    let (idle, mut busy) =
        (Waiting::start("edges", &[]), Waiting::start("pingpong", &["1000000000"]));
    busy.go();
    let profile = |pid: &str| {
        let flags = ["--json", "--method", "fentry", "--for", "2s", "-p", pid];
        holdup(&[&["funcs", "_raw_spin_lock_irqsave"], &flags[..]].concat()).ok().json()
    };
    let (of_idle, of_busy) = (profile(&idle.pid()), profile(&busy.pid()));
    assert!(of_idle["lost"] == 0 && has_note(&of_idle, "other threads'"), "{of_idle}");
    assert!(of_busy["lost"].as_u64() > Some(0), "{of_busy}");
    // A return must not be paired with an earlier call whose own return was skipped.
    assert!(
        figure(&of_busy, "_raw_spin_lock_irqsave", "total_ns")
            < of_busy["duration_ns"].as_u64().unwrap(),
        "{of_busy}"
    );
}

#[test]
fn somebody_elses_filter_survives() {
    if !guest::stock() {
        return;
    }
    set("set_ftrace_filter", "kfree");
    let run = holdup(&["funcs", "vfs_*", "--method", "graph", "--", "true"]);
    let filter = tracefs("set_ftrace_filter");
    set("set_ftrace_filter", "");
    run.refused(1, "set_ftrace_filter holds kfree");
    assert_eq!(filter, "kfree\n");
}

#[test]
fn missing_unsafe_and_renamed_functions_are_explained() {
    if !guest::stock() {
        return;
    }
    let run =
        |args: &[&str]| holdup(&[&["funcs", "--json"], args, &["--", "sleep", "0.05"]].concat());
    run(&["vfs_raed"]).refused(1, "the nearest names are vfs_read");
    run(&["ktime_get_mono_fast_ns"]).refused(1, "notrace");
    run(&["do_exit", "--method", "fentry"]).refused(1, "does not return");
    run(&["vfs_read", "--method", "profiler"]).refused(1, "CONFIG_FUNCTION_PROFILER");
    let report = run(&["finish_task_switch"]).ok().json();
    assert!(
        figure(&report, "finish_task_switch.isra.0", "hits") > 0
            && has_note(&report, "The compiler made")
    );
}

#[test]
fn a_kernel_function_is_a_callee_of_the_user_function_that_led_to_it() {
    if !guest::any() {
        return;
    }
    let flags = ["hrtimer_nanosleep", "--tree"];
    let report = Program::new("calls").run(&["nap"], &flags, &["work", "5"]).ok().json();
    assert_eq!(super::tree(&report), json!([[0, "nap", 5], [1, "hrtimer_nanosleep", 5]]));
    let outside = figure(&report, "nap", "total_ns") - figure(&report, "nap", "self_ns");
    assert!(outside >= figure(&report, "hrtimer_nanosleep", "total_ns"), "{report}");
}
