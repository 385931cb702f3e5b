//! Real programs, as Debian and rustup build them.

use holdup_lab::{installed, live};

use super::{Report, is_whole, live_on_host, nanos, offwake_command, waker};
use crate::run::functions;

/// Whole by the report's own marks, and also by starting where a thread starts.
#[track_caller]
fn assert_whole(report: &Report) {
    let blocked: Vec<_> =
        report.all().into_iter().filter(|row| waker(row) != "[preempted]").collect();
    let starts =
        ["__libc_start_main", "start_thread", "__spawni_child", "_dl_start", "_dl_start_user"];
    let (whole, rest): (Vec<&serde_json::Value>, Vec<_>) = blocked.iter().partition(|row| {
        let rooted = functions(&row["stack"]).iter().take(3).any(|name| starts.contains(name));
        rooted && is_whole(&row["stack"]) && is_whole(&row["waker"]["stack"])
    });
    assert!(
        nanos(&blocked) > 100_000_000 && nanos(&whole) * 100 >= nanos(&blocked) * 99,
        "{:?}",
        rest.last().map(|row| [&row["stack"], &row["waker"]["stack"]].map(functions))
    );
}

const PYTHON: &str = "
import threading, time
lock = threading.Lock()
def work():
    for _ in range(5):
        with lock:
            time.sleep(0.02)
        sum(range(100000))
threads = [threading.Thread(target=work) for _ in range(4)]
[thread.start() for thread in threads]
[thread.join() for thread in threads]
";

#[test]
fn python_with_threads_and_a_lock() {
    if live() && installed("python3") {
        let report = offwake_command(&[], &["/usr/bin/python3", "-c", PYTHON]);
        assert_whole(&report);
        report.under(&[
            "start_thread",
            "_PyEval_EvalFrameDefault",
            "work",
            "PyThread_acquire_lock_timed",
        ]);
    }
}

#[test]
fn a_shell_pipeline() {
    if live() {
        assert_whole(&offwake_command(
            &[],
            &["bash", "-c", "(sleep 0.2; seq 20000) | sort -r | gzip | wc -c >/dev/null"],
        ));
    }
}

#[test]
fn cargo_building_a_small_crate() {
    if !live_on_host() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let manifest = folder.path().join("Cargo.toml");
    let package =
        "[package]\nname = 'small'\nedition = '2021'\n[[bin]]\nname = 'small'\npath = 'main.rs'\n";
    std::fs::write(&manifest, package).unwrap();
    std::fs::write(
        folder.path().join("main.rs"),
        "fn main() { println!(\"{:?}\", std::env::args()) }",
    )
    .unwrap();
    let (manifest, target) = (manifest.to_str().unwrap(), folder.path().to_str().unwrap());
    let report = offwake_command(
        &[],
        &[env!("CARGO"), "build", "--offline", "--manifest-path", manifest, "--target-dir", target],
    );
    assert_whole(&report);
    let demangled = |row: &&serde_json::Value| {
        functions(&row["stack"]).iter().any(|name| name.starts_with("rustc_interface::"))
    };
    assert!(report.all().iter().any(demangled));
}
