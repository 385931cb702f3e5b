use holdup_model::{FileNote, Name};
use proptest::prelude::*;

use super::*;

/// Each record as `tid cpu time flags comm: body`.
fn summarise(text: &str) -> (Vec<String>, Loss) {
    let mut lines = Vec::new();
    let name = Name::from_bytes;
    let mut sink = |record: &Record<'_>| {
        let body = match record.body {
            Body::Function { function, args, caller } => {
                let caller = name(caller.unwrap_or_default().name);
                format!("{}({}) <-{caller}", name(function.name), name(args))
            }
            Body::Enter { function, depth, .. } => format!("{} {{ {depth:?}", name(function.name)),
            Body::Leaf { function, depth, duration, .. } => {
                format!("{}; {depth:?} {}", name(function.name), duration.unwrap_or_default().0)
            }
            Body::Exit { function, depth, duration } => {
                let function = name(function.unwrap_or_default().name);
                format!("}} {function} {depth:?} {}", duration.unwrap_or_default().0)
            }
            Body::Event(event) => format!("{} {}", name(event.name), name(&event.text())),
            Body::Stack { frames, .. } => {
                frames.iter().map(|frame| format!("{}<", name(frame.name))).collect()
            }
            Body::Print { text } => format!("print {}", name(text)),
            Body::Banner { prev, next, .. } => format!("{prev} => {next}"),
            Body::Wakeup(to) => format!("wake {} {}", to.next, name(to.next_comm)),
            other => format!("{other:?}"),
        };
        let Context { time, cpu, tid, comm, .. } = record.context;
        let (tid, cpu) = (tid.unwrap_or_default(), cpu.unwrap_or_default());
        lines.push(format!("{}-{tid} {cpu} {}: {body}", name(comm), time.unwrap_or_default().0));
    };
    let loss = read(&mut text.as_bytes(), &mut sink).unwrap();
    (lines, loss)
}

#[track_caller]
fn reads(text: &str, expected: &[&str]) {
    let (lines, loss) = summarise(text);
    assert_eq!(lines, expected, "{text}");
    assert_eq!(loss, Loss::default(), "{text}");
}

#[test]
fn every_context_layout_gives_the_same_record() {
    for line in [
        "     a-1 [002] y-70      [001] d.h1.   0.000250: f <-g",
        "a-1 [002] y-70 (  70) [001] d.h1 0.000250: f+0x1/0x8 [m] <-g+0x2/0x9",
        "a-1 [002] y-70 (-----) [001] 0.000250000: function:    f <-- g",
        "a-1 [002] y-70   1dn.h511  250us!: f (g)",
        "> [ 12.5] a-1 [002] y-70   1d..1  250us : f() <-g\r",
        "a-1 [002] y  70  1 1 00000000 00000002 [06b40626] 0.250ms (+0.913ms): f <-g",
    ] {
        reads(line, &["a-1 [002] y-70 1 250000: f() <-g"]);
    }
}

#[test]
fn graph_columns_are_all_optional() {
    reads(" 1) + 12.5 us   |    f();", &["-0 1 0: f; Some(1) 12500"]);
    reads("# 1200.5 us |  } /* f = -22 */", &["-0 0 0: } f Some(0) 1200500"]);
    reads("1000131 us |  } /* ret=0x0 */", &["-0 0 0: }  Some(0) 1000131000"]);
    reads(" 1) | f(a=1) {", &["-0 1 0: f { None"]);
    reads(
        "  7 us |   1)  a|b-9 |  d..1. |   0.100 us    |  f [m](); /* = 0x0 */",
        &["a|b-9 1 7000: f; Some(0) 100"],
    );
    reads("2.5 |   1)  sh-9 |       |  /* B|1|x */", &["sh-9 1 2500000000: print B|1|x"]);
    reads(" 1)   ==========> |", &["-0 1 0: InterruptEntry"]);
    reads(" ---\n 1)  a-1  =>  <...>-2\n ---", &["-0 1 0: 1 => 2"]);
    reads("a-1 [000] 1.0: funcgraph_exit: + 36.3 us |  }", &["a-1 0 1000000000: }  Some(0) 36300"]);
    reads("a-1 [007] d..4. 0.1:  7)    |    f() {", &["a-1 7 100000000: f { Some(1)"]);
}

#[test]
fn stacks_and_wrapped_lines_join_their_record() {
    reads(
        "> a-1 0d..1 1us : <stack trace>\n> => f\n>\n> => g (ffff1)\n> a-1 0d..1 2us : e: k=1\n> l=2",
        &["a-1 0 1000: f<g<", "a-1 0 2000: e k=1 l=2"],
    );
}

#[test]
fn other_spellings_get_the_kernels_field_names() {
    for (body, expected) in [
        (
            "sched_switch: k/u3:1:51 [120] R ==> b:2 [9] Latency: 4.9 usecs",
            "sched_switch prev_comm=k/u3:1 prev_pid=51 prev_prio=120 prev_state=R ==> \
             next_comm=b next_pid=2 next_prio=9",
        ),
        ("sched_wakeup: b:2 [120] CPU:001", "sched_wakeup comm=b pid=2 prio=120 target_cpu=001"),
        ("#3 context thread timer_latency 80 ns", "timerlat seqnum=3 context=1 timer_latency=80"),
        ("sys_read -> 0xfffffffffffffffe", "sys_exit_read ret=-2"),
        ("sys_getpid()", "sys_enter_getpid "),
        ("sys_exit: NR 0 = 5", "sys_exit id=0 ret=5"),
        ("   0:120:R   + [003]   312:100:R k/3:1H", "wake 312 k/3:1H"),
    ] {
        reads(&format!("a-1 [000] 0.0: {body}"), &[&format!("a-1 0 0: {expected}")]);
    }
}

#[test]
fn what_is_missing_is_counted() {
    let text = "Hello,\n# entries-in-buffer/entries-written: 1/11 #P:2\nCPU:1 [LOST 5 EVENTS]\nBye";
    let (lines, loss) = summarise(text);
    assert_eq!((lines.len(), loss.events), (1, 15));
    assert_eq!(
        loss.notes[1],
        FileNote::LinesNotUnderstood { count: 2, number: 1, line: "Hello,".into() }.into()
    );
}

const CALL: &str = concat!(
    r"( {0,4}[0-9]{1,11}\.[0-9]{5,6} \|  )?( [0-9]|[0-9]{1,3})\)(    sh-1[23]      \|)?(  [d.x]\.\.1\. \|)?",
    r"( {15}|   [0-9]\.[0-9]{3} us    | [+!] [0-9]{2,4}\.[0-9]{1,3} us {1,3})\|",
    r"[ \t]? {0,20}(\}|\} /\* f \*/|[a-z_.]{0,40}( \[m\])?\(a?\)(;| \{))"
);

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// A byte order mark keeps a line off the short cut for plain calls.
    #[test]
    fn a_call_reads_the_same_by_the_short_cut(lines in prop::collection::vec(CALL, 1..20)) {
        let text = |start| lines.iter().fold("# tracer: function_graph".to_owned(), |text, line| text + start + line);
        prop_assert_eq!(summarise(&text("\n")).0, summarise(&text("\n\u{feff}")).0);
    }

    #[test]
    fn any_thread_name_is_read_back(comm in "[a-z][ -~]{0,13}[!-~]", tid in 0u32..4_194_304) {
        let line = format!("{comm:>16}-{tid:<7} [003] d..2. 5.000001: f <-g");
        prop_assert_eq!(summarise(&line).0, [format!("{comm}-{tid} 3 5000001000: f() <-g")]);
    }
}
