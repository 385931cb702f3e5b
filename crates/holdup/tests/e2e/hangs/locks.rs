//! Locks in memory, and locks on files.

use std::fs;
use std::process::Command;

use holdup_lab::{installed, live, workload};

use super::{Hung, assert_says, called, deadlocks, names, subject};
use crate::record::path;
use crate::run::{HOLDUP, Run, live_on_host, passes_through};
use crate::why::{list, number};

const CYCLE: [[&str; 3]; 1] = [["alpha", "beta", "gamma"]];

#[test]
fn three_mutexes_in_a_cycle_come_first_among_twenty_idle_threads() {
    if !live() {
        return;
    }
    Hung::in_and_out_of_a_namespace(&[&workload("hangs"), "cycle"], |hung| {
        let (screen, report) = hung.report();
        assert_eq!(deadlocks(&report), CYCLE, "{screen}");
        assert_says(
            &screen,
            &[
                "Deadlock of 3 threads",
                "alpha (tid",
                "on lock second, which beta",
                "take (hangs.c:",
            ],
        );
        assert_says(
            &screen,
            &["on lock first, which alpha", "100%", "is in the deadlock", "20 threads idle"],
        );
        assert_eq!(names(&called(&report, "still_blocked", "beta")["holders"]), ["gamma"]);
        assert_eq!(subject(&report)["deadlock"], "behind");
    });
}

#[test]
fn holdup_finds_a_deadlock_from_inside_a_pid_namespace_too() {
    if !live_on_host() {
        return;
    }
    let script = r#"exec 3< <(exec "$1" cycle); read -u 3; "$0" why -p $! --for 300ms --json"#;
    let mut inside = Command::new("unshare");
    inside.args([
        "--pid",
        "--fork",
        "--mount-proc",
        "bash",
        "-c",
        script,
        HOLDUP,
        &workload("hangs"),
    ]);
    assert_eq!(deadlocks(&Run::of(&mut inside).ok().json()), CYCLE);
}

#[test]
fn every_type_of_glibc_mutex_has_its_owner_found() {
    if !live_on_host() {
        return;
    }
    for variant in ["mixed", "robust", "inherit", "ceiling"] {
        let (screen, report) = Hung::planted(&["cycle", variant]).report();
        assert_eq!(deadlocks(&report), CYCLE, "{variant}: {screen}");
    }
    assert_eq!(deadlocks(&Hung::start(&[&workload("hangs-static"), "cycle"]).report().1), CYCLE);
    Hung::in_and_out_of_a_namespace(&[&workload("hangs"), "shared"], |hung| {
        assert_eq!(deadlocks(&hung.report().1), [["hangs", "child"]]);
    });
}

#[test]
fn a_holder_that_sleeps_or_runs_is_named_and_is_no_deadlock() {
    if !live_on_host() {
        return;
    }
    for arguments in [["held", ""], ["held", "writer"], ["condition", "signalled"]] {
        let (screen, report) = Hung::planted(&arguments).report();
        assert_says(
            &screen,
            &["on lock", "-> holder (tid", "holds it, and sleeps on a timer", "doze (hangs.c:"],
        );
        assert_eq!(
            (names(&subject(&report)["holders"]), deadlocks(&report).len()),
            (vec!["holder"], 0)
        );
        // The three that wait for the rwlock do so on two of its futexes.
        assert_eq!(
            screen.contains("and 2 more threads, on lock table"),
            arguments[1] == "writer",
            "{screen}"
        );
    }
    let (screen, report) = Hung::moving(&[&workload("hangs"), "held", "spins"]).report();
    assert_says(&screen, &["holds it, and is running", "hold (hangs.c:"]);
    assert_eq!(called(&report, "holding", "holder")["state"], "running");
}

#[test]
fn a_cycle_with_a_timed_lock_is_shown_and_is_no_deadlock() {
    if !live_on_host() {
        return;
    }
    let (screen, report) = Hung::planted(&["cycle", "timed"]).report();
    assert_eq!(deadlocks(&report).len(), 0);
    assert_says(&screen, &["-> gamma", "no sure deadlock: a wait in it can time out"]);
}

#[test]
fn an_owner_that_has_exited_and_a_lock_from_before_a_fork_are_findings() {
    if !live_on_host() {
        return;
    }
    Hung::in_and_out_of_a_namespace(&[&workload("hangs"), "held", "exits"], |hung| {
        let (screen, report) = hung.report();
        assert_says(&screen, &["on lock first", "has exited without unlocking it"]);
        assert_eq!(subject(&report)["finding"], "owner_exited");
    });
    let (screen, report) = Hung::planted(&["held", "forks"]).report();
    assert_says(
        &screen,
        &["-> child (tid", "waits on lock first", "queue_up (hangs.c:", "inherited across fork"],
    );
    assert_eq!(called(&report, "holding", "child")["finding"], "inherited_across_fork");
    assert_eq!(deadlocks(&report).len(), 0);
}

#[track_caller]
fn assert_no_owner(hung: &Hung, finding: &str, phrase: &str) {
    let (screen, report) = hung.report();
    assert!(deadlocks(&report).is_empty() && report["holding"].is_null(), "{screen}");
    assert_eq!(subject(&report)["finding"], finding, "{screen}");
    assert_says(&screen, &["Still blocked", phrase]);
}

