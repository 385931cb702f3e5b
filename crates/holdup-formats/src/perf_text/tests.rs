use holdup_model::Name;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::{Callers, NamedFrame};

fn records(text: &str) -> Vec<String> {
    let mut lines = Vec::new();
    let name = Name::from_bytes;
    let names = |places: &[NamedFrame<'_>]| {
        places.iter().map(|at| format!("{}<", name(at.place.name))).collect::<String>()
    };
    let mut sink = |record: &Record<'_>| {
        let Context { time, tid, comm, .. } = record.context;
        let who =
            format!("{}/{} {:?}", name(comm), tid.unwrap_or_default(), time.map(|time| time.0));
        lines.push(match record.body {
            Body::Callers(Callers::Named { kernel, user }) => {
                format!("{}|{}", names(kernel), names(user))
            }
            Body::Sample { name: event, period } => format!("{who} {} {period:?}", name(event)),
            Body::Event(event) => format!("{who} {} {}", name(event.name), name(&event.text())),
            Body::Syscalls { name: call, calls, errors, time, .. } => {
                format!("{who} {} {calls} {errors} {}", name(call), time.unwrap_or_default().0)
            }
            other => format!("{other:?}"),
        });
    };
    assert_eq!(read(&mut text.as_bytes(), &mut sink).unwrap().notes, []);
    lines
}

#[test]
fn perf_script_has_samples_tracepoints_and_aggregates() {
    let text = "# header\nmy app 2 7/8 [001] 0.000001: 250 cycles:u: \n\
        \tffffffff81 lock (inlined)\n\tffffffff81 read+0x1 ([kernel.kallsyms])\n\
        \t4f0 f<(x)1> (int) (/bin/a (deleted))\n\n\
        sh 9 18446744069.414584: 5 offcpu-time: 7f wait4+0x17 (/lib/c.so)\n\
        sh 9 [000] 0.000002: sched:sched_wakeup: b:2 [120]<CANT FIND FIELD success> CPU:002";
    let expected = [
        "my app 2/8 Some(1000) cycles:u Some(250)",
        "lock<read<|f<(x)1> (int)<",
        "sh/9 None offcpu-time Some(5)",
        "|wait4<",
        "sh/9 Some(2000) sched_wakeup comm=b pid=2 prio=120 target_cpu=002",
    ];
    assert_eq!(records(text), expected);
}

#[test]
fn a_sample_without_a_time_or_frames_counts_wherever_it_stands() {
    let frames = "\t            11d9 work\n\t            1200 main\n";
    let layouts = [
        ["app         20 page-faults: ", "app         20 cycles: "],
        ["app ", "sh "],
        ["      7 ", "      8 "],
    ];
    for [one, other] in layouts {
        let samples = [(one, ""), (other, ""), (one, frames), (other, frames)];
        let read = |order: [usize; 4]| {
            let text = order.map(|at| format!("{}\n{}\n", samples[at].0, samples[at].1)).concat();
            let mut found = records(&text);
            found.sort();
            found
        };
        let expected = read([2, 0, 3, 1]);
        assert_eq!(expected.len(), 6, "{expected:?}");
        assert_eq!(expected.iter().filter(|it| *it == "|work<main<").count(), 2);
        for order in [[0, 1, 2, 3], [1, 2, 0, 3], [2, 1, 3, 0], [2, 3, 0, 1]] {
            assert_eq!(read(order), expected, "{one} {order:?}");
        }
    }
}

#[test]
fn a_line_that_no_sample_resembles_is_not_understood() {
    let text = "hello\n\napp\n\t            11d9 work\n\n$ perf script, and a long remark\n\nbye\n";
    let notes = read(&mut text.as_bytes(), &mut |_: &Record<'_>| {}).unwrap().notes;
    let first = FileNote::LinesNotUnderstood { count: 3, number: 1, line: "hello".into() };
    assert_eq!(notes, [first.into()]);
}

#[test]
fn perf_trace_counts_an_interrupted_call_once() {
    let text = "0.001 (         ): a/b c/5 read(fd: 3) ...\n\
        0.002 ( 0.5 ms): x/6 open(name: \"a = 1\") = -1 ENOENT (No such file)\nmain (/bin/x)\n\
        0.001 ( 2.0 ms): a/b c/5  ... [continued]: read()) = 1\n\
        0.003 sched:sched_switch(prev_comm: \"a, b\", prev_prio: 1, next_comm: \"c\", next_prio: 2)\n\
        Summary of events:\nx (6), 2 events, 50.0%\nsyscall calls errors total\nread 1 0 2.000 2.0 0.00%";
    let expected = [
        "x/6 Some(2000) open 1 1 500000",
        "|main<",
        "a/b c/5 Some(1000) read 1 0 2000000",
        "/0 Some(3000) sched_switch prev_comm=a, b prev_pid=0 prev_prio=1 prev_state=0 ==> next_comm=c next_pid=0 next_prio=2",
    ];
    assert_eq!(records(text), expected);
    assert_eq!(
        records("syscall calls errors total\nread 9 2 1.500 0.1 3.00%"),
        ["/0 None read 9 2 1500000"]
    );
}

const PIECES: [&str; 24] = [
    "\n",
    "\n\t",
    "\n\n",
    " ",
    "           ",
    "app",
    "7",
    "7/8",
    "[001]",
    "1.000000:",
    "cycles:",
    "a:b:",
    ":",
    "(",
    ")",
    "(/x)",
    "(cookie)",
    "ffffffff81000010",
    "f+0x1",
    "a.c:3",
    "\0",
    "é",
    "DEFERRED CALLCHAIN [cookie: 7]",
    "read(",
];

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 3000, ..ProptestConfig::default() })]

    #[test]
    fn no_text_gives_frames_without_an_event(pieces in prop::collection::vec((prop::sample::select(&PIECES[..]), any::<bool>()), 0..24)) {
        let text: String = pieces.iter().flat_map(|&(piece, spaced)| [piece, if spaced { " " } else { "" }]).collect();
        let mut has_event = false;
        let mut sink = |record: &Record<'_>| match record.body {
            Body::Callers(Callers::Named { .. }) => assert!(std::mem::take(&mut has_event)),
            Body::Callers(_) => {}
            _ => has_event = true,
        };
        read(&mut text.as_bytes(), &mut sink).unwrap();
        let _ = crate::detect(text.as_bytes());
    }
}
