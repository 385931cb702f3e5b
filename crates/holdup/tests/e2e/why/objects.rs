//! What each wait is on, and the command line of the waiter.

use std::fs;

use holdup_lab::{live, truth, workload};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{causes, list, tracer};
use crate::attach::{Attached, Waiting};
use crate::record::path;
use crate::run::{Run, holdup};

/// For each thread of `objects`: the kind and the name of its object, and whether that is known
/// before the wait has ended.
fn planted(folder: &TempDir, stderr: &str) -> Vec<(&'static str, &'static str, String, bool)> {
    let (port, file) = (truth(stderr, "port"), |name| path(folder, name));
    vec![
        ("pipe", "pipe", format!("pipe:[{}]", truth(stderr, "pipe")), true),
        ("fifo", "pipe", file("fifo"), true),
        ("open", "pipe", "unopened".into(), true),
        ("flock", "file", file("locked"), true),
        ("tcp", "socket", format!("127.0.0.1:{port}"), true),
        ("accept", "socket", format!("127.0.0.1:{port}"), true),
        ("unix", "socket", "server.sock".into(), true),
        ("poll", "pipe", file("polled"), false),
        ("poll_one", "pipe", file("alone"), true),
        ("select", "pipe", file("selected"), false),
        ("epoll", "pipe", file("epolled"), false),
        ("mutex", "lock", "index_mutex".into(), true),
        ("member", "lock", "cache+0x80".into(), true),
        ("shared", "lock", file("mutex") + "+0x40", true),
        ("condition", "condition", "work_ready".into(), true),
        ("child", "child", format!("forked (pid {})", truth(stderr, "child")), false),
    ]
}

/// What the thread itself waited on for longest.
fn object_of(recording: &str, thread: &str) -> Value {
    let report = holdup(&["report", "--json", recording, "--thread", thread]).ok().json();
    let on = &causes(&report)[0]["chain"][0]["on"];
    json!({ "kind": on["kind"], "name": on["name"] })
}

fn check_ended_waits(recording: &str, folder: &TempDir, stderr: &str) {
    for (thread, kind, name, _) in planted(folder, stderr) {
        assert_eq!(object_of(recording, thread), json!({ "kind": kind, "name": name }), "{thread}");
    }
    let joined = object_of(recording, "join");
    assert!(
        joined["kind"] == "thread" && joined["name"].as_str().unwrap().starts_with("pipe (tid "),
        "{joined}"
    );
}

#[test]
fn every_kind_of_wait_has_its_object_in_each_output() {
    if !live() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let [recording, page, text] =
        ["run.holdup", "run.html", "run.txt"].map(|name| path(&folder, name));
    let mut command =
        tracer("why", &["--thread", "mutex", "-o", &recording, "-o", &page, "-o", &text]);
    let run = Run::of(command.args(["--", &workload("objects"), &path(&folder, "")])).ok();
    check_ended_waits(&recording, &folder, &run.stderr);
    assert_eq!(object_of(&recording, "forked"), object_of(&recording, "shared"));
    for output in [page, text] {
        assert!(fs::read_to_string(output).unwrap().contains("on lock index_mutex"));
    }
}

#[test]
fn threads_that_were_asleep_before_the_trace_have_their_objects() {
    if !live() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let recording = path(&folder, "run.holdup");
    let mut sleepers = Waiting::start("objects", &[&path(&folder, "")]);
    let pid = sleepers.pid();
    let hung = Run::of(&mut tracer("why", &["--json", "-p", &pid, "--for", "200ms"])).ok().json();
    let tracing = Attached::of(&mut tracer("record", &["-o", &recording, "-p", &pid]));
    sleepers.go();
    let stderr = sleepers.finish();
    tracing.finish().ok();
    // Its child was there before the trace, and is not a target.
    check_ended_waits(&recording, &folder, &stderr);
    let blocked = |name: &str| {
        list(&hung, "still_blocked").iter().find(|thread| thread["comm"] == name).unwrap()
    };
    for (thread, kind, name, is_known) in planted(&folder, &stderr) {
        let expected = match thread {
            "child" => json!({ "kind": "child", "name": "any child" }),
            _ if is_known => json!({ "kind": kind, "name": name }),
            _ => Value::Null,
        };
        assert_eq!(blocked(thread)["on"], expected, "{thread}");
    }
    assert_eq!(blocked("join")["on"]["name"], format!("pipe (tid {})", blocked("pipe")["tid"]));
    assert_eq!(blocked("tcp")["command"], format!("{} {}", workload("objects"), path(&folder, "")));
}

#[test]
fn an_attached_server_has_the_title_that_it_had_at_each_wait() {
    if !live() {
        return;
    }
    let mut server = Waiting::start("titles", &[]);
    let tracing = Attached::of(&mut tracer("why", &["--json", "-p", &server.pid()]));
    server.go();
    server.finish();
    let report = tracing.finish().ok().json();
    let sleeps = list(&report, "stalls")
        .iter()
        .map(|stall| &stall["causes"][0])
        .filter(|cause| cause["kind"] == "timer");
    let titles: Vec<_> =
        sleeps.map(|cause| cause["chain"][0]["command"].as_str().unwrap()).collect();
    let longest = format!("db: {:1$}.", "idle in transaction", workload("titles").len());
    assert_eq!(titles[..2], [&longest, "db: idle"]);
}

#[test]
fn a_cut_command_line_is_marked_and_no_arguments_leaves_all_out() {
    if !live() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let recording = path(&folder, "run.holdup");
    let script = format!("sleep 0.1; : {}", "secret ".repeat(60));
    let run = |flags: &[&str]| {
        let mut command = tracer("why", &["--json", "-o", &recording]);
        Run::of(command.args(flags).args(["--", "sh", "-c", &script])).ok().json()
    };
    let shell = &run(&[])["threads"][0];
    assert_eq!(
        (&shell["command"], &shell["command_cut"]),
        (&format!("sh -c {script}")[..256].trim_end().into(), &true.into())
    );
    for report in [run(&["--no-arguments"]), holdup(&["report", "--json", &recording]).ok().json()]
    {
        assert!(
            !report.to_string().contains("secret") && !report.to_string().contains("\"command\"")
        );
    }
}
