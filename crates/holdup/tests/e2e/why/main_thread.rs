//! A process goes on when its main thread exits first, and when another thread calls exec.

use holdup_lab::{live, workload};
use serde_json::Value;

use super::{causes, list, number, sum, summaries, tracer};
use crate::attach::{Attached, Waiting};
use crate::run::{Run, passes_through};

fn launch(words: &[&str]) -> Run {
    Run::of(tracer("why", &["--json"]).args(["--", "chrt", "--rr", "1"]).args(words)).ok()
}

fn slept(report: &Value, wanted: impl Fn(&Value) -> bool) -> u64 {
    sum(causes(report).iter().filter(|cause| cause["kind"] == "timer" && wanted(cause)), "ns")
}

#[test]
fn the_time_after_an_exec_from_a_thread_is_the_processs() {
    if !live() {
        return;
    }
    let report = launch(&[&workload("exec-from-thread")]).json();
    let all = summaries(causes(&report));
    assert!(
        slept(&report, |cause| cause["via"] == serde_json::json!(["sleep"])) >= 299_000_000,
        "{all}"
    );
    let before = serde_json::json!(["exec-from-threa", "exec-from-threa"]);
    assert!(slept(&report, |cause| cause["via"] == before) >= 85_000_000, "{all}");
    let [main, former] = list(&report, "threads") else { panic!("{}", report["threads"]) };
    assert!(number(former, "wall_ns") + 300_000_000 <= number(main, "wall_ns"), "{former} {main}");
    assert_eq!(report["lost"], 0);
}

#[test]
fn a_main_thread_that_exits_first_stands_for_its_process() {
    if !live() {
        return;
    }
    let launched = launch(&[&workload("main-thread-exits"), "3", "alone"]);
    let mut process = Waiting::start("main-thread-exits", &["3"]);
    let stat = format!("/proc/{}/stat", process.pid());
    while !std::fs::read_to_string(&stat).unwrap().contains(") Z") {
        std::thread::yield_now();
    }
    let tracing = Attached::of(&mut tracer("why", &["--json", "-p", &process.pid()]));
    process.go();
    for report in [launched.json(), tracing.finish().ok().json()] {
        let resting = slept(&report, |cause| passes_through(&cause["stack"], &["rest"]));
        assert!(resting >= 297_000_000, "{}", summaries(causes(&report)));
        assert_eq!(report["subject"], report["threads"][0]["pid"]);
        assert_eq!((number(&report, "lost"), list(&report, "still_blocked").len()), (0, 0));
    }
}
