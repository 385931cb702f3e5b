//! A remembered stack is never the wrong one. Each case runs from memos, where the counts must be
//! the planted ones, and again with every memo checked against a full unwind.

use holdup_lab::{Kernel, kernel, live, workload};

use super::{Report, count, offwake_command};
use crate::run::IS_ARM64;

/// How often `shapes` repeats each sleep.
const REPEATS: u64 = 20;
const SIGNAL_RETURN: &str = if IS_ARM64 { "__kernel_rt_sigreturn" } else { "__restore_rt" };

fn assert_counts(command: &[&str], expected: &[(&[&str], u64)]) -> Report {
    let verified = offwake_command(&["--verify-stacks"], command);
    let note = verified.note("remembered stacks").unwrap();
    let checked: u64 = note.split(' ').nth(1).unwrap().parse().unwrap();
    assert!(checked >= REPEATS && note.ends_with(": 0 differed."), "{note}");

    let report = offwake_command(&[], command);
    for (path, sleeps) in expected {
        // On a busy machine a timer can expire before its thread has gone to sleep.
        let seen = count(&report.blocked_under(&[path, &["do_nanosleep"][..]].concat()));
        assert!(
            (sleeps * 3 / 4..=*sleeps).contains(&seen),
            "{seen} of {sleeps} in {path:?}\n{}",
            report.summary()
        );
    }
    report
}

fn truths<'a>(report: &'a Report, prefix: &str) -> Vec<&'a str> {
    report
        .stderr
        .lines()
        .filter(|line| line.starts_with(prefix))
        .filter_map(|line| line.rsplit(' ').next())
        .collect()
}

#[test]
fn equal_depths_alloca_and_signal_frames_are_told_apart() {
    if live() {
        let expected: [(&[&str], _); 4] = [
            (&["main", "left", "rest"], REPEATS),
            (&["main", "right", "rest"], REPEATS),
            (&["main", "large_outer", "small_inner", "rest"], REPEATS),
            // Half of them on an alternate stack.
            (&["main", "raises", "raise", SIGNAL_RETURN, "handler", "rest"], 2 * REPEATS),
        ];
        assert_counts(&[&workload("shapes"), "confusable"], &expected);
    }
}

#[test]
fn another_library_at_the_same_address_has_its_own_names() {
    if live() {
        let [shapes, a, b] = ["shapes", "plugin_a.so", "plugin_b.so"].map(workload);
        let report = assert_counts(
            &[&shapes, "libraries", "20", &a, &b, &a],
            &[(&["inside_a"], 40), (&["inside_b"], 20)],
        );
        let addresses = truths(&report, "truth /");
        assert_eq!(addresses[0], addresses[1], "the plant did not work");
    }
}

#[test]
fn another_program_at_the_same_addresses_after_exec_has_its_own_names() {
    if live() {
        let command = ["setarch", "-R", &workload("shapes"), "who", &workload("shapes_twin")];
        assert_counts(
            &command,
            &[(&["main", "first_program"], REPEATS), (&["main", "other_program"], REPEATS)],
        );
    }
}

#[test]
fn another_program_with_the_same_pid_has_its_own_names() {
    // Choosing a pid takes CONFIG_CHECKPOINT_RESTORE, which the rt guest lacks.
    if holdup_lab::kernel() == holdup_lab::Kernel::Rt || !live() {
        return;
    }
    // holdup is inside the namespace too, so that the ids that it sees are the reused ones.
    let [shapes, twin] = ["shapes", "shapes_twin"].map(workload);
    for flags in [&[][..], &["--verify-stacks"]] {
        let mut command = std::process::Command::new("unshare");
        command
            .args(["--pid", "--fork", "--mount-proc", crate::run::HOLDUP, "offwake", "--json"])
            .args(flags);
        let report = Report::of(crate::run::Run::of(command.args([
            "--",
            &shapes,
            "twins-one-pid",
            &shapes,
            &twin,
        ])));
        assert_eq!(truths(&report, "truth child"), ["100"; 4], "the plant did not work");
        for (comm, name) in [("shapes", "first_program"), ("shapes_twin", "other_program")] {
            assert!(
                report
                    .blocked_under(&["main", name])
                    .iter()
                    .all(|row| row["comm"] == comm && row["tid"] == 100)
            );
        }
        assert!(report.note("differed").is_none_or(|note| note.ends_with(": 0 differed.")));
    }
}

