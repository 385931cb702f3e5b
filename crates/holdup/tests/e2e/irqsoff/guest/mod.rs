//! Live runs against planted sections.

mod state;
mod timer;
mod tracer;

use holdup_lab::{truth, workload};
use serde_json::Value;

use crate::run::{Run, assert_near, holdup};

fn irqsoff(flags: &str, command: &[&str]) -> Run {
    let mut args: Vec<_> = ["irqsoff"].into_iter().chain(flags.split_whitespace()).collect();
    args.extend(command.first().map(|_| "--"));
    holdup(&[&args, command].concat())
}

/// Runs `workloads/sections.c` with these arguments.
fn planted(flags: &str, orders: &[&str]) -> Run {
    irqsoff(&format!("--json {flags}"), &[&[workload("sections").as_str()], orders].concat())
}

/// How many sections the report puts in this function.
fn count_in(report: &Value, function: &str) -> u64 {
    let sites = report["sites"].as_array().unwrap().iter();
    let there = sites.filter(|site| site["started_at"] == function || site["ended_at"] == function);
    there.map(|site| site["count"].as_u64().unwrap()).sum()
}

/// The threshold keeps each of the 20 within 5% from below, and the worst does from above. A pause of
/// the emulator can delay a wakeup into its section, so with `-w` only their mean is bound from below.
#[track_caller]
fn finds_20_of_20(flags: &str, orders: &[&str], function: &str) -> Value {
    let threshold = if orders[0] == "-w" { "100ms" } else { "190ms" };
    let run =
        planted(&format!("--threshold {threshold} {flags}"), &[orders, &["20"]].concat()).ok();
    let report = run.json();
    assert_eq!(count_in(&report, function), 20, "{report}");
    assert_near(report["sites"][0]["total_us"].as_u64().unwrap() / 20, 200_000, 5);
    assert_near(report["latency_us"].as_u64().unwrap(), truth(&run.stderr, "longest") / 1000, 5);
    assert_eq!((&report["holder"], &report["lost"]), (&function.into(), &0.into()), "{report}");
    report
}

#[track_caller]
fn the_maximum_hides_nothing(flags: &str) {
    let run =
        planted(&format!("--threshold 15ms {flags}"), &["irqs 80000", "1", "irqs2 20000", "10"]);
    let report = run.ok().json();
    let counts = ["plant_irqs_off", "plant_irqs_off_elsewhere"].map(|name| count_in(&report, name));
    assert_eq!(counts, [1, 10], "{report}");
    let total = |key: &str| {
        report[key].as_array().unwrap().iter().map(|row| row["count"].as_u64()).sum::<Option<u64>>()
    };
    assert_eq!(total("histogram"), total("sites"));
}
