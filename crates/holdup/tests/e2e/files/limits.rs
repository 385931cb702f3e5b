//! Files that are far too large, in one way or another.

use std::fmt::Write;

use holdup_lab::on_host;

use super::{Scratch, TURNS};

#[test]
fn an_endless_line_is_refused() {
    let scratch = Scratch::new();
    scratch.write("t", TURNS);
    scratch.shell("cat t /dev/zero | $HOLDUP report - --view events").refused(1, "limit of 1 MiB");
}

#[test]
fn an_archive_that_unpacks_without_end_is_refused() {
    if on_host() {
        let script =
            "(printf PERFILE2; head -c 400M /dev/zero) | zstd -1 > p.zst; $HOLDUP report p.zst";
        Scratch::new().shell(script).refused(1, "500 times its size");
    }
}

/// Keeping two words for each of the 200,000 rounds' ten events would pass the cap.
#[test]
fn views_that_only_sum_read_two_million_events_in_24_mb() {
    const ROUNDS: u64 = 200_000;
    if !on_host() {
        return;
    }
    let mut text = String::new();
    for round in 0..ROUNDS {
        let (own, other) = (10 + round % 2, 11 - round % 2);
        let events = [
            "sys_exit: NR 0 = 1",
            "funcgraph_entry: | outer() {",
            "funcgraph_entry: 1.000 us |   inner();",
            "funcgraph_exit: 2.000 us | }",
            "irq_disable: caller=a+0x1/0x9 parent=b+0x1/0x9",
            "irq_enable: caller=a+0x2/0x9 parent=b+0x1/0x9",
            &format!("sched_waking: comm=t pid={other} prio=120 target_cpu=000"),
            "tracing_mark_write: hello",
            "sys_enter: NR 0 (3, 0)",
            &format!(
                "sched_switch: prev_comm=t prev_pid={own} prev_prio=120 prev_state=S ==> \
                 next_comm=t next_pid={other} next_prio=120"
            ),
        ];
        for (step, event) in events.iter().enumerate() {
            writeln!(text, "t-{own} [000] {round}.{step:06}: {event}").unwrap();
        }
    }
    let scratch = Scratch::new();
    scratch.write("t", text);
    for view in ["events", "stacks", "syscalls", "functions", "latency"] {
        let script = format!("ulimit -d 24000; $HOLDUP report t --json --view {view}");
        let report = scratch.shell(&script).ok().json();
        assert!(!report["notes"].to_string().contains("not understood"), "{view}: {report}");
    }
}

#[test]
fn a_folder_may_hold_more_files_than_the_soft_limit() {
    let script = "mkdir d; for n in {1..40}; do echo 'a;b 1' > d/$n; done; ulimit -Sn 20; $HOLDUP report d -f";
    assert_eq!(Scratch::new().shell(script).ok().stdout, "a;b 40\n");
}