#[test]
fn callers_hidden_by_a_return_probe_are_told_apart() {
    if !live() {
        return;
    }
    let shapes = workload("shapes");
    for flags in [&[][..], &["--verify-stacks"]] {
        let waiting = crate::attach::Waiting::start("shapes", &["confusable"]);
        let probes = crate::attach::Attached::start(&[
            "funcs",
            &format!("{shapes}:rest"),
            "-p",
            &waiting.pid(),
        ]);
        let holdup = crate::attach::Attached::start(
            &[&["offwake", "--json", "-p", &waiting.pid()], flags].concat(),
        );
        waiting.finish();
        assert!(probes.finish().ok().stdout.contains("rest"));
        let report = Report::of(holdup.finish());
        for caller in ["left", "right"] {
            let seen =
                count(&report.blocked_under(&["_start", "main", caller, "rest", "do_nanosleep"]));
            assert!((REPEATS * 3 / 4..=REPEATS).contains(&seen), "{}", report.summary());
        }
        assert!(report.note("differed").is_none_or(|note| note.ends_with(": 0 differed.")));
    }
}

/// How many stacks were recognised by a memo, all of them rightly, and how many waits there were.
fn remembered(flags: &[&str], command: &[&str]) -> (u64, u64) {
    let report = offwake_command(&[&["--verify-stacks"], flags].concat(), command);
    let note = report.note("remembered stacks").unwrap();
    assert!(note.ends_with(": 0 differed."), "{note}");
    (note.split(' ').nth(1).unwrap().parse().unwrap(), count(&report.all()))
}

#[test]
fn threads_share_their_memos_and_a_jits_mprotect_keeps_them() {
    if !live() {
        return;
    }
    // Each thread is at each of its places once, and each of the JIT's sleeps follows an mprotect.
    for mode in ["threads", "jit"] {
        let (hits, _) = remembered(&["-U", "--no-waker"], &[&workload("bursts"), mode, "1000"]);
        assert!(hits >= 500, "{mode}: {hits}");
    }
}

#[test]
fn wakers_in_interrupts_and_softirqs_have_their_kernel_stacks_remembered() {
    if !live() {
        return;
    }
    // On holdup's own CPU and at a lower priority, the workload cannot get ahead of the memos.
    let mut one_cpu = rustix::thread::CpuSet::new();
    one_cpu.set(rustix::thread::sched_getcpu());
    rustix::thread::sched_setaffinity(None, &one_cpu).unwrap();
    // The longer run outlasts the copies that one stack may have.
    let trips = if kernel() == Kernel::Host { "20000" } else { "2000" };
    // A sleeper's own kernel stack gives at most one hit for each sleep.
    for program in ["pingpong-tcp", "pingpong-timer"] {
        let (hits, sleeps) =
            remembered(&["-K", "--state", "1"], &["nice", "-19", &workload(program), trips, "4"]);
        assert!(sleeps > 1000 && hits > sleeps * 3 / 2, "{program}: {hits} in {sleeps} sleeps");
    }
}

#[test]
fn attaching_to_more_threads_than_the_ring_holds_loses_no_stack() {
    if !crate::run::live_on_host() {
        return;
    }
    let crowd = crate::attach::Waiting::start("bursts", &["crowd", "5000"]);
    let flags = ["why", "--json", "--buffer", "1M", "--for", "10ms", "-p", &crowd.pid()];
    let report = crate::run::holdup(&flags).ok().json();
    let blocked = crate::why::list(&report, "still_blocked").iter();
    let whole = blocked.filter(|thread| crate::run::passes_through(&thread["stack"], &["visit"]));
    assert_eq!((whole.count(), &report["lost"]), (5000, &0.into()));
}