#[test]
fn where_no_owner_is_stored_none_is_named() {
    if !live_on_host() {
        return;
    }
    assert_no_owner(&Hung::planted(&["condition"]), "no_owner", "any thread may signal");
    assert_no_owner(&Hung::planted(&["lookalike"]), "no_owner", "No owner is stored");
    assert_no_owner(&Hung::planted(&["held", "reader"]), "readers", "held by 1 reader");
}

/// The mutex's data is the id of its waiter, and lies where glibc keeps an owner.
const RUST: &str = r#"
static LOCK: std::sync::Mutex<[u64; 3]> = std::sync::Mutex::new([0; 3]);
fn main() {
    let mut held = LOCK.lock().unwrap();
    held[0] = 1 << 32 | u64::from(std::process::id());
    let _others = [(); 2].map(|()| std::thread::spawn(|| drop(LOCK.lock())));
    println!();
    drop((LOCK.lock(), held));
}"#;

/// In a PID namespace, one of its threads has the id 16.
const MUSL: &str = r#"
#include <pthread.h>
#include <unistd.h>
static pthread_mutex_t lock;
static void *take(void *unused) { pthread_mutex_lock(&lock); return 0; }
int main(void) {
    pthread_t thread;
    take(0);
    for (int i = 0; i < 20; i++) pthread_create(&thread, 0, take, 0);
    write(1, "\n", 1);
    take(0);
}"#;

#[test]
fn rusts_and_musls_mutexes_have_no_owner_and_their_waiters_are_one_group() {
    if !live_on_host() || !installed("rustc") || !installed("musl-gcc") {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let programs = [
        ("rustc", "a.rs", RUST, "and 2 more threads, on lock"),
        ("musl-gcc", "a.c", MUSL, "and 20 more threads"),
    ];
    for (compiler, name, text, group) in programs {
        let [source, program] = [name, "program"].map(|name| path(&folder, name));
        fs::write(&source, text).unwrap();
        Run::of(Command::new(compiler).args([&source, "-o", &program])).ok();
        Hung::in_and_out_of_a_namespace(&[&program], |hung| {
            assert_no_owner(hung, "no_owner", group)
        });
    }
}

#[test]
fn a_healthy_contended_program_has_no_finding_in_a_hundred_runs() {
    if !live_on_host() {
        return;
    }
    let (healthy, mut held) = (Hung::moving(&[&workload("hangs"), "healthy"]), 0);
    for _ in 0..100 {
        let mut why = Command::new(HOLDUP);
        why.args(["why", "--json", "--for", "1ms", "-p", &healthy.pid.to_string()]);
        let report = Run::of(&mut why).ok().json();
        assert!(deadlocks(&report).is_empty(), "{}", report["deadlocks"]);
        let holding = report["holding"].as_array().into_iter().flatten();
        for thread in list(&report, "still_blocked").iter().chain(holding) {
            assert!(thread["finding"].is_null() || thread["finding"] == "changing", "{thread}");
            assert!(thread["deadlock"].is_null(), "{thread}");
            held += usize::from(thread["on"]["kind"] == "lock");
        }
    }
    assert!(held >= 100, "the program was not contended: {held}");
}

#[test]
fn five_thousand_threads_give_the_cycle_and_one_group_behind_it() {
    if !live_on_host() {
        return;
    }
    let (screen, report) = Hung::planted(&["cycle", "crowd"]).report();
    assert_eq!(deadlocks(&report), CYCLE);
    assert_eq!((list(&report, "still_blocked").len(), number(&report, "lost")), (5004, 0));
    assert_says(&screen, &["and 2499 more threads, on lock first"]);
}

#[test]
fn crossed_locks_on_files_are_a_deadlock_unless_an_alarm_is_set() {
    if !live() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let ([one, other], program) =
        (["one", "other"].map(|name| path(&folder, name)), workload("hangs"));
    let check = |hung: &Hung| {
        let (screen, report) = hung.report();
        assert_eq!(deadlocks(&report), [["hangs", "child"]], "{screen}");
        assert_says(
            &screen,
            &["Deadlock of 2", "/one, which child", "lock_file (hangs.c:", "/other, which hangs"],
        );
        assert!(passes_through(
            &report["deadlocks"][0][1]["stack"],
            &["main", "crossed_files", "lock_file"]
        ));
    };
    if holdup_lab::kernel() != holdup_lab::Kernel::Host {
        return check(&Hung::planted(&["files", "mixed", &one, &other]));
    }
    for variant in ["flock", "open-file", "mixed"] {
        Hung::in_and_out_of_a_namespace(&[&program, "files", variant, &one, &other], check);
    }
    let (screen, report) = Hung::planted(&["files", "alarm", &one, &other]).report();
    assert!(deadlocks(&report).is_empty() && screen.contains("can time out"), "{screen}");
}

#[test]
fn a_flock_that_a_daemon_inherited_names_the_daemon() {
    if !live_on_host() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let script = r#"flock "$0" sh -c 'sleep 3600 &'; echo; exec flock "$0" true"#;
    let (screen, report) = Hung::start(&["sh", "-c", script, &path(&folder, "lock")]).report();
    assert_says(
        &screen,
        &["inherited across fork", "-> sleep (tid", "holds a lock on it", "$ sleep 3600"],
    );
    assert_eq!(subject(&report)["finding"], "inherited_across_fork");
}
