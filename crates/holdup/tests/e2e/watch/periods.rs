//! What the tables and the recordings hold when all goes well.

use std::process::Command;

use holdup_lab::{truth, workload};

use super::*;
use crate::run::{assert_near, holdup};
use crate::why::{list, number};

#[test]
fn periods_have_no_gap_and_a_wait_across_them_goes_to_its_cause() {
    if !live_with_duckdb() {
        return;
    }
    let (folder, mut service) = (tempfile::tempdir().unwrap(), service());
    let mut watch = watch(&service, folder.path(), "--every 300ms --thread service");
    service.order("ask 1500");
    wait_for_a_whole_period(folder.path());
    watch.stop();
    let [gaps, planted, sums] = ask(
        folder.path(),
        [
            GAPS,
            "SELECT via, stack, ns FROM causes WHERE function = 'plant_behind' AND kind = 'timer' AND detail IS NULL",
            "SELECT sum(ns) AS charged, sum(ns) FILTER (idle) AS idle, (SELECT sum(period_ns) FROM periods) AS wall,
                 (SELECT arg_min(period_ns, time) FROM periods) AS first FROM causes",
        ],
    );
    assert!(number(&gaps[0], "periods") >= 6 && gaps[0]["gaps"] == 0, "{gaps:?}");
    let [row] = &planted[..] else { panic!("{planted:?}") };
    assert_eq!(list(row, "via"), ["service", "helper"]);
    assert!(list(row, "stack").contains(&"plant_behind".into()), "{row}");
    assert_near(number(row, "ns"), 1_500_000_000, 1);
    assert!(truth(&service.said(), "plant_behind") >= number(row, "ns"));
    // Only the moment between the start and the first look at the thread is nobody's.
    let (charged, wall) = (number(&sums[0], "charged"), number(&sums[0], "wall"));
    assert!(charged <= wall && wall - charged < 250_000_000, "{sums:?}");
    assert!(number(&sums[0], "idle") > 0, "{sums:?}");
}

#[test]
fn stalls_share_a_recording_and_a_storm_of_them_is_counted() {
    if !live_with_duckdb() {
        return;
    }
    let (folder, mut service) = (tempfile::tempdir().unwrap(), service());
    // No run lasts into a second period of this length, which would allow a second recording.
    let flags = "--every 100000000m --trigger 300ms --last 4s --max-recordings 1";
    let mut watch = watch(&service, folder.path(), flags);
    ["flush 20", "sleep 400", "ask 500"].into_iter().for_each(|order| service.order(order));
    watch.wait_for("saved to");
    (0..3).for_each(|_| service.order("sleep 400"));
    let log = watch.stop();

    let [recording] = &files(folder.path(), "holdup")[..] else { panic!("{log}") };
    let recording = recording.to_str().unwrap();
    let lines: Vec<_> = log.lines().filter(|line| line.ends_with(recording)).collect();
    assert_eq!(lines.len(), 2, "{log}");
    assert!(log.contains("helper slept on a timer in plant_behind"), "{log}");
    assert!(log.contains("service slept on a timer in plant_sleep"), "{log}");
    assert!(log.contains("3 more stalls in this period were not saved"), "{log}");
    let report = holdup(&["report", "--busy", "--min", "300ms", "--json", recording]).ok();
    assert_eq!(report.json()["stall_count"], 2);
    assert!(!report.stdout.contains("\"command\""), "{}", report.stdout);
    let [counts] = ask(folder.path(), ["SELECT stalls, unsaved_stalls FROM periods"]);
    assert_eq!(counts, [serde_json::json!({"stalls": 5, "unsaved_stalls": 3})]);
}

#[test]
fn a_stall_that_outlasts_the_window_is_saved_while_it_goes_on_and_counted_once() {
    if !live_with_duckdb() {
        return;
    }
    let (folder, mut service) = (tempfile::tempdir().unwrap(), service());
    let mut watch = watch(&service, folder.path(), "--trigger 400ms --last 800ms --within handle");
    service.order("ask 2500");
    watch.wait_for("helper slept on a timer in plant_behind");
    let log = watch.stop();
    assert_eq!(log.matches("has been stalled for").count(), 1, "{log}");
    assert!(log.contains(") stalled for 2."), "{log}");
    let [counts] = ask(folder.path(), ["SELECT sum(stalls) AS stalls FROM periods"]);
    assert_eq!(counts[0]["stalls"], 1);
}

#[test]
fn it_ends_with_a_launched_command_and_has_its_status() {
    if !live_with_duckdb() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new(HOLDUP);
    command
        .args(["watch", "--max-overhead", "100", "--every", "200ms", "--late", "--dir"])
        .arg(folder.path());
    // A cgroup can be read only while its process lives, so the command waits for holdup to catch up.
    let script = r#"echo sleep 200 | "$0" >/dev/null
        tables() { ls "$1"/*/* 2>/dev/null | wc -l; }
        before=$(tables "$1"); until [ "$(tables "$1")" -gt $((before + 2)) ]; do sleep 0.1; done
        exit 7"#;
    let run =
        Run::of(command.args(["--", "sh", "-c", script, &workload("service")]).arg(folder.path()));
    assert_eq!(run.status, Some(7), "{}", run.stderr);
    let [late] = ask(folder.path(), ["SELECT comm, cgroup FROM causes WHERE detail = 'late'"]);
    let own = fs::read_to_string("/proc/self/cgroup").unwrap();
    let own = own.lines().find_map(|line| line.strip_prefix("0::"));
    assert!(
        late.iter().any(|row| row["comm"] == "service" && row["cgroup"].as_str() == own),
        "{late:?}"
    );
}

#[test]
fn bad_arguments_are_refused_before_anything_is_traced() {
    if !holdup_lab::on_host() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let refuses = |flags: &[&str], phrase| {
        holdup(&[&["watch", "--dir", folder.path().to_str().unwrap()], flags].concat())
            .refused(2, phrase)
    };
    refuses(&[], "say what to trace");
    refuses(&["--every", "0s", "--", "true"], "--every must be at least");
    refuses(&["--keep", "1K", "--", "true"], "--keep must be at least");
    refuses(&["--trigger", "5s", "--", "true"], "three quarters of --last");
    let table = folder.path().join("sums.parquet");
    holdup(&["offwake", "-o", table.to_str().unwrap(), "--", "true"]).refused(2, "no causes");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}
