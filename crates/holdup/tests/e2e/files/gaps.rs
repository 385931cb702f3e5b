//! Records that stand for others, or say that others are missing.

use serde_json::json;

use super::{Scratch, view};

fn switch(prev: &str, state: char, next: &str) -> String {
    let side =
        |side, name: &str| format!("{side}_comm={name} {side}_pid={} {side}_prio=120", name.len());
    format!("sched_switch: {} prev_state={state} ==> {}", side("prev", prev), side("next", next))
}

#[test]
fn nothing_is_paired_across_the_start_of_a_cpus_buffer() {
    let (leaves, returns) = (switch("a", 'S', "bb"), switch("bb", 'S', "a"));
    let text = format!(
        "a-1 [000] 1.0: sys_enter: NR 0 (3)
         a-1 [000] 1.0: {leaves}
         ##### CPU 1 buffer started ####
         bb-2 [001] 9.0: {returns}
         a-1 [001] 9.0: sys_exit: NR 0 = 1
         a-1 [001] 9.0: sys_enter: NR 1 (3)
         a-1 [001] 9.1: sys_exit: NR 1 = 1"
    );
    let scratch = Scratch::new();
    let file = scratch.write("t", text);
    assert!(view(&file, "stacks")["total"].as_u64().unwrap() <= 100_000);
    let calls = view(&file, "syscalls")["syscalls"].take();
    assert_eq!((calls.as_array().unwrap().len(), &calls[0]["name"]), (1, &json!("write")));
}

#[test]
fn perfs_own_record_of_a_last_switch_revives_no_thread() {
    let text = format!(
        "a 1 [000] 1.100000: sched:{}
         a 1 [000] 1.100001: PERF_RECORD_SWITCH_CPU_WIDE OUT next pid/tid: 2/2
         bb 2 [000] 2.000000: sched:{}
         ccc 3 [000] 9.000000: sched:{}",
        switch("a", 'Z', "bb"),
        switch("bb", 'S', "ccc"),
        switch("ccc", 'S', "bb")
    );
    assert_eq!(view(&Scratch::new().write("t", text), "stacks")["total"], 7_000_000);
}

#[test]
fn a_run_of_equal_calls_counts_in_full() {
    let text = "a-1 [000] 1.0: kfree <-f\na-1 [000] 1.1: kfree <-f (repeats: 500, last_ts: 1.09)\n";
    assert_eq!(view(&Scratch::new().write("t", text), "functions")["functions"][0]["hits"], 501);
}

#[test]
fn a_gate_says_that_it_cannot_judge_a_stall_around_a_loss() {
    let (leaves, returns) = (switch("a", 'S', "bb"), switch("bb", 'S', "a"));
    let scratch = Scratch::new();
    scratch.write(
        "t",
        format!("a-1 [0] 1.0: {leaves}\nCPU:1 [LOST 1 EVENTS]\nbb-2 [0] 9.0: {returns}"),
    );
    assert!(scratch.shell("$HOLDUP report t --fail-over 1s").ok().stderr.contains("cannot judge"));
}
