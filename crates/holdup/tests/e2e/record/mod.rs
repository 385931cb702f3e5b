//! `holdup record`, and `holdup report` on its files.

mod names;

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use holdup_lab::{live, on_host, truth, workload};
use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::attach::{Attached, Waiting};
use crate::run::{HOLDUP, Run, assert_near, holdup, passes_through};
use crate::why::{Server, alone, causes, list, number, stalls, sum, summaries, tracer};

const NOBODY: u32 = 65534;
/// `stalls chain`, recorded in the first version of the format.
pub const VERSION_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/record/v1.holdup");
/// `conditions sliced`, recorded in the second version.
const VERSION_2: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/record/v2.holdup");

pub fn path(folder: &TempDir, name: &str) -> String {
    folder.path().join(name).display().to_string()
}

pub fn record(file: &str, flags: &[&str], command: &[String]) -> Run {
    let _alone = alone();
    Run::of(tracer("record", &["-o", file]).args(flags).arg("--").args(command)).ok()
}

fn report(arguments: &[&str]) -> Value {
    holdup(&[&["report", "--json"], arguments].concat()).ok().json()
}

fn is_cut(report: &Value) -> bool {
    list(report, "notes")
        .iter()
        .any(|note| note.as_str().unwrap().starts_with("The recording is cut"))
}

#[test]
fn a_recording_gives_the_live_answers_to_another_user_without_the_program() {
    if !live() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
    let [program, reader, file] =
        ["stalls", "holdup", "run.holdup"].map(|name| path(&folder, name));
    for (from, to) in [(&workload("stalls")[..], &program), (HOLDUP, &reader)] {
        // Not from this process, whose other threads would inherit the open file and make it busy.
        Run::of(Command::new("cp").args([from, to])).ok();
    }
    let mut command = tracer("why", &["--json", "-o", &file]);
    command.env("SUDO_UID", NOBODY.to_string()).env("SUDO_GID", NOBODY.to_string());
    let live = Run::of(command.args(["--", &program, "mutex"])).ok().json();
    fs::remove_file(&program).unwrap();
    let saved = fs::metadata(&file).unwrap();
    assert_eq!((saved.uid(), saved.mode() & 0o777), (NOBODY, 0o600));
    let read =
        Run::of(Command::new(reader).args(["report", "--json", &file]).uid(NOBODY).gid(NOBODY));
    assert_eq!(read.ok().json(), live);
    assert!(causes(&live).iter().any(|cause| passes_through(&cause["stack"], &["rebuild_index"])));
}

#[test]
fn the_first_version_stays_readable_with_every_view_and_window() {
    let whole = report(&[VERSION_1]);
    let cause = &causes(&whole)[0];
    assert_eq!(cause["via"], serde_json::json!(["stalls", "middle", "sleeper"]));
    // These are the times that the first release gave.
    let times = ["wall_ns", "running_ns", "runnable_ns", "blocked_ns"]
        .map(|key| number(&whole["threads"][0], key));
    assert_eq!(times, [801_030_989, 103_286_732, 245_157_752, 452_586_505]);
    assert_eq!(number(cause, "ns"), 399_103_916);

    let part = report(&[VERSION_1, "--from", "0.6", "--to", "700ms"]);
    assert_eq!((number(&part, "total_ns"), &causes(&part)[0]["via"]), (100_000_000, &cause["via"]));
    holdup(&["report", VERSION_1, "--from", "60"]).refused(1, "the trace runs from 0");

    let waits = report(&[VERSION_1, "--view", "stacks"]);
    let relayed = list(&waits, "stacks")
        .iter()
        .filter(|row| row["comm"] == "middle" && row["waker"]["comm"] == "sleeper");
    assert!(relayed.clone().all(|row| passes_through(&row["waker"]["stack"], &["nap"])));
    assert!(relayed.count() > 0);

    let twice = report(&[VERSION_1, VERSION_1]);
    assert_eq!(number(&causes(&twice)[0], "ns"), 2 * number(cause, "ns"));
}

#[test]
fn the_second_version_stays_readable_with_its_objects_and_timers() {
    assert_eq!(fs::read(VERSION_2).unwrap()[8], 2);
    let whole = report(&[VERSION_2]);
    let cause = &causes(&whole)[0];
    assert!(cause["inferred"] == true && passes_through(&cause["stack"], &["real_cause"]));
    assert_eq!(
        cause["chain"][0]["on"],
        serde_json::json!({ "kind": "condition", "name": "ready" })
    );
    assert_eq!(cause["chain"][0]["command"], "./conditions sliced");
    assert_near(number(cause, "ns"), 640_000_000, 1);
    assert!(causes(&report(&[VERSION_2, "--late"])).iter().any(|cause| cause["detail"] == "late"));
    assert!(report(&[VERSION_2, "--view", "syscalls"]).to_string().contains("clock_nanosleep"));
}

#[test]
fn a_recording_that_was_killed_opens_and_says_so() {
    if !live() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let file = path(&folder, "killed.holdup");
    let (hung, _) = Server::start(&stalls(&["hang"]));
    let recording = Attached::of(&mut tracer("record", &["-o", &file, "-p", &hung.pid()]));
    let has_events = || {
        std::thread::sleep(Duration::from_millis(100));
        holdup(&["report", &file]).status == Some(0)
    };
    assert!((0..300).any(|_| has_events()));
    recording.signal(Signal::KILL);
    assert_eq!(recording.finish().status, None);
    let report = report(&[&file]);
    assert!(is_cut(&report), "{report}");
    assert!(passes_through(&causes(&report)[0]["stack"], &["main", "look_up"]), "{report}");
}

