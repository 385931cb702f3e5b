//! A deadlock in recordings, on the page, and at the gate.

use super::{Hung, assert_says, deadlocks};
use crate::outputs::page::{browse, can_browse};
use crate::record::path;
use crate::run::{Run, holdup, live_on_host};
use crate::why::tracer;

#[test]
fn a_recording_has_the_same_holders_and_a_deadlock_fails_any_gate() {
    if !live_on_host() {
        return;
    }
    let (hung, folder) = (Hung::planted(&["unread"]), tempfile::tempdir().unwrap());
    let [whole, last, json] =
        ["whole.holdup", "last.holdup", "live.json"].map(|name| path(&folder, name));
    let gated = hung.why(&["--fail-over", "10m", "-o", &whole, "-o", &json]);
    assert_eq!(gated.status, Some(3));
    assert_says(&gated.stderr, &["there is a deadlock"]);
    let live: serde_json::Value = serde_json::from_slice(&std::fs::read(json).unwrap()).unwrap();
    let read = holdup(&["report", &whole, "--json", "--fail-over", "10m"]);
    assert_eq!((read.status, deadlocks(&live)), (Some(3), vec![vec!["hangs", "child"]]));
    for key in ["deadlocks", "still_blocked", "holding"] {
        assert_eq!(read.json()[key], live[key]);
    }
    // Nothing is known of the holders at an earlier moment.
    assert!(
        deadlocks(&holdup(&["report", &whole, "--json", "--to", "0.05"]).ok().json()).is_empty()
    );

    let flags = [
        "-o",
        &last,
        "--last",
        "200ms",
        "--trigger",
        "50ms",
        "--no-arguments",
        "-p",
        &hung.pid.to_string(),
    ];
    Run::of(&mut tracer("record", &flags)).ok();
    let flight = holdup(&["report", &last, "--json"]).ok();
    assert_eq!(deadlocks(&flight.json()), deadlocks(&live));
    assert!(!flight.stdout.contains("\"command\""), "{}", flight.stdout);

    assert_eq!(Hung::planted(&["held"]).why(&["--fail-over", "10m"]).status, Some(0));
}

#[test]
fn the_page_starts_with_the_deadlock_and_folds_the_idle_threads() {
    if !can_browse() || !live_on_host() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let page = path(&folder, "deadlock.html");
    Hung::planted(&["cycle"]).why(&["-o", &page]).ok();
    browse(&[page]);
}
