//! What needs a machine of its own: the whole system, a disk, CPUs that come and go.

use std::fs;

use holdup_lab::guest::{self, DISK, TRACEFS};
use holdup_lab::truth;

use super::{Report, count, is_whole, nanos, offwake, waker};
use crate::attach::{Attached, Waiting};
use crate::run::{assert_near, functions, passes_through};

#[test]
fn the_whole_system_has_no_idle_target_and_no_wait_longer_than_the_trace() {
    if !guest::any() {
        return;
    }
    let _two = guest::two_cpus();
    let waiting = Waiting::start("waits", &["migrate"]);
    let holdup = Attached::start(&["offwake", "--json"]);
    let slept = truth(&waiting.finish(), "slept_ns");
    let report = Report::of(holdup.interrupt());
    assert_near(nanos(&report.under(&["hop_between_cpus", "nap"])), slept, 10);

    let duration = report.json["duration_ns"].as_u64().unwrap();
    for row in report.all() {
        let comm = row["comm"].as_str().unwrap();
        assert!(!comm.starts_with("swapper") && comm != "holdup", "{row}");
        let thread: Vec<_> =
            report.all().into_iter().filter(|other| other["tid"] == row["tid"]).collect();
        assert!(nanos(&thread) <= duration + 1000 * thread.len() as u64, "{row}");
        let frames = [&row["stack"], &row["waker"]["stack"]].into_iter().flat_map(functions);
        assert!(
            !frames
                .into_iter()
                .any(|name| name.contains("bpf_trace_") || name.contains("bpf_prog_")),
            "{row}"
        );
    }
    // Only a wakeup that races with the start of the trace can go unseen.
    let unseen: Vec<_> = report.all().into_iter().filter(|row| waker(row) == "[unknown]").collect();
    assert!(count(&unseen) <= 5, "{unseen:?}");
    assert!(report.of_thread("kthreadd").iter().any(|row| waker(row) == "[waiting]"));
    // busybox is built without unwind tables. Kernel threads are always whole, and would hide the rest.
    let counts = |row: &&serde_json::Value| {
        let is_kernel_thread = passes_through(&row["stack"], &["ret_from_fork"]);
        !is_kernel_thread && !row["stack"].to_string().contains("busybox")
    };
    let is_sound =
        |stack: &serde_json::Value| is_whole(stack) || stack.to_string().contains("busybox");
    let rows: Vec<_> = report.all().into_iter().filter(counts).collect();
    let (whole, partial): (Vec<_>, Vec<_>) =
        rows.iter().partition(|row| is_sound(&row["stack"]) && is_sound(&row["waker"]["stack"]));
    assert!(nanos(&whole) * 100 > nanos(&rows) * 99, "{} ns, with {partial:?}", nanos(&rows));
}

#[test]
fn a_disk_is_the_waker_of_file_io() {
    if guest::any() {
        let report = offwake(&[], "waits", &["fsync", &format!("{DISK}/synced")]);
        let waits = report.blocked_under(&["main", "sync_file"]);
        let by_disk: Vec<_> = waits.iter().copied().filter(|row| waker(row) == "[disk]").collect();
        let in_driver = |row: &&serde_json::Value| {
            passes_through(&row["waker"]["stack"], &["virtblk_done"])
                || passes_through(&row["waker"]["stack"], &["blk_complete_reqs"])
        };
        assert!(
            count(&by_disk) > 0 && by_disk.iter().all(in_driver),
            "{:?}",
            by_disk.iter().find(|row| !in_driver(row))
        );
        // The rest of the waits for I/O are ended by ext4's own workers.
        // The emulated disk can finish every write before the thread sleeps, so reads count too.
        let is_io = |row: &&serde_json::Value| {
            ["io_schedule", "io_schedule_timeout"]
                .iter()
                .any(|function| passes_through(&row["stack"], &[function]))
        };
        let waits: Vec<_> = waits.into_iter().filter(is_io).collect();
        assert!(
            !waits.is_empty()
                && waits
                    .iter()
                    .all(|row| waker(row) == "[disk]" || waker(row).starts_with("kworker/")),
            "{}",
            report.summary()
        );
    }
}

#[test]
fn a_cpu_that_goes_and_comes_back_loses_no_names() {
    if !guest::any() {
        return;
    }
    let _two = guest::two_cpus();
    let holdup = Attached::start(&["offwake", "--json", "-u"]);
    let pause = || std::thread::sleep(std::time::Duration::from_millis(500));
    let one = guest::one_cpu();
    pause();
    drop(one);
    pause();
    let pinned = ["-c", "1", &holdup_lab::workload("shapes"), "who"];
    assert!(std::process::Command::new("taskset").args(pinned).status().unwrap().success());
    Report::of(holdup.interrupt()).blocked_under(&[
        "_start",
        "main",
        "first_program",
        "do_nanosleep",
    ]);
}

#[test]
fn kernel_stacks_stay_right_under_function_graph() {
    if !guest::any() {
        return;
    }
    let set = |file: &str, value: &str| fs::write(format!("{TRACEFS}/{file}"), value).unwrap();
    set("set_ftrace_filter", "vfs_read vfs_write pipe_read pipe_write");
    set("current_tracer", "function_graph");
    let report = std::panic::catch_unwind(|| offwake(&["--verify-stacks"], "pingpong", &["300"]));
    set("current_tracer", "nop");
    set("set_ftrace_filter", "\n");
    let report = report.unwrap();
    assert!(report.note("differed").unwrap().ends_with(": 0 differed."));
    report.blocked_under(&["exchange", "ksys_read", "vfs_read", "pipe_read", "schedule"]);
}

#[test]
fn kernel_stacks_are_remembered_although_their_offset_is_random() {
    if guest::any() {
        let report = offwake(&["--verify-stacks", "-K"], "pingpong", &["1000"]);
        let note = report.note("differed").unwrap();
        let checked: u64 = note.split(' ').nth(1).unwrap().parse().unwrap();
        assert!(checked > 2000 && note.ends_with(": 0 differed."), "{note}");
    }
}
