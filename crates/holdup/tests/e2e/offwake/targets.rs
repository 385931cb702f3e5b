//! What is traced, and what the filters leave of it.

use std::fs;
use std::process::Command;

use holdup_lab::{live, truth, workload};

use super::{Report, count, live_on_host, nanos, offwake, offwake_command, waker};
use crate::attach::{Attached, Cgroup, Waiting};
use crate::run::{HOLDUP, Run, assert_near, holdup, passes_through};

#[test]
fn a_thread_is_traced_alone_and_is_no_process() {
    if !live() {
        return;
    }
    let edges = Waiting::start("edges", &[]);
    let threads =
        fs::read_dir(format!("/proc/{}/task", edges.pid())).unwrap().map(|entry| entry.unwrap());
    let is_wanted = |entry: &fs::DirEntry| {
        fs::read_to_string(entry.path().join("comm")).unwrap() == "throughout\n"
    };
    let tid = threads.into_iter().find(is_wanted).unwrap().file_name().into_string().unwrap();
    holdup(&["offwake", "-p", &tid]).refused(1, &format!("use -t {tid}"));
    let report = Report::of(holdup(&["offwake", "--json", "-t", &tid, "0.1"]));
    assert_eq!((report.all().len(), report.under(&["throughout"]).len()), (1, 1));
}

#[test]
fn a_cgroup_is_traced_with_those_below_it() {
    let Some(group) = Cgroup::new("offwake") else { return };
    let (inside, _outside) = (Waiting::start("waits", &["pipe"]), Waiting::start("edges", &[]));
    let holdup = Attached::start(&["offwake", "--json", "--cgroup", &group.path]);
    group.add_below(&inside);
    let waited = truth(&inside.finish(), "waited_ns");
    let report = Report::of(holdup.interrupt());
    assert_near(
        nanos(&report.under(&["main", "take_byte", "ksys_read"])),
        waited,
        super::tolerance(),
    );
    assert!(
        report.all().iter().all(|row| row["comm"] == "waits" || row["comm"] == "producer"),
        "{}",
        report.summary()
    );
}

#[test]
fn inside_a_pid_namespace_its_own_ids_apply() {
    if !live() {
        return;
    }
    let script = format!(
        "AWAIT=1 {} 0<>/dev/ptmx | (read ready; {HOLDUP} offwake --json -p 2 0.1; kill 2)",
        workload("edges")
    );
    let mut unshare = Command::new("unshare");
    let report =
        Report::of(Run::of(unshare.args(["--pid", "--fork", "--mount-proc", "sh", "-c", &script])));
    assert_eq!(report.under(&["_start", "main"])[0]["tid"], 2);

    let mut unshare = Command::new("unshare");
    Run::of(unshare.args(["--pid", "--fork", HOLDUP, "offwake", "--", "true"]))
        .refused(1, "PID namespace");
}

#[test]
fn filters_by_length_state_and_kind_of_thread() {
    if !live_on_host() {
        return;
    }
    let naps = |flags: &[&str]| {
        let report = offwake_command(flags, &["sh", "-c", "sleep 0.02; sleep 0.4"]);
        // Some kernels skip the hook for an occasional wakeup, so a nap is known by its stack.
        let mut rows = report.of_thread("sleep");
        rows.retain(|row| {
            passes_through(&row["stack"], &["do_nanosleep"]) && waker(row) != "[preempted]"
        });
        count(&rows)
    };
    assert_eq!(
        [naps(&["-u", "--state", "1"]), naps(&["-m", "390000"]), naps(&["-M", "390ms"])],
        [2, 1, 1]
    );
    assert_eq!([naps(&["-k"]), naps(&["--state", "2"]), naps(&["--state", "0"])], [0; 3]);
}

#[test]
fn either_half_of_the_stacks_can_be_left_out() {
    if live() {
        for (flag, kernel) in [("-U", false), ("-K", true)] {
            let report = offwake(&[flag], "waits", &["pipe"]);
            let stacks =
                report.all().into_iter().flat_map(|row| [&row["stack"], &row["waker"]["stack"]]);
            let frames: Vec<_> = stacks.flat_map(|stack| stack.as_array().unwrap()).collect();
            assert!(
                !frames.is_empty()
                    && frames.iter().all(|frame| (frame["kernel"] == true) == kernel)
            );
            assert!(report.of_thread("producer").iter().any(|row| waker(row) == "[timer]"));
        }
    }
}

#[test]
fn the_command_keeps_its_status_and_under_sudo_its_user() {
    if live_on_host() {
        assert_eq!(holdup(&["offwake", "--", "sh", "-c", "exit 7"]).status, Some(7));
        assert_eq!(holdup(&["offwake", "--", "sh", "-c", "kill -KILL $$"]).status, Some(137));
        assert_eq!(holdup(&["offwake", "--for", "50ms", "--", "sleep", "600"]).status, Some(0));
        let mut sudo = Command::new(HOLDUP);
        let run = Run::of(
            sudo.envs([("SUDO_UID", "65534"), ("SUDO_GID", "65534")])
                .args(["offwake", "--", "id", "-u"]),
        );
        assert!(run.ok().stdout.starts_with("65534\n"));
    }
}
