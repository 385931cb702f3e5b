//! CPython's frames and its GIL, in every version that holdup knows.

use std::collections::BTreeSet;

use holdup_lab::{conda_program, installed};
use serde_json::{Value, json};

use crate::record::path;
use crate::run::{IS_ARM64, Run, functions, holdup, live_on_host, passes_through};
use crate::why::{Server, alone, causes, list, number, sum, summaries, tracer};

const CASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/runtimes/python_cases.py");
/// It is stripped, and has the interpreter linked in.
const DEBIAN: &str = "/usr/bin/python3";

fn debian() -> Option<&'static str> {
    (live_on_host() && installed("python3")).then_some(DEBIAN)
}

fn versions() -> Vec<String> {
    let Some(debian) = debian() else { return Vec::new() };
    let others = ["3.9", "3.10", "3.12", "3.13", "3.14"].into_iter();
    // Those are installed for the host alone.
    let others = others.filter(|_| !IS_ARM64);
    let others = others.filter_map(|it| conda_program(&format!("python-{it}"), "python3"));
    others.chain([debian.to_owned()]).collect()
}

fn launch(command: &str, flags: &[&str], python: &str, case: &str) -> Run {
    let _alone = alone();
    Run::of(tracer(command, flags).args(["--", python, CASES, case])).ok()
}

fn start(words: &[&str]) -> (Server, String) {
    Server::start(&words.iter().map(|&word| word.to_owned()).collect::<Vec<_>>())
}

/// Each as a traceback has it: function, file and line.
fn python_frames(stack: &Value) -> Value {
    let frames = stack
        .as_array()
        .unwrap()
        .iter()
        .filter(|frame| frame["module"] == "[python]" && frame["file"].is_string());
    frames.map(|frame| json!([frame["function"], frame["file"], frame["line"]])).collect()
}

fn is_whole(stack: &Value) -> bool {
    !["[unwind failed]", "[stack cut]", "[stack lost]"]
        .iter()
        .any(|it| passes_through(stack, &[it]))
}

#[test]
fn every_version_agrees_with_its_own_traceback() {
    for python in versions() {
        // The first thread sleeps through the trace, and the second is seen by the hooks.
        for nap in ["100", "0.02"] {
            let (server, line) = start(&[&python, CASES, "at_rest", nap]);
            let traceback: Value = serde_json::from_str(&line).unwrap();
            let report =
                holdup(&["offwake", "--json", "--for", "150ms", "-p", &server.pid()]).ok().json();
            let rows = list(&report, "stacks");
            // A nap that was under way may end before holdup has read its stack, or its Python frames.
            let has_escaped = |it: &&Value| {
                it["waker"]["comm"] == "[timer]"
                    && passes_through(&it["stack"], &["[began before the trace]"])
                    && !is_whole(&it["stack"])
            };
            let readable = || rows.iter().filter(|it| !has_escaped(it));
            let whole = sum(readable().filter(|it| is_whole(&it["stack"])), "value");
            assert!(whole * 100 >= sum(readable(), "value") * 99, "{python} {nap}: {report}");
            let stacks = rows.iter().map(|it| &it["stack"]);
            let stacks: Vec<_> = stacks.filter(|it| passes_through(it, &["休む"])).collect();
            assert!(!stacks.is_empty(), "{python} {nap}: {report}");
            for stack in stacks {
                assert_eq!(python_frames(stack), traceback, "{python} {nap}");
                let names = functions(stack);
                assert!(is_whole(stack), "{python}: {names:?}");
                // Link-time optimisation adds endings to the names, which a stripped file lacks altogether.
                let order = ["__init__", "builtin_sorted", "<lambda>", "builtin_next", "steps"];
                let plain = names.iter().map(|name| name.split('.').next().unwrap());
                let found: Vec<_> = plain.filter(|name| order.contains(name)).collect();
                assert!(python == DEBIAN || found == order.repeat(2), "{python}: {names:?}");
            }
        }
    }
}

