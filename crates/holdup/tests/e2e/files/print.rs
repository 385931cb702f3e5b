//! `holdup print` on text. Binary files are compared with the kernel in `guest` and `samples`.

use serde_json::json;

use super::{Scratch, TURNS, printed};
use crate::run::holdup;

fn print(text: &str, arguments: &str) -> crate::run::Run {
    let scratch = Scratch::new();
    scratch.write("t", text);
    scratch.shell(&format!("$HOLDUP print t {arguments}"))
}

#[test]
fn the_kernels_text_prints_as_itself() {
    assert_eq!(print(TURNS, "").ok().stdout, TURNS);
}

#[test]
fn the_latency_layouts_count_from_the_origin_and_mark_delays() {
    let line = |arguments| print(TURNS, arguments).ok().stdout.lines().nth(1).unwrap().to_owned();
    assert_eq!(
        line("--format latency"),
        "    pong-11        0.....   20us#: tracing_mark_write: hello"
    );
    assert_eq!(
        line("--format verbose --origin 4000000000"),
        "            pong      11   0 0 00000000 00000001 [004c4b54] 1000.020ms (+1.980ms): tracing_mark_write: hello"
    );
    assert_eq!(line("-O printk-msg-only"), "hello");
}

#[test]
fn filters_pick_events_and_keep_their_stacks() {
    let lines = |arguments| print(TURNS, arguments).ok().stdout.lines().count();
    assert_eq!(lines("--cpu 1-3"), 1);
    assert_eq!(lines("--pid 10,0"), 2);
    assert_eq!(lines("-e sched:sched_waking"), 4);
    assert_eq!(lines("-e 'irq_*' -e sched_switch"), 3);
    assert_eq!(lines("-e 'sched:*'"), 6);
    assert_eq!(lines("--from 5.0025 --to 5.0029"), 1);
    assert!(print(TURNS, "-e nothing").ok().stderr.contains("no event passed"));
}

#[test]
fn json_has_the_fields() {
    let event = print(TURNS, "--format json --cpu 1").ok().json();
    assert_eq!(
        (&event["name"], &event["time_ns"]),
        (&json!("irq_handler_entry"), &json!(5_002_500_000u64))
    );
    assert_eq!(event["fields"], json!({ "irq": 9, "name": "eth0" }));
}

#[test]
fn a_layout_that_needs_what_text_lacks_is_refused() {
    for arguments in ["--format raw", "--format hex", "--format bin", "-O sym-offset"] {
        print(TURNS, arguments).refused(1, "addresses");
    }
    print(" 0)   0.100 us    |  f();\n", "--format latency").refused(1, "funcgraph-abstime");
}

#[test]
fn names_cannot_act_on_the_terminal() {
    let scratch = Scratch::new();
    let file = scratch.write("t", b"\x1b[2J\x95-1 [000] 1.000000: e: comm=\x1b]0;x\x07\n");
    assert_eq!(
        holdup(&["print", &file]).ok().stdout.trim(),
        r"\x1b[2J\x95-1       [000]      1.000000: e: comm=\x1b]0;x\x07"
    );
}

#[test]
fn a_closed_pipe_ends_an_endless_input() {
    let run = Scratch::new().shell(
        "yes 'a-1 [000] 1.000000: f <-g' | $HOLDUP print - | head -1; exit ${PIPESTATUS[1]}",
    );
    assert_eq!((run.status, run.stderr.as_str(), run.stdout.lines().count()), (Some(0), "", 1));
}

#[test]
fn the_origin_takes_a_unit() {
    let scratch = Scratch::new();
    let file = scratch.write("t", TURNS);
    let from = |origin| printed(&file, &format!("--format latency --origin {origin}"));
    assert!(String::from_utf8(from("4.9995s")).unwrap().lines().next().unwrap().contains(" 500us"));
    assert_eq!((from("4999.5ms"), from("4999500000ns")), (from("4999500000"), from("4.9995s")));
}
