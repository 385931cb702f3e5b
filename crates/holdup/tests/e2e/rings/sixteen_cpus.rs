//! A machine that has more than one ring by default.

use std::process::Command;

use holdup_lab::{guest, truth, workload};

use super::{relay_comes_in_order, with_rings};
use crate::attach::Attached;
use crate::run::Run;
use crate::why::{causes, list, summaries, tracer};

#[test]
fn the_whole_system_is_traced_with_nothing_lost() {
    if !guest::any() {
        return;
    }
    for cpus_per_ring in [None, Some("1")] {
        let why = tracer("why", &["--json", "-a", "--thread", "runner-0"]);
        let tracing = Attached::of(&mut with_rings(why, cpus_per_ring));
        let relay = Run::of(Command::new(workload("relay")).arg("30")).ok();
        let report = tracing.interrupt().ok().json();
        assert_eq!(truth(&relay.stderr, "runners"), 16);
        assert_eq!(report["lost"], 0, "{}", report["notes"]);
        // A wakeup that came out of order would leave a wait without a cause.
        let causes = causes(&report);
        assert!(causes.iter().all(|cause| cause["kind"] != "unknown"), "{}", summaries(causes));
        // The baton comes from CPU 15, by way of every other.
        let is_through =
            |name: &str| causes.iter().any(|cause| list(cause, "via").contains(&name.into()));
        assert!(is_through("runner-15") && is_through("runner-7"), "{}", summaries(causes));
    }
}

#[test]
fn calls_on_sixteen_cpus_come_in_their_true_order() {
    if !guest::any() {
        return;
    }
    for cpus_per_ring in [None, Some("1")] {
        assert_eq!(relay_comes_in_order(cpus_per_ring, 30), 16);
    }
}
