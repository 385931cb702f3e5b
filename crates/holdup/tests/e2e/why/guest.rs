//! What needs a disk, the whole system, or the planting module.

use holdup_lab::guest;

use super::{causes, first_cause, list, number, stalls, summaries, tracer, why};
use crate::attach::Attached;
use crate::run::{Run, passes_through};

#[test]
fn fsync_waits_for_the_disk() {
    if !guest::any() {
        return;
    }
    let run = why(&["--json"], &["fsync", &format!("{}/journal", guest::DISK)]);
    let cause = first_cause(&run, "disk", &["stalls"]);
    assert!(passes_through(&cause["stack"], &["main", "commit", "ext4_sync_file"]), "{cause}");
}

#[test]
fn the_whole_system_gives_the_chain_and_names_interrupts_that_were_off() {
    if !guest::any() {
        return;
    }
    let tracing = Attached::of(&mut tracer("why", &["--json", "-a", "--thread", "stalls"]));
    let words = stalls(&["chain"]);
    Run::of(std::process::Command::new(&words[0]).args(&words[1..])).ok();
    let (_hung, _) = super::Server::start(&stalls(&["hang"]));
    guest::plant("irqs 200000");
    std::thread::sleep(std::time::Duration::from_millis(100));
    let report = tracing.interrupt().ok().json();
    let chain = serde_json::json!(["stalls", "middle", "sleeper"]);
    let is_the_sleep = |cause: &serde_json::Value| {
        cause["via"] == chain && cause["kind"] == "timer" && number(cause, "ns") > 340_000_000
    };
    assert!(causes(&report).iter().any(is_the_sleep), "{}", summaries(causes(&report)));
    let mut sections = list(&report, "stalls").iter().flat_map(|stall| list(stall, "irqs_off"));
    let planted = sections.find(|off| passes_through(&off["stack"], &["plant_irqs_off"]));
    assert!(planted.is_some_and(|off| number(off, "ns") > 170_000_000), "{}", report["stalls"]);
}
