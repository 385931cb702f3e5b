//! What a latency is blamed on.

use serde_json::{Value, json};

use super::Scratch;
use crate::run::holdup;

fn report(text: &str) -> (String, Value) {
    let scratch = Scratch::new();
    let file = scratch.write("t", text);
    (holdup(&["report", &file]).ok().stdout, holdup(&["report", &file, "--json"]).ok().json())
}

#[test]
fn the_tracers_hook_is_never_blamed() {
    for (first, blamed) in [
        ("trace_hardirqs_off <-lock_bus", "lock_bus"),
        ("time_hardirqs_off <-trace_hardirqs_off_caller", "unlock_bus"),
    ] {
        let (text, _) = report(&format!(
            "# tracer: irqsoff
             # latency: 900 us, #5/5, CPU#0 | (M:preempt VP:0, KP:0, SP:0 HP:0 #P:1)
             #    | task: app-7 (uid:0 nice:0 policy:0 rt_prio:0)
             #  => started at: lock_bus
             #  => ended at:   unlock_bus
             app-7 0d..1    0us!: {first}
             app-7 0d..1  890us : step <-poll
             app-7 0d..1  895us : step <-poll
             app-7 0d..1  899us : unlock_bus <-poll
             app-7 0d..1  900us : trace_hardirqs_on <-unlock_bus"
        ));
        assert!(text.contains(&format!("Look first at {blamed}")), "{text}");
        assert!(!text.contains("hardirqs_off spun"), "{text}");
    }
}

#[test]
fn timerlats_noise_events_are_the_causes() {
    let (text, report) = report(
        "# tracer: timerlat
         hog-30 [001] d.h1. 4.000100: #1 context irq timer_latency 100000 ns
         hog-30 [001] dNh2. 4.000110: irq_noise: local_timer:236 start 4.000099000 duration 11000 ns
         hog-30 [001] dNs2. 4.000300: softirq_noise: NET_RX:3 start 4.000200000 duration 100000 ns
         hog-30 [001] d..3. 4.000990: thread_noise: hog:30 start 4.000100000 duration 780000 ns
         timerlat/1-9 [001] ..... 4.001000: #1 context thread timer_latency 1000000 ns",
    );
    let causes = json!([
        {"kind": "thread", "name": "hog", "pid": 30, "ns": 780_000},
        {"kind": "softirq", "name": "NET_RX", "ns": 100_000},
        {"kind": "irq", "name": "local_timer", "ns": 11_000},
    ]);
    assert_eq!((&report["noise"], &report["gaps"][0]["us"]), (&causes, &780.into()));
    assert!(text.contains("Look first at the thread hog (pid 30) (78%"), "{text}");
    assert!(text.contains("100 us   10%  before the timer's interrupt came"), "{text}");
}

#[test]
fn osnoises_longest_interruption_is_found_among_the_periods_noise() {
    let trace = |longest: u32, extra: &str| {
        format!(
            "# tracer: osnoise
             o-9 [001] d.h1. 4.100000: irq_noise: eth0:40 start 4.099970000 duration 30000 ns
             o-9 [001] d.h1. 4.200010: irq_noise: local_timer:236 start 4.200000000 duration 10000 ns
             k-5 [001] d..3. 4.200400: thread_noise: kworker/1:0:5 start 4.200011000 duration 389000 ns
             {extra}
             o-9 [001] ..... 5.000000: 1000000 500 99.95000 {longest} 0 0 2 0 1"
        )
    };
    let names = |text: String| {
        let causes = report(&text).1["noise"].as_array().cloned().unwrap_or_default();
        causes.iter().map(|cause| cause["name"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(names(trace(403, "")), ["kworker/1:0", "local_timer"]);
    // The longest is something else, of which no event tells.
    assert_eq!(names(trace(2000, "")), [""; 0]);
    let sample = "o-9 [001] ..... 4.900000: sample_threshold: start 4.899597000 duration 403000 ns interference 0";
    assert_eq!(names(trace(403, sample)), [""; 0]);
}