#[test]
fn a_full_disk_is_an_error_and_leaves_what_was_written() {
    if !on_host() || !live() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let script = r#"mkdir small && mount -t tmpfs -o size=1500k none small || exit
        "$0" record -o small/run.holdup -- "$1" 1000000; echo "status $?"; cp small/run.holdup ."#;
    let mut command = Command::new("unshare");
    command
        .args(["--mount", "sh", "-c", script, HOLDUP, &workload("pingpong")])
        .current_dir(&folder);
    let _alone = alone();
    let run = Run::of(&mut command).ok();
    assert!(
        run.stdout.ends_with("status 1\n") && run.stderr.contains("No space left"),
        "{}",
        run.stderr
    );
    let report = report(&[&path(&folder, "run.holdup")]);
    assert!(is_cut(&report) && !causes(&report).is_empty(), "{report}");
}

#[test]
fn a_storm_of_switches_is_recorded_whole_in_a_few_bytes_each() {
    if !on_host() || !live() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let file = path(&folder, "storm.holdup");
    let switches =
        truth(&record(&file, &[], &[workload("pingpong"), "100000".into()]).stderr, "switches");
    assert!(fs::metadata(&file).unwrap().len() <= 16 * switches);
    let waits = report(&[&file, "--view", "stacks"]);
    assert_eq!(waits["lost"], 0);
    assert_near(sum(list(&waits, "stacks"), "count"), switches, 1);
}

#[test]
fn the_flight_recorder_saves_the_window_around_a_stall() {
    if !live() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let file = path(&folder, "flight.holdup");
    let flags = ["--last", "2s", "--trigger", "150ms", "--within", "handle_request"];
    let run = record(&file, &flags, &stalls(&["pool", "1000000"]));
    assert!(run.stderr.contains("worker (tid"), "{}", run.stderr);
    let stall = &report(&[&file, "--within", "handle_request"])["stalls"][0];
    assert!(passes_through(&stall["causes"][0]["stack"], &["flush_log"]), "{stall}");

    record(&file, &["--last", "100ms"], &stalls(&["pool", "60"]));
    let last = report(&[&file]);
    assert_eq!(number(&last, "end_ns") - number(&last, "start_ns"), 100_000_000);
    assert_eq!(
        list(&last, "threads").iter().filter(|thread| thread["comm"] == "worker").count(),
        4
    );
    assert!(!is_cut(&last));
}

#[test]
fn a_stall_that_is_noticed_late_is_still_in_the_window() {
    if !on_host() || !live() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let file = path(&folder, "late.holdup");
    let mut pool = Waiting::start("stalls", &["pool", "1000000"]);
    let flags = ["--last", "1s", "--trigger", "190ms", "--within", "flush_log", "-p", &pool.pid()];
    let recording = Attached::of(tracer("record", &flags).args(["-o", &file]));
    recording.signal(Signal::STOP);
    pool.go();
    std::thread::sleep(Duration::from_secs(3));
    recording.signal(Signal::CONT);
    recording.finish().ok();
    assert!(number(&report(&[&file, "--within", "flush_log"])["stalls"][0], "ns") >= 190_000_000);
}

#[test]
fn the_trigger_names_its_thread_and_owns_up_to_a_name_that_matches_none() {
    if !on_host() || !live() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    for (thread, said) in [("sleep", "holdup: sleep (tid"), ("slep", "could not fire")] {
        let flags = ["--last", "9s", "--trigger", "50ms", "--thread", thread];
        let run = record(&path(&folder, "r.holdup"), &flags, &["sleep".into(), "0.3".into()]);
        assert!(run.stderr.contains(said), "{}", run.stderr);
    }
}

#[test]
fn system_calls_are_saved_on_request_with_their_stacks() {
    if !live() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let [file, folded] = ["calls.holdup", "calls.folded"].map(|name| path(&folder, name));
    let run = record(&file, &["--syscalls"], &stalls(&["holders"]));
    let calls = report(&[&file, "--view", "syscalls", "-o", &folded]);
    let sleeps =
        list(&calls, "syscalls").iter().find(|call| call["name"] == "clock_nanosleep").unwrap();
    assert_eq!((number(sleeps, "calls"), number(sleeps, "errors")), (3, 0));
    assert_near(
        number(sleeps, "total_ns"),
        truth(&run.stderr, "first") + truth(&run.stderr, "second") + 30_000_000,
        10,
    );
    assert!(fs::read_to_string(folded).unwrap().contains(";named;first_turn;"));
    let why = report(&[&file]);
    let is_the_sleep = |cause: &Value| {
        cause["kind"] == "timer" && passes_through(&cause["stack"], &["first_turn"])
    };
    assert!(causes(&why).iter().any(is_the_sleep), "{}", summaries(causes(&why)));
    holdup(&["report", VERSION_1, "--view", "syscalls"]).refused(1, "--syscalls");
}

#[test]
fn mistakes_are_refused_before_anything_is_traced() {
    let run = |flags: &[&str]| holdup(&[&["record"], flags, &["--", "true"]].concat());
    run(&["-o", "x.html"]).refused(2, "only .holdup");
    run(&["-o", "x.holdup", "--last", "1s", "--trigger", "2s"]).refused(2, "--last must be longer");
    assert!(!Path::new("x.holdup").exists());
}
