//! Stacks in text and in perf.data: none is taken for whole when it is not, or for what it is not.

use super::{Scratch, view};
use crate::run::{functions, holdup};

/// The folded lines, in the order of their text.
#[track_caller]
fn folded(content: impl AsRef<[u8]>) -> Vec<String> {
    let scratch = Scratch::new();
    let run = holdup(&["report", &scratch.write("t", content), "-f"]).ok();
    let mut lines: Vec<_> = run.stdout.lines().map(String::from).collect();
    lines.sort();
    lines
}

#[test]
fn a_line_that_is_not_understood_leaves_a_mark_in_its_stack() {
    let perf = |frames: &str| format!("app 7 1.000000: cycles:\n{frames}");
    let (leaf, main) = ("\t1130 leaf (/app)\n", "\t1150 main (/app)\n");
    assert_eq!(folded(perf(&format!("{leaf}what?\n{main}"))), ["app;main;[stack cut];leaf 1"]);
    assert_eq!(folded(perf(&format!("{leaf}what?\n"))), ["app;[stack cut];leaf 1"]);
    assert_eq!(folded(perf(&format!("{leaf}[...]\n"))), ["app;[stack cut];leaf 1"]);
    assert_eq!(folded(perf(&format!("{leaf}{main}\n200 of them, why?\n"))), ["app;main;leaf 1"]);

    let ftrace = |frames: &str| format!("app-7 [000] 1.0: <stack trace>\n => leaf\n{frames}");
    assert_eq!(folded(ftrace("what now?\n => main\n")), ["app;main;[stack cut];leaf 1"]);
    assert_eq!(folded(ftrace("[...]\n")), ["app;[stack cut];leaf 1"]);
    assert_eq!(folded(ftrace("\nAny ideas?\n")), ["app;leaf 1"]);

    for odd in ["what now?", "[...]"] {
        let bcc = format!("schedule\n{odd}\nmain\n- app (7)\n5\n");
        assert_eq!(folded(bcc), ["app;main;[stack cut];schedule 5"]);
    }
    let scratch = Scratch::new();
    let cut = scratch.write("t", perf(&format!("{leaf}what?\n")));
    assert_eq!(view(&cut, "stacks")["whole_share"], 0.0);
}

#[test]
fn a_frame_may_be_in_any_module_and_have_a_source_line() {
    let text = "app 7 1.000000: cycles:
\tffffffffc0001230 bpf_prog_ab_filter+0x30 (bpf_prog_ab_filter)
  bpf_prog_ab_filter[1230]
\t            1130 inner+0x4
  app.h:3 (inlined)
\t            1130 main+0x9 (/opt/app+0x1130)
  app.c:9
";
    let scratch = Scratch::new();
    let report = view(&scratch.write("t", text), "stacks");
    let stack = &report["stacks"][0]["stack"];
    assert_eq!(functions(stack), ["main", "inner", "bpf_prog_ab_filter"]);
    assert_eq!((&stack[0]["line"], &stack[1]["file"]), (&9.into(), &"app.h".into()));
    assert_eq!((&stack[2]["kernel"], &report["notes"]), (&true.into(), &serde_json::json!([])));
}

#[test]
fn stacks_that_follow_no_event_are_counted() {
    let stack = "app-7 [000] 1.0: <stack trace>\n => inner\n => outer\n";
    let scratch = Scratch::new();
    let report = holdup(&["report", &scratch.write("t", stack.repeat(3)), "--json"]).ok().json();
    assert_eq!((&report["kind"], &report["total"]), (&"stacks".into(), &3.into()));
    assert_eq!(folded(stack.repeat(3)), ["app;outer;inner 3"]);
}

