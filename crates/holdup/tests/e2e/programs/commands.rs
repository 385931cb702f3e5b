//! Commands that wait in slices, or that start many others.

use std::fs;
use std::net::TcpListener;

use holdup_lab::{installed, live, workload};

use super::{explain, explain_with, leads_with, share};
use crate::run::live_on_host;

#[test]
fn cargo_waits_for_rustc() {
    if !live_on_host() || !installed("cargo") {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let manifest =
        "[package]\nname = 'slow'\nedition = '2021'\n[lib]\npath = 'lib.rs'\n[workspace]\n";
    let source = "#![allow(long_running_const_eval)]
        pub static SUM: u64 = { let (mut sum, mut n) = (0, 0); while n < 2_000_000 { sum += n; n += 1; } sum };";
    fs::write(folder.path().join("Cargo.toml"), manifest).unwrap();
    fs::write(folder.path().join("lib.rs"), source).unwrap();
    let run = explain_with(&[], &["cargo", "build", "--offline", "--quiet"], |command| {
        command.current_dir(&folder).env_remove("CARGO_TARGET_DIR");
    });
    let cause = leads_with(&run.ok(), &["rustc ran in", "(inferred)"]);
    assert!(cause.contains("-> rustc"), "{cause}");
}

#[test]
fn a_hung_curl_times_out_waiting_for_its_server() {
    if !live_on_host() || !installed("curl") {
        return;
    }
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap().to_string();
    let run =
        explain(&["--for", "3500ms"], &["curl", "--disable", "--noproxy", "*", &address]).ok();
    let cause = leads_with(&run, &["curl timed out", &format!("times waiting for {address}")]);
    assert!(share(&cause) >= 90);
}

#[test]
fn a_shell_loop_is_its_programs_runs() {
    if !live_on_host() {
        return;
    }
    let run = explain(
        &[],
        &["sh", "-c", "for n in $(seq 300); do sed s/a/b/ /etc/passwd; done > /dev/null"],
    )
    .ok();
    assert!(share(&leads_with(&run, &["sed ran", "300 runs"])) >= 40);
}

#[test]
fn a_wait_in_slices_leads_to_its_cause_and_a_flusher_keeps_its_timer() {
    if !live_on_host() {
        return;
    }
    let sliced = explain(&[], &[&workload("conditions"), "sliced"]).ok();
    assert!(share(&leads_with(&sliced, &["in real_cause", "(inferred)"])) >= 90);
    let flusher = explain(&[], &[&workload("conditions"), "flusher"]).ok();
    assert!(share(&leads_with(&flusher, &["timed out", "on condition ready in main"])) >= 80);
}

#[test]
fn a_condition_variables_waiter_waits_for_its_own_signal() {
    if !live() {
        return;
    }
    let run = explain(&[], &[&workload("conditions"), "two"]).ok();
    leads_with(&run, &["in real_cause"]);
    assert!(!run.stdout.contains("other_cause"));
}

#[test]
fn top_says_how_much_the_text_shows() {
    let lines = |top, part: &str| {
        let text =
            crate::run::holdup(&["report", crate::record::VERSION_1, "--top", top]).ok().stdout;
        text.lines().filter(|line| line.contains(part)).count()
    };
    assert_eq!((lines("1", "  at "), lines("4", "  at ")), (1, 4));
    assert_eq!((lines("1", "smaller cause"), lines("0", "smaller cause")), (1, 0));
}