#[test]
fn a_chain_through_a_queue_has_both_sides_in_a_recording() {
    let Some(python) = debian() else { return };
    let folder = tempfile::tempdir().unwrap();
    let file = path(&folder, "queue.holdup");
    launch("record", &["-o", &file], python, "through_a_queue");
    let report = holdup(&["report", "--json", "--within", "consume", &file]).ok().json();
    let (all, first) = (causes(&report), &causes(&report)[0]);
    let [consumer, producer] = list(first, "chain") else { panic!("{}", summaries(all)) };
    assert!(passes_through(&consumer["stack"], &["consume", "get", "wait"]), "{consumer}");
    assert!(passes_through(&producer["stack"], &["produce", "fetch"]), "{producer}");
    assert!(is_whole(&consumer["stack"]) && is_whole(&producer["stack"]));
    assert!(number(first, "ns") >= 350_000_000, "{}", summaries(all));
}

#[test]
fn a_wait_for_the_gil_leads_to_its_holder() {
    for python in versions() {
        let report = launch("why", &["--json", "--within", "respond"], &python, "contended").json();
        let all = causes(&report);
        let is_held =
            |it: &&Value| it["chain"][0]["on"]["kind"] == "gil" && list(it, "chain").len() == 2;
        let held: Vec<_> = all.iter().filter(is_held).collect();
        // Each of 60 waits lasts for the switch interval of 5 ms.
        assert!(sum(held.clone(), "ns") >= 250_000_000, "{python}: {}", summaries(all));
        assert!(held.iter().any(|it| it.to_string().contains("\"crunch\"")), "{python}: {held:?}");
    }
}

#[test]
fn a_thread_that_keeps_the_gil_is_named_as_its_holder() {
    let Some(python) = debian() else { return };
    let _alone = alone();
    let (server, _) = start(&["chrt", "--rr", "1", python, CASES, "hogged"]);
    let report = holdup(&["why", "--json", "--for", "500ms", "-p", &server.pid()]).ok().json();
    let all = causes(&report);
    let [waiter, holder] = list(&all[0], "chain") else { panic!("{}", summaries(all)) };
    assert_eq!(waiter["on"]["kind"], "gil");
    assert!(passes_through(&holder["stack"], &["run", "hog"]), "{holder}");
}

#[test]
fn a_blocking_call_in_an_event_loop_is_named_with_its_line() {
    let Some(python) = debian() else { return };
    let text = launch("why", &[], python, "event_loop").stdout;
    assert!(text.contains("slept on a timer in load_settings"), "{text}");
    assert!(text.contains("nanosleep < load_settings (python_cases.py:66)"), "{text}");
}

#[test]
fn code_that_is_made_and_freed_keeps_its_own_names() {
    let Some(python) = debian() else { return };
    let verified = launch("offwake", &["--verify-stacks"], python, "churn");
    let text = verified.stdout + &verified.stderr;
    assert!(text.contains(" 0 differed"), "{text}");
    let (report, mut seen) =
        (launch("offwake", &["--json"], python, "churn").json(), BTreeSet::new());
    for entry in list(&report, "stacks") {
        let frames = python_frames(&entry["stack"]);
        let Some(last) = frames.as_array().unwrap().last() else { continue };
        if let Some(number) = last[0].as_str().unwrap().strip_prefix("made_") {
            assert_eq!((&last[1], &last[2]), (&json!(format!("<{number}>")), &json!(2)));
            seen.insert(number.to_owned());
        }
    }
    assert_eq!(seen.len(), 300);
}

#[test]
fn garbage_in_the_interpreter_gives_a_marked_stack() {
    let Some(python) = debian() else { return };
    let report = launch("offwake", &["--json"], python, "damaged").json();
    let longest = list(&report, "stacks").iter().max_by_key(|it| number(it, "value")).unwrap();
    assert_eq!(functions(&longest["stack"])[0], "[unwind failed]");
    assert_eq!(python_frames(&longest["stack"]), json!([]));
}

#[test]
fn an_unknown_version_gets_native_frames_and_a_note() {
    let Some(python) = debian().and_then(|_| conda_program("python-3.8", "python3")) else {
        return;
    };
    let run = launch("why", &[], &python, "fetch");
    assert!(run.stdout.contains("holdup does not know a Python before 3.9"), "{}", run.stdout);
    assert!(!run.stdout.contains("python_cases.py:"), "{}", run.stdout);
}