#[test]
fn counts_are_not_taken_for_time() {
    let scratch = Scratch::new();
    let sleeper = "    schedule\n    main\n    -                app (7)\n        9\n";
    let runner = sleeper.replace("schedule", "work");
    for (text, unit, total) in [
        ("Tracing 1 functions for \"schedule\"...\nschedule\nnap\n9\n".into(), "count", 9),
        ("  schedule\n  nap\n    app [7]\n    9\n".into(), "count", 9),
        ("  schedule\n  nap\n    9\n".into(), "count", 9),
        (format!("Sampling at 49 Hertz of all threads\n{sleeper}"), "count", 9),
        (format!("{sleeper}{runner}{runner}"), "count", 27),
        (format!("Tracing off-CPU time (us) of all threads\n{runner}"), "us", 9),
        ("app;read 3\napp;write 14.5\napp;poll 2.5\n".into(), "count", 20),
        ("app;read 0.003\napp;write 1.4e-2\n".into(), "count", 17),
    ] {
        let report = view(&scratch.write("t", &text), "stacks");
        assert_eq!((&report["unit"], &report["total"]), (&unit.into(), &total.into()), "{text}");
    }
    assert_eq!(folded("  schedule\n  nap\n    9\n"), ["[unknown];nap;schedule 9"]);
}

#[test]
fn deferred_frames_in_text_join_every_sample_that_waits_for_them() {
    let sample = |cookie| {
        format!(
            "app 7 1.000000: cycles:\n\tffffffff81000010 read ([kernel.kallsyms])\n\t{cookie} (cookie) ([unknown])\n\n"
        )
    };
    let others = "other 8 1.000001: cycles:\n\t1130 spin (/other)\n\n".repeat(5000);
    let deferred = "app 7 1.000002: DEFERRED CALLCHAIN [cookie: b06]\n\t1130 main (/app)\n\n";
    assert_eq!(
        folded([&sample("b06"), &sample("b06"), &others, deferred, &sample("b07")].concat()),
        ["app;[stack lost];read 1", "app;main;read 2", "other;spin 5000"]
    );
}

/// perf.data as it comes from a pipe: one event with a thread, a time and a call chain.
fn piped(records: &[(u32, Vec<u64>)]) -> Vec<u8> {
    let (tid_time_chain, sample_id_all) = (1 << 1 | 1 << 2 | 1 << 5, 1 << 18);
    let attr = (64, vec![64 << 32, 0, 1, tid_time_chain, 0, sample_id_all, 0, 0]);
    let mut words = vec![u64::from_le_bytes(*b"PERFILE2"), 16];
    for (kind, body) in [&attr].into_iter().chain(records) {
        words.push(u64::from(*kind) | (8 + 8 * body.len() as u64) << 48);
        words.extend(body);
    }
    words.into_iter().flat_map(u64::to_le_bytes).collect()
}

const THREAD: u64 = 7 << 32 | 7;

#[test]
fn deferred_frames_in_perf_data_join_their_sample() {
    let [kernel, deferred] = [-128i64, -640].map(|context| context as u64);
    let sample =
        |time, cookie| (9, vec![THREAD, time, 4, kernel, 0xffff_ffff_8100_0010, deferred, cookie]);
    let frames = (22, vec![0xb06, 2, 0x1130, 0x1150, THREAD, 2]);
    let scratch = Scratch::new();
    let file = scratch.write("p", piped(&[sample(1, 0xb06), frames, sample(3, 0xb07)]));
    let report = view(&file, "stacks");
    let stacks = report["stacks"].as_array().unwrap().iter().map(|row| functions(&row["stack"]));
    let mut shapes: Vec<_> =
        stacks.map(|stack| (stack.len(), stack[0] == "[stack lost]")).collect();
    shapes.sort();
    assert_eq!((shapes, &report["whole_share"]), (vec![(2, true), (3, false)], &0.5.into()));
}

#[test]
fn perfs_messages_after_a_pipes_records_end_them() {
    let whole = piped(&[1, 2].map(|time| (9, vec![THREAD, time, 1, 0x1130])));
    let scratch = Scratch::new();
    for (length, samples) in [(whole.len(), 2), (whole.len() - 12, 1)] {
        let messages = b"[ perf record: Woken up 1 times to write data ]\n";
        let report = view(&scratch.write("p", [&whole[..length], messages].concat()), "events");
        assert_eq!(report["events"][0]["count"], samples);
        assert!(report["notes"][0].to_string().contains("cut short"), "{report}");
    }
}
